"""The six promises, with two instances on one store and one Redis. docs/promises.md states them."""

import contextlib
import itertools
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.api import wire
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, put_part, refused, tabled
from tests.api.wire import SECOND, Frame, span
from tests.conftest import STORE_KINDS
from tests.servers import Redis, Service, wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


def start_together(*services):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(Service.start, services))


@pytest.fixture(scope="module", params=STORE_KINDS)
def pair(request, new_store, redis):
    store = new_store(request.param)
    with (
        contextlib.closing(Service(store, redis)) as first,
        contextlib.closing(Service(store, redis)) as second,
    ):
        yield start_together(first, second)


@pytest.fixture
def views(pair):
    """One flow, through each instance."""
    flow = RemoteFlow.create(pair[0], rate="25")
    return flow, flow.via(pair[1])


def test_acknowledged_frames_survive_the_loss_of_every_process_and_redis(pair, views, redis):
    one, other = views
    for frame in numbered(range(40)):
        ok(views[frame.time // TICK % 2].put(frame.time, frame.data), 201)
    other.write(numbered(range(40, 50)))
    ok(one.post("/segments", one.segment_of(numbered(range(50, 60)))), 201)
    ok(other.delete(span(45 * TICK, 55 * TICK)), 204)
    for server in (*pair, redis):
        server.kill()
    redis.start()
    start_together(*pair)
    assert one.read() == other.read() == numbered([*range(45), *range(55, 60)])


@pytest.mark.parametrize("mishap", ["nothing", "emptied", "evicted", "restored"])
def test_acknowledged_frame_is_visible_at_once_from_the_other_instance(views, redis, mishap):
    one, other = views
    assert other.read() == []
    snapshot = redis.snapshot()
    ok(one.put(0, b"frame 0"), 201)
    if mishap == "emptied":
        redis.flush()
    elif mishap == "evicted":
        redis.client.delete(*redis.client.keys()[::2])
    elif mishap == "restored":
        redis.restore(snapshot)
    assert wait_until(lambda: (reply := other.get(0)).status_code != 503 and reply).content == b"frame 0"
    wait_until(lambda: one.get(0).status_code != 503)


@pytest.mark.parametrize("senders", [1, 6])
def test_a_put_goes_by_what_the_other_instance_has_just_made_of_the_flow(views, senders):
    one, other = views
    seconds = itertools.count(step=senders)

    def put_all():
        first = next(seconds)
        with ThreadPoolExecutor(senders) as pool:
            return list(pool.map(lambda at: one.put(at * SECOND, b"x"), range(first, first + senders)))

    def durations():
        return {ok(reply, 201).json()["duration"] for reply in put_all()}

    assert durations() == {"0:40000000"}
    ok(other.request("PUT", "/tags/framewell_rate", json="50"), 204)
    assert durations() == {"0:20000000"}
    ok(other.request("PUT", "/read_only", json=True), 204)
    assert {reply.status_code for reply in put_all()} == {403}
    ok(other.request("PUT", "/read_only", json=False), 204)
    assert durations() == {"0:20000000"}
    document = ok(other.request("GET")).json() | {"tags": {"framewell_rate": "10"}}
    ok(other.request("DELETE"), 204)
    ok(other.request("PUT", json=document), 201)
    assert durations() == {"0:100000000"}
    assert len(other.listing()) == senders
    ok(other.request("DELETE"), 204)
    assert {reply.status_code for reply in put_all()} == {404}


@pytest.mark.parametrize("same_bytes", [False, True])
def test_exactly_one_racing_writer_gets_201(views, same_bytes):
    start = threading.Barrier(8)

    def race(time, racer):
        start.wait()
        return views[racer % 2].put(time, b"racer %d" % (0 if same_bytes else racer)).status_code

    with ThreadPoolExecutor(8) as pool:
        for time in range(0, 5 * TICK, TICK):
            statuses = list(pool.map(race, [time] * 8, range(8)))
            assert sorted(statuses) == ([200] * 7 + [201] if same_bytes else [201] + [409] * 7)
            winner = b"racer %d" % (0 if same_bytes else statuses.index(201))
            assert [view.get(time).content for view in views] == [winner] * 2


def test_each_step_of_an_upload_and_a_follow_may_go_to_another_instance(views):
    one, other = views
    data, table = tabled(numbered([0, 1]))
    with one.follow() as following:
        upload = ok(one.post("/uploads", {"size": len(data)}), 201).json()
    (part,) = upload["parts"]
    ok(put_part(part | {"url": part["url"].replace(one.service.url, other.service.url)}, data))
    ok(other.post("/segments", {"object_id": upload["object_id"], "frames": table}), 201)
    following_page = one.request("GET", "/frames?limit=1").links["next"]["url"]
    assert len(ok(http().get(following_page.replace(one.service.url, other.service.url))).json()) == 1
    with other.follow(cursor=following.cursor) as resumed:
        one.write(numbered([2]))
        assert resumed.take(3) == numbered(range(3))


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip_last_byte,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("size", [1000, 5 * MIB])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_frame_fails_and_is_never_returned(service, damage, size):
    flow = RemoteFlow.create(service, rate="25", container="image/x-dpx")
    flow.write([*numbered([0]), Frame(TICK, random.Random(5).randbytes(size)), *numbered([2])])
    (path,) = Path(service.store.url).glob(f"*/*{flow.listing()[1]['object_id']}")
    DAMAGE[damage](path)
    # Once a large frame's reply has begun, the only way to fail is to cut it short.
    cut = (httpx.RemoteProtocolError, httpx.ReadError) if size > MIB else ()
    with contextlib.suppress(*cut):
        refused(flow.get(TICK), 500, "Damaged", "0:40000000")
    with contextlib.suppress(*cut):
        *before, (kind, error) = wire.records([flow.request("GET", "/stream").content])
        assert before == [(wire.FRAME, *numbered([0]))]
        assert (kind, error["type"]) == (wire.ERROR, "Damaged")
    assert flow.get(2 * TICK).content == b"frame 2"


@pytest.mark.parametrize("pair", ["folder"], indirect=True)
def test_lost_log_entry_is_not_taken_for_the_flows_end(pair, redis):
    flow = RemoteFlow.create(pair[0], rate="25")
    for number in range(4):
        flow.write(numbered([number]))
    log = flow.listing()[0]["object_id"].split("-")[0]
    (path,) = Path(flow.service.store.url).glob(f"*/*.log.{log}.3")
    backup = path.read_bytes()
    path.unlink()
    redis.flush()
    for view in map(flow.via, pair):
        for response in (view.request("GET", "/stream"), view.put(9 * TICK, b"x")):
            refused(response, 500, "Damaged", path.name)
    path.write_bytes(backup)
    repair = [sys.executable, "-m", "framewell", "scrub", "--repair", "--store", flow.service.store.url]
    subprocess.run(repair, check=True)
    assert flow.read() == numbered(range(4))


def test_stalled_clients_hold_little_memory_and_others_get_answers(start_service, redis):
    service = start_service(redis=redis, env={"FRAMEWELL_MAX_BYTES_IN_FLIGHT": 16 * MIB})
    flow = RemoteFlow.create(service, rate="25")
    ok(flow.put(0, bytes(40 * MIB)), 201)
    flow.write([Frame(n * TICK, bytes(100_000)) for n in range(1, 300)])
    (worker,) = service.workers()
    before = worker.memory_info().rss
    with contextlib.ExitStack() as stalled:
        for number in range(30):
            for path in ("/frames/0:0", "/stream?timerange=[1:0_"):
                assert stalled.enter_context(flow.begin("GET", path)).recv(12) == b"HTTP/1.1 200"
            headers = [f"Content-Length: {40 * MIB}"]
            stalled.enter_context(flow.begin("PUT", f"/frames/{100 + number}:0", headers, bytes(12 * MIB)))
        ok(flow.put(300 * TICK, b"still here"), 201)
        assert flow.get(300 * TICK).content == b"still here"
        # They asked for 2,100 MB, and sent 360. It grows by 40 as a rule. A slow disk can add 64 in the
        # folder's buffers, and the allocator may keep 64 that are free.
        assert worker.memory_info().rss - before < 200 * MIB
