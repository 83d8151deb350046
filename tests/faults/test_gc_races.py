"""Races with `gc`, which runs here with no grace period at all."""

import pytest

from tests.api.remote import TICK, RemoteFlow, numbered, ok, refused
from tests.api.wire import span
from tests.faults.sabotage import LOG_ENTRY

FLOW_ENTRY = r"\.log\.[0-9a-f]{16}\."


def finish(process):
    assert process.popen.wait(200) == 0, process.log


def collect(deployment):
    finish(deployment.begin_upkeep("gc", "--grace", 0))


def log_of(flow):
    return flow.listing()[0]["object_id"].split("-")[0]


def refer(clip, origin, first, stop):
    return clip.post("/references", {"flow_id": origin.id, "timerange": span(first * TICK, stop * TICK)})


@pytest.fixture
def clip(one, other):
    """Another flow, through the second instance."""
    return RemoteFlow.create(other.service, rate="25")


# Old log entries are removed, and an idle writer creates one of those numbers again.


def test_writer_and_reader_that_slept_through_a_trim_are_not_fooled(deployment, one, other, meanwhile):
    one.write(numbered([0]))
    with deployment.redis_missing(), one.service.sabotage.applying("hold_request", ["create"]) as puts:
        sleeper = meanwhile(one.put, TICK, b"frame 1")
        slot = puts.wait()
        for number in range(2, 10):
            other.write(numbered([number]))
        collect(deployment)
        assert deployment.stored(slot) is None
    # Its put succeeds, in a slot that no reader will look at.
    refused(sleeper.result(), 503)
    assert deployment.stored(slot) is not None
    assert other.read() == numbered([0, *range(2, 10)])
    ok(one.put(TICK, b"frame 1"), 201)
    deployment.redis.flush()
    assert other.read() == numbered(range(10))


def test_trimmed_entry_is_not_taken_for_the_end_of_the_log(deployment, one, other):
    with other.write(numbered([0])).follow() as following:
        cursor = following.cursor
    with deployment.redis_missing():
        for number in range(1, 9):
            one.write(numbered([number]))
        log = log_of(one)
        collect(deployment)
    assert len(deployment.keys(f".log.{log}.")) == 2, "the floor's entry, and the horizon's"
    assert other.read() == numbered(range(9))
    with other.follow(cursor=cursor) as resumed:
        assert resumed.take(8) == numbered(range(1, 9))


# gc meets an upload not yet registered, or a clip made while it scans.


def test_objects_on_their_way_to_a_commit_are_spared(deployment, one, other, meanwhile):
    segment = other.segment_of(numbered([0]))
    with one.service.sabotage.applying("hold_reply", ["put_body"]) as upload:
        write = meanwhile(one.put, TICK, b"frame 1")
        upload.wait()
        collect(deployment)
    ok(write.result(), 201)
    ok(other.post("/segments", segment), 201)
    assert one.read() == numbered([0, 1])


def test_clip_made_during_the_scan_keeps_its_object(deployment, one, other, meanwhile):
    """The worst order: `gc` reads the clip's flow before the clip, and the origin after the delete."""
    flows = [RemoteFlow.create(one.service, rate="25").write(numbered([9])) for _ in range(2)]
    clip, origin = sorted(flows, key=log_of)
    origin.write(numbered([0]))
    with deployment.upkeep_sabotage.applying("hold_request", ["get"], rf"\.log\.{log_of(origin)}\.") as scan:
        gc = deployment.begin_upkeep("gc", "--grace", 0)
        scan.wait()
        ok(refer(clip, origin, 0, 1), 201)
        ok(origin.delete("_"), 204)
    finish(gc)
    assert clip.read() == numbered([0, 9])


def test_clip_of_an_object_collected_meanwhile_is_refused(deployment, one, clip, meanwhile):
    object_id = one.write(numbered([0])).listing()[0]["object_id"]
    with clip.service.sabotage.applying("hold_request", ["create"], FLOW_ENTRY) as commit:
        clipping = meanwhile(refer, clip, one, 0, 1)
        commit.wait()
        ok(one.delete("_"), 204)
        collect(deployment)
        assert deployment.keys(object_id) == set()
    refused(clipping.result(), 409, naming="deleted")
    assert clip.read() == []


def test_clip_that_races_its_origins_delete_leaves_an_earlier_clip_alone(one, clip, meanwhile):
    ok(one.post("/segments", one.segment_of(numbered(range(4)))), 201)
    ok(refer(clip, one, 0, 1), 201)
    with clip.service.sabotage.applying("hold_request", ["create"], FLOW_ENTRY) as commit:
        second = meanwhile(refer, clip, one, 2, 3)
        commit.wait()
        ok(one.delete("_"), 204)
    second.result()
    assert clip.read() == numbered([0, 2])
    ok(second.result(), 201)


def test_slow_clip_does_not_undo_its_own_acknowledged_retry(one, clip, meanwhile):
    one.write(numbered([0]))
    with clip.service.sabotage.applying("hold_reply", ["create"], FLOW_ENTRY) as commit:
        slow = meanwhile(refer, clip, one, 0, 1)
        commit.wait()
        ok(refer(clip.via(one.service), one, 0, 1), 201)
        ok(one.delete("_"), 204)
    slow.result()
    assert clip.read() == numbered([0])


def test_gc_deletes_nothing_if_a_log_cannot_be_read(deployment, one):
    log = log_of(one.write(numbered([0])).write(numbered([1])))
    ok(one.delete(span(0, TICK)), 204)
    before = deployment.keys(".object.")
    with deployment.upkeep_sabotage.applying("fail", ["get"], rf"{LOG_ENTRY}{log}\."):
        gc = deployment.begin_upkeep("gc", "--grace", 0)
        assert gc.popen.wait(200) != 0
    assert "Traceback" not in gc.log
    assert deployment.keys(".object.") == before
