"""Walks every route with a token of another project, so that a new route cannot show or change its flows."""

import asyncio
import re
from datetime import UTC, datetime

import pytest

from framewell_service.access.projects import check_route
from framewell_service.catalogue.reach import Reach
from framewell_service.errors import Forbidden
from framewell_service.services import open_services
from framewell_service.settings import Settings
from tests.access.tokens import ABSENT, OPEN
from tests.media.clips import ffmpeg
from tests.servers import wait_until

LABEL = "embargoed"
WHOLE_STORE = r"(GET|HEAD) /(metrics|flow-delete-requests)|POST /service(/profiles/\S+)?|DELETE /links"
SHARED = r"(GET|HEAD) /(|caller|service|service/storage-backends|service/profiles(/\S+)?)"
# The one needs sound, and the other a link.
NOT_FOR_THE_OWNER = ["GET /flows/{flow_id}/file.wav", "GET /flows/{flow_id}/viewer"]
DATA = {"format": "urn:x-nmos:format:data", "codec": "a/b", "container": "a/b", "essence_parameters": {}}
HOOK = {"url": "http://127.0.0.1:9/", "events": ["flows/created"], "status": "disabled"}

# What a route needs besides its path, as httpx's arguments. Each takes the ids that it should ask for.
SAMPLES = {
    "GET /flows/{flow_id}/past": lambda _: {"params": {"as_of": datetime.now(UTC).isoformat()}},
    "GET /flows/{flow_id}/frames": lambda _: {"params": {"presigned": True}},
    "DELETE /flows/{flow_id}/frames": lambda _: {"params": {"timerange": "[900:0_901:0)"}},
    "DELETE /flows/{flow_id}/segments": lambda _: {"params": {"timerange": "[900:0_901:0)"}},
    "PUT /flows/{flow_id}": lambda ids: {
        "json": {"id": ids["flow_id"], "source_id": ids["source_id"]} | DATA
    },
    "PUT /flows/{flow_id}/read_only": lambda _: {"json": False},
    "PUT /flows/{flow_id}/flow_collection": lambda _: {"json": []},
    r"PUT /flows/\S+_bit_rate": lambda _: {"json": 1},
    r"PUT \S+/(label|description|tags/\S+)": lambda _: {"json": LABEL},
    "POST /flows/{flow_id}/segments": lambda ids: {
        "json": {"object_id": ids["object_id"], "timerange": "[0:0_1:0)"}
    },
    "POST /flows/{flow_id}/uploads": lambda _: {"json": {"size": 5}},
    "POST /flows/{flow_id}/frames/lookup": lambda _: {"json": {"indexes": [0]}},
    "POST /flows/{flow_id}/references": lambda ids: {"json": {"flow_id": ids["flow_id"]}},
    r"POST /objects/\S+": lambda _: {"json": {"url": "https://cdn.example/a", "label": "cdn"}},
    r"DELETE /objects/\S+": lambda _: {"params": {"label": "cdn"}},
    r"PUT /service/webhooks/\S+": lambda ids: {"json": HOOK | {"id": ids["webhook_id"]}},
    "POST /service/webhooks": lambda ids: {"json": HOOK | {"flow_ids": [ids["flow_id"]]}},
    "POST /flows": lambda ids: {"json": {"source_id": ids["source_id"], "format": "urn:x-nmos:format:multi"}},
    "POST /flow-batches": lambda ids: {"json": [{"flow": {"id": ids["flow_id"]}}]},
    "GET /frame-index": lambda ids: {"params": {"flows": ids["flow_id"]}},
    "POST /frame-index/urls": lambda ids: {"json": [[ids["flow_id"], ids["object_id"], 1, ""]]},
    "POST /snapshots": lambda ids: {"json": {"label": "another", "flows": [ids["flow_id"]]}},
}


@pytest.fixture(scope="module")
def ids(projects):
    """Of what the token `owner` has made: one of each kind of thing that a path can name."""
    ffmpeg("-i", projects.movie, "-an", "-c", "copy", path := projects.directory / "silent.mp4")
    flow = projects.command("owner").json("ingest", path, "--label", LABEL, "--start", "0:0")["flows"][0][
        "id"
    ]
    for name, value in {"description": LABEL, "tags/note": LABEL}.items():
        source = projects.get("owner", f"/flows/{flow}")["source_id"]
        for owner in (f"/flows/{flow}", f"/sources/{source}"):
            projects.ask("owner", "PUT", f"{owner}/{name}", value).raise_for_status()
    projects.ask("owner", "DELETE", f"/flows/{projects.flow('owner', label=LABEL)}").raise_for_status()
    with projects.client("owner") as client:
        snapshot = client.create_snapshot(LABEL, flows=[flow])
    # A deletion becomes a request if it takes more than one commit, of 1,000 segments.
    long = f"/flows/{projects.flow('owner')}/segments"
    used = projects.get("owner", long)[0]["object_id"]
    posts = [{"object_id": used, "timerange": f"[{n}:0]", "ts_offset": f"{n}:0"} for n in range(1, 1001)]
    assert projects.ask("owner", "POST", long, posts).status_code == 201
    deletion = projects.ask("owner", "DELETE", long).json()["id"]
    wait_until(lambda: projects.get("owner", f"/flow-delete-requests/{deletion}")["status"] == "done")
    return {
        "flow_id": flow,
        "source_id": source,
        "snapshot_id": snapshot.id,
        "request_id": deletion,
        "object_id": projects.get("owner", f"/flows/{flow}/frames")[0]["object_id"],
        "webhook_id": projects.ask("owner", "POST", "/service/webhooks", HOOK).json()["id"],
    }


def ask(projects, token, name, ids):
    method, template = name.split()
    names = {"objects": ids["object_id"], "pictures": "0:0.jpg", "tags": "note"}
    names |= {"hls": "index.m3u8", "{track_id}": "0_200000000_0.m4s"}
    others = {"name": names.get(template.split("/")[-2]), "track_id": ids["flow_id"], "timestamp": "0:0"}
    path = re.sub(r"\{(\w+).*?\}", lambda found: (others | ids).get(found[1], "0"), template)
    key = name.replace("HEAD", "GET")
    samples = (sample for pattern, sample in SAMPLES.items() if re.fullmatch(pattern, key))
    options = next(samples, lambda _: {})(ids)
    return projects.ask(token, method, path, **options)


def guarded(routes):
    return [name for _, name, _ in routes if not re.fullmatch(f"{OPEN}|{WHOLE_STORE}|{SHARED}", name)]


def test_every_route_says_whether_a_token_with_classes_may_use_it(routes):
    def is_listed(method, path):
        try:
            return check_route(method, path) is None
        except Forbidden:
            return False

    unlisted = [name for method, name, path in routes if not is_listed(method, path)]
    assert [name for name in unlisted if not re.fullmatch(f"{OPEN}|{WHOLE_STORE}", name)] == []


def test_the_whole_store_and_what_has_no_rule_are_refused_even_with_the_admin_scope(projects, routes):
    paths = [(method, path) for method, name, path in routes if re.fullmatch(WHOLE_STORE, name)]
    for method, path in [*paths, ("GET", f"/flows/{ABSENT}/unheard-of"), ("GET", "/unheard-of")]:
        assert projects.ask("stranger", method, path).status_code == 403, path
    for method, name, path in routes:
        if re.fullmatch(SHARED, name):
            assert projects.ask("stranger", method, path).status_code == (404 if "{" in name else 200), name


def test_no_route_shows_or_changes_what_another_project_has(projects, routes, ids):
    reads = [name for name in guarded(routes) if name.startswith("GET")]

    def everything():
        replies = {name: ask(projects, "owner", name, ids) for name in reads}
        assert [name for name, reply in replies.items() if not reply.is_success] == NOT_FOR_THE_OWNER
        del replies["GET /flows/{flow_id}/tables"]  # Its checksums cover signed URLs.
        # Less signed URLs and errors' times, which change.
        return {
            name: re.sub(rb'/media/[\w.~-]+|"time":"[^"]*"}', b"", reply.content)
            for name, reply in replies.items()
        }

    before, absent = everything(), dict.fromkeys(ids, ABSENT)
    for name in guarded(routes):
        reply = ask(projects, "stranger", name, ids)
        assert LABEL not in reply.text, name
        if "{" in name:
            assert reply.status_code == 404, name
            if name.startswith("GET"):
                told = re.sub("|".join(ids.values()), ABSENT, reply.json()["summary"])
                assert told == ask(projects, "stranger", name, absent).json()["summary"], name
        elif name == "GET /frame-index":
            assert reply.content == ask(projects, "stranger", name, absent).content != before[name]
        elif name == "POST /frame-index/urls":
            assert [None] == reply.json()["urls"] != ask(projects, "owner", name, ids).json()["urls"]
        elif name.startswith("POST"):
            assert reply.status_code in (403, 404, 409), name
        elif name == "GET /status":
            assert [reply.json()[one] for one in ("flows", "frames", "bytes", "snapshots")] == [0] * 4
        elif name.startswith("GET"):
            assert reply.json() == [] != before[name] != b"[]", name
    assert everything() == before
    remuxed = ids | {"flow_id": f"{ids['flow_id']}~v1"}
    for name in (name for name in reads if name.startswith("GET /flows/")):
        assert ask(projects, "stranger", name, remuxed).status_code in (400, 404), name

    # The same requests, from the owner, find what they name. Those that take it away go last.
    changes = [name for name in guarded(routes) if not name.startswith(("GET", "HEAD"))]
    for name in sorted(
        changes, key=lambda name: (name.startswith("DELETE"), name.count("/") < 3, -len(name))
    ):
        reply = ask(projects, "owner", name, ids)
        assert reply.status_code not in (401, 403, 500) and "There is no" not in reply.text, (
            name,
            reply.text,
        )


def test_nothing_in_a_projects_services_keeps_the_whole_stores_flows(tmp_path):
    async def look():
        async with open_services(Settings(store=str(tmp_path))) as whole:
            unlimited = (whole.flows, whole.references)
            return [
                name
                for name, part in vars(whole.limited_to(Reach(frozenset({"news"})))).items()
                for one in (part, *getattr(part, "__dict__", {}).values())
                if any(one is other for other in unlimited)
            ]

    # Flows does, to release an original with the frames that it was made of.
    assert asyncio.run(look()) == ["flows"]
