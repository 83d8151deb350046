"""Links: what one opens, for whom, and for how long."""

import datetime
import re
import time
import uuid

import httpx
import pytest

from framewell import BadRequest, Client, Forbidden, FrameNotFound
from framewell.media.ingest import ingest_media
from framewell_service.app import RAW_ROUTES
from tests.access.tokens import SECRETS, bearer
from tests.cli.running import Command
from tests.media.conftest import clip
from tests.media.test_served_pictures import black_png
from tests.servers import wait_until

__all__ = ["clip"]


@pytest.fixture
def admin(guarded):
    with Client(guarded.url, token=SECRETS["admin"]) as client:
        yield client


@pytest.fixture
def url(guarded):
    """Runs `framewell url` with a token that can only read."""
    return lambda *words: Command(guarded.url)("url", *words, "--token", SECRETS["read"]).stdout.strip()


@pytest.fixture
def movie(admin, clip):
    return ingest_media(admin, clip("h264.mp4"), label=uuid.uuid4().hex).flow


def stills(client, seconds=range(5), **fields):
    flow = client.create_flow(codec="image/png", width=8, height=8, rate=1, **fields)
    with flow.writer() as writer:
        for second in seconds:
            writer.write(f"{second}:0", black_png(8 + second))
    return flow


def beside(link, name):
    return re.sub(r"(/links/[^/]+/).*", lambda match: match[1] + name, link)


def status(link, name=None):
    return httpx.get(link if name is None else beside(link, name), timeout=60).status_code


def test_an_original_needs_no_token(url, movie, clip, http):
    link, expected = url(movie.label, "--as", "original"), clip("h264.mp4").read_bytes()
    assert re.fullmatch(r"http://\S+/links/[\w-]+/original", link)
    assert http.get(link).content == expected
    part = http.get(link, headers={"Range": "bytes=100-199", "Origin": "https://any.example.com"})
    assert (part.content, part.headers["access-control-allow-origin"]) == (expected[100:200], "*")
    movie.tracks()[1].delete("[1:0_2:0)")
    assert status(link) == 410


def test_an_original_is_not_given_for_a_part_of_itself(movie):
    with pytest.raises(BadRequest, match="whole ingested file"):
        movie.url("[0:0_1:0)", kind="original")
    with pytest.raises(BadRequest, match=f"whole flow, {movie.id}"):
        movie.tracks()[1].url(kind="original")


def test_a_link_shows_no_neighbouring_frame(admin):
    link = stills(admin).url("[1:0_3:0)", kind="viewer")
    assert [status(link, f"pictures/{second}:0.png") for second in range(5)] == [404, 200, 200, 404, 404]
    for name in ("0:999999999.png?match=before", "2:1.png?match=after", "3:0.png?timerange=_"):
        reply = httpx.get(beside(link, f"pictures/{name}"), timeout=60)
        assert reply.headers.get("frame-timestamp") in (None, "1:0", "2:0"), name
    assert status(link, "pictures/2:500000000.png?match=after") == 404


def test_a_link_opens_only_its_own_routes(movie, admin, http):
    other = stills(admin)
    names = {route.path.removeprefix("/flows/{flow_id}/") for route in RAW_ROUTES}
    names = {re.sub(r"\{.*?\}", "0:0.png", name) for name in names}
    names |= {"", "frames", "segments", "summary", "links", "tags", "pictures/x/y", "viewer%0A"}
    names |= {f"hls/%2E%2E/%2E%2E/{other.id}/frames"}
    names |= {f"%2E%2E/{other.id}/pictures/0:0.png", f"pictures%2F%2E%2E%2F%2E%2E%2F{other.id}%2Fframes"}
    for kind, own in {
        "file": {"file.mp4"},
        "hls": {"hls/0:0.png", "hls/0:0.png/0:0.png"},
        "viewer": {"viewer", "pictures/0:0.png", "file.mp4", "file.mov", "file.wav"},
        "original": {"original"},
    }.items():
        link = movie.url(kind=kind)
        assert {name for name in names if http.get(beside(link, name)).status_code != 403} == own
        assert {http.request(method, link).status_code for method in ("PUT", "POST", "DELETE")} == {403}
        token = link.split("/")[-2]
        assert http.get(f"/flows/{movie.id}", params={"access_token": token}).status_code == 401


def test_a_link_that_is_changed_anywhere_is_refused(admin, http):
    base, token, name = stills(admin).url(kind="viewer").rsplit("/", 2)
    changed = [
        token[:at] + "AB"[token[at] == "A"] + token[at + 1 :]
        for at in [*range(0, len(token), 9), len(token) - 1]
    ]
    for wrong in [*changed, token[:-1], f"{token}=", "", "a", "é", "A" * 22]:
        reply = http.get(f"{base}/{wrong}/{name}")
        assert (reply.status_code, "not valid" in reply.text) == (403, True), wrong


def test_a_link_keeps_its_frames_as_the_flow_changes_around_them(admin):
    flow = stills(admin, [0, 1, 3, 4])
    link, whole = flow.url("[1:0_4:0)", kind="viewer"), flow.url(kind="viewer")
    for second in (2, 5):
        flow.put(f"{second}:0", black_png(8))
    assert [status(whole, f"pictures/{second}:0.png") for second in (1, 2, 4, 5)] == [200, 404, 200, 404]
    flow.delete("[0:0_1:0)")
    flow.delete("[2:0_3:0)")
    assert (status(link), status(link, "pictures/3:0.png"), status(whole)) == (200, 200, 410)
    flow.delete("[1:0_2:0)")
    flow.put("1:0", black_png(9))
    assert (status(link), status(link, "pictures/3:0.png")) == (410, 410)


def test_a_link_does_not_pass_to_a_new_flow_with_the_same_id(admin):
    flow = stills(admin)
    link = flow.url(kind="viewer")
    flow.destroy()
    assert status(link) == 410
    stills(admin, id=flow.id)
    assert status(link) == 410


def test_a_link_has_the_tracks_that_its_flow_had_and_still_has(admin):
    first, second = stills(admin, [0]), stills(admin, [1])
    members = [{"id": track.id, "role": "video"} for track in (first, second)]
    multi = admin.create_flow(format="urn:x-nmos:format:multi", flow_collection=members[:1])
    link = multi.url(kind="viewer")
    multi.update(flow_collection=members)
    assert [status(link, f"pictures/{at}:0.png") for at in (0, 1)] == [200, 404]
    multi.update(flow_collection=members[1:])
    assert status(link) == 410


def test_a_link_to_a_snapshot_lasts_as_long_as_that(admin, movie):
    snapshot = admin.create_snapshot(label=uuid.uuid4().hex, flows=[movie])
    links = [snapshot.flow(movie.id).url(kind=kind) for kind in ("file", "hls", "viewer", "original")]
    movie.delete("_")
    assert [*map(status, links)] == [200] * 4
    snapshot.remove()
    assert [*map(status, links)] == [410] * 4


def test_a_link_expires(admin, url, http):
    flow = stills(admin)
    made = http.post(f"/flows/{flow.id}/links", json={"as": "viewer"}, headers=bearer("read")).json()
    assert datetime.datetime.fromisoformat(made["expires"]).timestamp() == pytest.approx(
        time.time() + 86400, abs=120
    )
    link = url(flow.id, "--as", "viewer", "--expires", "1ms")
    wait_until(lambda: "expired at" in http.get(link).text)
    assert (status(link), status(made["url"])) == (403, 200)


def test_what_cannot_be_linked_is_refused_at_once(admin, guarded):
    flow, fails = stills(admin), Command(guarded.url).fails
    with pytest.raises(FrameNotFound, match="no frames in"):
        flow.url("[8:0_9:0)", kind="viewer")
    with pytest.raises(BadRequest, match="at most 365d"):
        flow.url(kind="viewer", expires=datetime.timedelta(days=366))
    with Client(guarded.url, token=SECRETS["write"]) as writer, pytest.raises(Forbidden):
        writer.request("POST", f"/flows/{flow.id}/links")
    for words, said in [
        ([flow.id], "--as viewer"),
        ([flow.id, "--expires", "0"], "some time"),
        ([flow.id, "--expires", "soon"], "not a duration"),
        ([flow.id, "_", "--frames", "1-2"], "one range"),
        ([flow.id, "--end-all"], "alone"),
        (["--end-all"], "admin"),
        ([], "FLOW"),
    ]:
        assert said in fails("url", *words, "--token", SECRETS["read"])


def test_a_label_is_text_in_the_page(admin, http):
    page = http.get(stills(admin, label='</title><script>"{label}').url(kind="viewer"))
    assert "<h1>&lt;/title&gt;&lt;script&gt;&quot;{label}</h1>" in page.text
    assert page.headers["referrer-policy"] == "no-referrer"


def test_links_end_with_their_makers_right_or_all_at_once_and_are_never_logged(start_service, tmp_path):
    env = {
        "FRAMEWELL_ADMIN_TOKEN": "root",
        "FRAMEWELL_LOG_LEVEL": "debug",
        "FRAMEWELL_ACCESS_LOG": 1,
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_TRACES_SAMPLER": "always_on",
    }
    one = start_service(tmp_path, env=env | {"FRAMEWELL_TOKENS": "ada:read:old,bob:read:b,eve:read:e"})
    # Ada has a new secret, Bob may no longer read, and Eve has left.
    two = start_service(tmp_path, env=env | {"FRAMEWELL_TOKENS": "ada:read+write:new,bob:write:b"})
    with Client(one.url, token="root") as client:
        flow = stills(client)

    def make(token):
        with Client(one.url, token=token) as client:
            return client.flow(flow.id).url(kind="viewer").removeprefix(one.url)

    links = [make(token) for token in ("old", "b", "e")]
    assert [status(one.url + link) for link in links] == [200, 200, 200]
    assert [status(two.url + link) for link in links] == [200, 403, 403]
    assert [status(f"{one.url}/prefix{links[0]}"), status(one.url + links[0], "frames")] == [401, 403]

    Command(one.url)("url", "--end-all", "--token", "root")
    assert {status(service.url + links[0]) for service in (one, two)} == {403}
    assert status(two.url + make("old")) == 200
    one.stop()
    assert f"link:ada GET /flows/{flow.id}/viewer 200" in one.log
    assert '"url.path": "/links/REDACTED"' in one.log
    assert not [link for link in links if link.split("/")[2][:20] in one.log]
