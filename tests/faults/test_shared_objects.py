"""Single frames that reach one flow together share an object, and each still gets its own answer."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from framewell.model.crc import crc32c
from framewell.model.stream_format import KEYFRAME
from framewell_service.log.floor import elapsed
from framewell_service.objects.record import Timing
from framewell_service.services import open_services
from framewell_service.settings import Settings
from framewell_service.timeline import single_frames
from tests.api.remote import TICK, RemoteFlow, numbered, ok, refused

OBJECT = r"\.object\."


def put_together(flow, frames, **query):
    """The first frame's object is held on its way to the store, and the others arrive in one burst."""
    (first_time, first_data), *rest = frames
    target = "&".join(f"{name}={value}" for name, value in query.items())

    def begin(time, data):
        path = f"/frames/0:{time}?{target}"
        return flow.begin("PUT", path, [f"Content-Length: {len(data)}", "Connection: close"], data[:-1])

    sockets = [begin(time, data) for time, data in rest]
    with flow.service.sabotage.applying("hold_request", ["put_body"], OBJECT, times=1) as held:
        sockets.insert(0, begin(first_time, first_data))
        sockets[0].sendall(first_data[-1:])
        held.wait()
        for connection, (_, data) in zip(sockets[1:], rest, strict=True):
            connection.sendall(data[-1:])
        # They do not wait for ever behind the one that is stalled.
        statuses = [status_of(connection) for connection in sockets[1:]]
    return [status_of(sockets[0]), *statuses]


def status_of(connection):
    with connection, connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


def frames_of(numbers):
    return [(frame.time, frame.data) for frame in numbered(numbers)]


def objects_of(flow):
    return {frame["object_id"] for frame in flow.listing()}


def test_they_share_an_object_and_keep_a_segment_each(one, other):
    assert put_together(one, frames_of([0, 9, 2, 7, 4, 5])) == [201] * 6
    assert other.read() == numbered([0, 2, 4, 5, 7, 9])
    assert len(objects_of(other)) < 6 == len(other.segments())
    ok(other.delete("[0:160000000_0:200000000)"), 204)
    ok(other.put(3 * TICK, b"frame 3"), 201)
    assert one.read() == numbered([0, 2, 3, 5, 7, 9])


async def test_on_a_remote_store_senders_that_were_answered_together_wait_for_each_other(
    s3_service, monkeypatch
):
    for name, value in s3_service.store.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(single_frames, "_REGROUP_SECONDS", 600)
    monkeypatch.setattr(single_frames, "_LONGEST_WAIT", 600)
    flow = RemoteFlow.create(s3_service, rate="25")
    async with open_services(Settings(store=s3_service.store.url)) as services:

        def put(number):
            sent = single_frames.Sent(Timing(number * TICK, 0, 0, KEYFRAME), crc32c(b"x"), b"x", elapsed())
            return asyncio.create_task(services.single_frames.write(flow.id, sent))

        await asyncio.gather(*map(put, range(4)))
        first_back = put(4)
        await asyncio.wait([first_back], timeout=0.2)
        written = await asyncio.gather(first_back, put(5), put(6))
    assert len({one.frame.object.name for one in written}) == 1


def test_on_a_remote_store_they_do_not_wait_for_one_that_has_left(s3_service):
    flow = RemoteFlow.create(s3_service, rate="25")

    def send(sender):
        for time, data in frames_of(range(sender, 20 * (sender + 1), 8)):
            ok(flow.put(time, data), 201)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(8)))
    sent = sorted(number for sender in range(8) for number in range(sender, 20 * (sender + 1), 8))
    assert flow.read() == numbered(sent)
    assert len(objects_of(flow)) < len(sent)


def test_a_conflict_or_a_repeat_among_them_touches_no_other(one, other):
    one.write(numbered([1, 2]))
    frames = [*frames_of([0, 1]), (2 * TICK, b"rival"), *frames_of([3, 4, 4])]
    statuses = put_together(one, frames)
    assert (statuses[:4], sorted(statuses[4:])) == ([201, 200, 409, 201], [200, 201])
    assert other.read() == numbered(range(5))


@pytest.mark.parametrize("query", [{"keyframe": "false"}, {"dts": "0:0"}], ids=str)
def test_frames_that_need_others_to_decode_stay_apart(one, query):
    assert put_together(one, frames_of(range(4)), **query) == [201] * 4
    assert len(objects_of(one)) == 4


def test_a_store_that_fails_them_all_leaves_the_flow_usable(one, meanwhile):
    with one.service.sabotage.applying("fail", ["put_body"], OBJECT):
        for reply in [meanwhile(one.put, *frame) for frame in frames_of(range(8))]:
            refused(reply.result(), 503)
    assert put_together(one, frames_of(range(3))) == [201] * 3


@pytest.mark.parametrize("there", [[20], [2, 20]], ids=["into a gap", "around a frame"])
def test_they_may_come_before_frames_that_are_there(one, there):
    for time, data in frames_of(there):
        ok(one.put(time, data), 201)
    assert put_together(one, frames_of([0, 1, 3, 4])) == [201] * 4
    assert one.read() == numbered(sorted([0, 1, 3, 4, *there]))


def test_a_frame_is_never_placed_in_an_object_that_its_flow_has_let_go_of(deployment, one, other, meanwhile):
    """Frame 1 looks like a repeat. While it is compared, all is deleted and `gc` takes the new object."""
    one.write(numbered([1]))
    old = objects_of(one).pop()
    with one.service.sabotage.applying("hold_reply", ["get", "get_chunks"], old) as reads:
        writing = meanwhile(put_together, one, frames_of([0, 1, 2]))
        reads.wait()
        (shared,) = objects_of(other) - {old}
        ok(other.delete("_"), 204)
        assert deployment.begin_upkeep("gc", "--grace", 0).popen.wait(200) == 0
        assert not deployment.keys(shared)
    assert writing.result() == [201] * 3
    assert ok(other.get(TICK)).content == b"frame 1"
