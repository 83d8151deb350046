"""What a token with classes can do by way of the things that it does reach."""

import asyncio
import json
import uuid

import httpx
import msgspec
import pytest

from framewell import FlowNotFound
from framewell_service import errors
from framewell_service.catalogue import Selection, TagFilter, shelf
from framewell_service.catalogue.reach import Reach
from framewell_service.dates import date_time
from framewell_service.services import open_services
from framewell_service.settings import Settings
from framewell_service.timeline import rows
from tests.servers import wait_until
from tests.tams.receiver import Receiver

MULTI = "urn:x-nmos:format:multi"


def classes(projects, path):
    return projects.get("admin", path).get("tags", {}).get("auth_classes")


def test_what_a_token_creates_gets_its_classes_or_those_of_them_that_it_names(projects):
    for token, named, given in [
        ("both", None, ["news", "sport"]),
        ("both", "sport", "sport"),
        ("news", ["news", "sport"], ["news"]),
        ("admin", None, None),
    ]:
        flow = projects.get("admin", f"/flows/{projects.flow(token, named)}")
        assert (
            classes(projects, f"/flows/{flow['id']}")
            == classes(projects, f"/sources/{flow['source_id']}")
            == given
        )
    assert not projects.reaches("both", flow["id"])
    refused = projects.ask("news", "POST", "/flows", {"tags": {"auth_classes": "sport"}})
    assert refused.status_code == 403 and "(news)" in refused.text


def test_a_creation_can_be_repeated_but_cannot_take_another_projects_id(projects):
    given = {"id": str(uuid.uuid4()), "tags": {"a": "b"}}
    assert [projects.ask("news", "POST", "/flows", given).status_code for _ in range(2)] == [201, 200]
    assert projects.ask("sport", "POST", "/flows", given).json()["type"] == "IdTaken"
    projects.ask("news", "DELETE", path := f"/flows/{given['id']}").raise_for_status()
    assert projects.ask("sport", "POST", "/flows", given).json()["type"] == "IdTaken"
    for method, rest in [("GET", "history"), ("POST", "undo")]:
        assert projects.ask("sport", method, f"{path}/{rest}").status_code == 404
        assert projects.ask("news", method, f"{path}/{rest}").is_success
    assert projects.reaches("news", given["id"]) and not projects.reaches("sport", given["id"])


@pytest.mark.parametrize("kind", ["flows", "sources"])
def test_a_token_changes_only_classes_that_it_has_and_keeps_one(projects, kind):
    flow = projects.get("admin", f"/flows/{projects.flow('admin', ['news', 'legal'])}")
    path = f"/{kind}/{flow['id' if kind == 'flows' else 'source_id']}"
    tag = f"{path}/tags/auth_classes"
    for wanted in (["news"], ["news", "legal", "sport"], ["legal"], []):
        assert projects.ask("news", "PUT", tag, wanted).status_code == 403
    assert projects.ask("news", "DELETE", tag).status_code == 403
    projects.ask("both", "PUT", tag, ["legal", "sport"]).raise_for_status()
    assert [projects.ask(token, "GET", path).status_code for token in ("news", "sport")] == [404, 200]


def test_a_stock_client_that_replaces_all_tags_keeps_the_classes(projects):
    path = f"/flows/{projects.flow('both')}"
    projects.ask("news", "PUT", path, projects.get("news", path) | {"tags": {"a": "b"}}).raise_for_status()
    assert projects.get("sport", f"{path}/tags") == {"a": "b", "auth_classes": ["news", "sport"]}


def test_a_flow_cannot_name_another_projects_flow_source_or_object(projects):
    mine, theirs = projects.flow("news"), projects.flow("sport")
    document, other = projects.get("news", f"/flows/{mine}"), projects.get("sport", f"/flows/{theirs}")
    (segment,) = projects.get("sport", f"/flows/{theirs}/segments")
    reuse = {"object_id": segment["object_id"], "timerange": "[5:0]", "ts_offset": "5:0"}
    for status, method, path, body in [
        (403, "POST", "/flows", {"format": MULTI, "flow_collection": [{"id": theirs}]}),
        (403, "PUT", f"/flows/{mine}/flow_collection", [{"id": theirs}]),
        (403, "PUT", f"/flows/{mine}", document | {"source_id": other["source_id"]}),
        (403, "POST", f"/flows/{mine}/segments", reuse),
        (404, "POST", f"/flows/{mine}/references", {"flow_id": theirs, "ts_offset": "5:0"}),
        (404, "GET", f"/flows/{mine}/objects/{segment['object_id']}", None),
    ]:
        assert projects.ask("news", method, path, body).status_code == status, path
    assert projects.get("news", f"/flows/{mine}") == document

    projects.ask("both", "POST", f"/flows/{mine}/segments", reuse).raise_for_status()
    seen = projects.get("news", f"/objects/{segment['object_id']}")
    assert seen["referenced_by_flows"] == [mine] and theirs not in json.dumps(seen)


def test_a_multi_flow_gives_no_way_into_a_track_of_another_project(projects):
    theirs = projects.flow("sport")
    projects.ask("sport", "DELETE", f"/flows/{theirs}/frames?timerange=_").raise_for_status()
    multi = projects.flow("admin", "news", format=MULTI, flow_collection=[{"id": theirs}])
    assert projects.get("news", f"/flows/{multi}/history")["removals"] == []
    assert projects.ask("news", "POST", f"/flows/{multi}/undo").status_code == 409
    projects.ask("news", "PUT", f"/flows/{multi}/tags/segment_retention_offset", "1:0").raise_for_status()
    projects.set_classes("admin", multi, ["news", "legal"]).raise_for_status()
    assert projects.get("sport", f"/flows/{theirs}/tags") == {"auth_classes": ["sport"]}
    projects.ask("both", "POST", f"/flows/{multi}/undo").raise_for_status()
    assert projects.ask("news", "POST", f"/flows/{multi}/links", {"as": "viewer"}).status_code == 404
    with projects.client("news") as client:
        assert client.create_snapshot(multi, flows=[multi]).metadata["frames"] == 0


def test_a_movies_files_leave_out_a_track_of_another_project_even_once_they_are_cached(projects):
    projects.command("news")("ingest", projects.movie, "--label", "dubbed")
    multi = projects.get("news", "/flows", label="dubbed")[0]
    (sound,) = (item["id"] for item in multi["flow_collection"] if item["role"] == "audio")
    projects.set_classes("admin", sound, "sport").raise_for_status()
    path = f"/flows/{multi['id']}"
    for name, mark in (("file.mp4", b"mp4a"), ("hls/index.m3u8", b"mp4a"), ("tracks", sound.encode())):
        replies = [
            projects.ask(token, "GET", f"{path}/{name}").raise_for_status() for token in ("both", "news")
        ]
        assert [mark in reply.content for reply in replies] == [True, False]
    for name in (f"file.mp4?track={sound}", f"hls/{sound}/0_200000000_0.m4s", "original"):
        assert [projects.ask(token, "GET", f"{path}/{name}").is_success for token in ("both", "news")] == [
            True,
            False,
        ]
    link = projects.ask("news", "POST", f"{path}/links", {"as": "file"}).json()["url"]
    assert b"mp4a" not in httpx.get(link, timeout=60).raise_for_status().content


def test_taking_a_class_away_ends_its_links_snapshots_and_follows(projects):
    id = projects.flow("both")
    link = projects.ask("news", "POST", f"/flows/{id}/links", {"as": "viewer"}).json()["url"]
    assert httpx.get(link, timeout=60).status_code == 200
    with projects.client("news") as client:
        snapshot = client.create_snapshot(id, flows=[id])
        (kept,) = snapshot.flows()
        follower = iter(client.flow(id).follow("_"))
        assert next(follower).data == b"frame"
        projects.set_classes("both", id, "sport").raise_for_status()
        projects.ask("sport", "PUT", f"/flows/{id}/frames/1:0", content=b"later").raise_for_status()
        with pytest.raises(FlowNotFound):
            next(follower)
        assert snapshot.flows() == []
    assert httpx.get(link, timeout=60).status_code == 410
    assert not projects.reaches("news", kept.id)


def test_a_snapshot_belongs_to_its_takers_classes_or_to_those_that_all_its_flows_have(projects):
    mark = str(uuid.uuid4())
    for token in ("news", "sport", "both"):
        projects.flow(token, tags={"set": mark})

    def take(token, label, **tags):
        return projects.ask(
            token, "POST", "/snapshots", {"label": mark + label, "tags": {"set": mark} | tags}
        )

    own, mixed = take("news", "own").json(), take("admin", "mixed").json()
    shared, guard = take("both", "shared").json(), take("admin", "guard", auth_classes="news").json()
    assert [one["flows"] for one in (own, mixed, shared, guard)] == [2, 3, 3, 2]
    assert len(projects.get("news", f"/snapshots/{shared['id']}/flows")) == 2
    refused = take("sport", "own")
    assert refused.status_code == 409 and own["id"] not in refused.text
    removals = [
        projects.ask("news", "DELETE", f"/snapshots/{one['id']}") for one in (own, mixed, shared, guard)
    ]
    assert [reply.status_code for reply in removals] == [204, 404, 403, 403]


def test_a_webhook_gets_the_events_of_its_classes_alone(projects):
    kinds = [
        "flows/created",
        "flows/updated",
        "flows/deleted",
        "flows/segments_added",
        "flows/segments_deleted",
    ]
    kinds += ["sources/created", "sources/updated", "sources/deleted"]
    receiver = Receiver(None)
    hook = projects.ask("news", "POST", "/service/webhooks", {"url": receiver.url, "events": kinds}).json()
    try:
        made = {}
        for token in ("sport", "admin", "news"):
            flow = projects.get(token, path := f"/flows/{projects.flow(token)}")
            made[token] = {flow["id"], flow["source_id"]}
            for each in (path, f"/sources/{flow['source_id']}"):
                projects.ask(token, "PUT", f"{each}/label", "changed").raise_for_status()
            if token == "news":
                wait_until(lambda: "flows/segments_added" in dict(receiver.taken()))
            for each in (f"{path}/frames?timerange=_", path):
                projects.ask(token, "DELETE", each).raise_for_status()
        wait_until(lambda: set(kinds) == set(dict(receiver.taken())))
        told = json.dumps(receiver.taken())
        assert {token for token, ids in made.items() if any(id in told for id in ids)} == {"news"}
    finally:
        projects.ask("news", "DELETE", f"/service/webhooks/{hook['id']}").raise_for_status()
        receiver.close()


def test_a_token_cannot_redirect_a_webhook_that_gets_more_than_it_may_read(projects):
    given = {"url": "http://127.0.0.1:9/", "events": [], "status": "disabled"}
    hook = projects.ask("both", "POST", "/service/webhooks", given).json()
    path = f"/service/webhooks/{hook['id']}"
    assert projects.get("news", path) == hook
    assert projects.ask("news", "PUT", path, hook).status_code == 403
    assert projects.ask("both", "PUT", path, given | {"id": hook["id"]}).json() == hook


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"reverse_order": True},
        {"sort_by": "label"},
        {"sort_by": "metadata_updated"},
        {"tag.shot": "wide"},
        {"search": "harbour"},
    ],
)
def test_every_page_of_a_list_is_full(projects, query):
    if not projects.get("few", "/flows"):
        for n in range(7):
            batch = [{"flow": {"label": f"harbour {n * 3 % 7}", "tags": {"shot": "wide"}}}]
            projects.ask("few", "POST", "/flow-batches", batch).raise_for_status()
            projects.ask("sport", "POST", "/flow-batches", batch * 5).raise_for_status()
    pages, more = [], {}
    while more is not None:
        reply = projects.ask("few", "GET", "/flows", params=query | {"limit": 3} | more)
        pages.append([flow["id"] for flow in reply.json()])
        more = {"page": key} if (key := reply.headers.get("x-paging-nextkey")) else None
    expected = [
        flow["id"] for flow in projects.get("admin", "/flows", **query, **{"tag.auth_classes": "few"})
    ]
    assert pages == [expected[:3], expected[3:6], expected[6:]] and len(expected) == 7


def test_with_the_setting_only_a_token_that_may_delete_unlocks(projects):
    path = f"/flows/{projects.flow('news')}/read_only"
    replies = [projects.ask("editor", "PUT", path, value) for value in (False, True, True, False)]
    assert [reply.status_code for reply in replies] == [204, 204, 204, 403]
    assert "tams-api/delete" in replies[-1].text
    assert projects.ask("news", "PUT", path, False).status_code == 204


def in_a_store(path, work):
    """`work` takes the services, and the ids of three flows of news and of three of sport."""

    async def run():
        async with open_services(Settings(store=str(path))) as services:
            ids = {name: [str(uuid.uuid4()) for _ in range(3)] for name in ("news", "sport")}
            for name, id in ((key, one) for key, some in ids.items() for one in some):
                fields = {
                    "format": MULTI,
                    "label": id,
                    "created": date_time(),
                    "tags": {"auth_classes": name},
                }
                await services.flows.create({"id": id, "source_id": id, **fields})
            await work(services, **ids)

    asyncio.run(run())


def test_a_flow_that_an_earlier_release_tagged_goes_by_its_document(tmp_path):
    async def work(services, news, sport):
        for flow in [await services.flows.open(id) for id in (news[0], sport[0])]:

            async def as_written_then(transaction, head=flow.head):
                transaction.put(rows.HEAD, rows.encode(msgspec.structs.astuple(head)[:6]))

            await flow.table.commit(as_written_then)
        flows = services.limited_to(Reach(frozenset({"news"}))).flows
        assert (await flows.open(news[0])).head.classes is None
        with pytest.raises(errors.FlowNotFound):
            await flows.open(sport[0])

    in_a_store(tmp_path, work)


def test_a_project_too_large_to_read_whole_lists_the_same(tmp_path, monkeypatch):
    async def work(services, news, sport):
        view, reach = await services.catalogue.table.view(), Reach(frozenset({"news"}))
        assert await shelf.FLOWS.few_reached(view, reach) is None
        for selection, expected in [
            (Selection(sort_by="label", reach=reach), sorted(news)),
            (Selection(tags=TagFilter(exists={"auth_classes": True}), reach=reach), news[::-1]),
        ]:
            assert [record.id async for record in shelf.FLOWS.every(view, selection)] == expected

    monkeypatch.setattr(shelf, "_FEW", 2)
    in_a_store(tmp_path, work)
