"""POST /references places all of a clip, or none of it."""

import pytest

from tests.api.remote import RemoteFlow, numbered, ok, refused
from tests.api.wire import Frame


def in_segments(service, count):
    """A flow with one segment for each frame."""
    flow = RemoteFlow.create(service, rate="25")
    for frame in numbered(range(min(count, 10))):
        flow.write([frame])
    held = 10
    while held < count:
        more = min(held, count - held)
        ok(refer(flow, flow, timerange=f"_{time_of(more)})", ts_offset=time_of(held)), 201)
        held += more
    return flow


def time_of(number):
    return f"{number // 25}:{number % 25 * 40_000_000}"


def refer(flow, origin, **fields):
    return flow.request("POST", "/references", json={"flow_id": origin.id, **fields})


def frame_count(flow):
    return ok(flow.request("GET", "/summary")).json()["frames"]


@pytest.mark.parametrize(("count", "blocked"), [(10, 0), (10, 5), (10, 9), (1100, 1099)])
def test_one_frame_in_the_way_refuses_the_whole_clip(service, count, blocked):
    origin, flow = in_segments(service, count), RemoteFlow.create(service, rate="25")
    flow.write([Frame(blocked * 40_000_000, b"in the way", 40_000_000)])
    refused(refer(flow, origin), 409, naming="overlaps a different one")
    assert [frame.data for frame in flow.read()] == [b"in the way"]
    ok(flow.request("DELETE", "/frames", params={"timerange": "_"}), 204)
    assert ok(refer(flow, origin), 201).json() == {"frames": count, "timerange": f"[0:0_{time_of(count)})"}
    assert frame_count(flow) == count


def test_a_long_clip_that_stopped_half_way_is_completed_by_a_repeat(service):
    origin, flow = in_segments(service, 1100), RemoteFlow.create(service, rate="25")
    ok(refer(flow, origin, timerange=f"_{time_of(1024)})"), 201)
    assert ok(refer(flow, origin), 201).json()["frames"] == frame_count(flow) == 1100


def test_equal_bytes_in_other_objects_are_not_in_the_way(service):
    origin, flow = in_segments(service, 20), RemoteFlow.create(service, rate="25")
    flow.write(origin.read()[:15])
    ok(refer(flow, origin), 201)
    assert flow.read() == origin.read()
