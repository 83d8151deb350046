import threading

import pytest

from framewell import Client, Conflict, FlowNotFound, FrameRow, Unavailable, WriteFailed
from tests.sdk.frames import contents, fill, payload, payloads
from tests.servers import wait_until


def objects(flow):
    return len({info.object_id for info in flow.frames()})


def test_packs_are_bounded_by_size(client):
    assert objects(fill(client.create_flow(rate=25), range(100), 1000, pack_delay=60)) == 1
    assert objects(fill(client.create_flow(rate=25), range(100), 1000, pack_delay=60, pack_size=10_500)) == 10
    assert objects(fill(client.create_flow(rate=25), range(10), pack_delay=0)) == 10


def test_a_lone_frame_is_committed_with_no_flush(flow):
    with flow.writer() as writer:
        writer.write("0:0", b"a")
        wait_until(lambda: writer.written == 1)
        assert flow.get("0:0").data == b"a"


def test_a_buffer_may_be_used_again_at_once(flow):
    buffer = bytearray(300_000)
    with flow.writer() as writer:
        for n in range(30):
            buffer[:] = payload(n, len(buffer))
            writer.write(flow.timestamp_of(n), buffer)
    assert contents(flow.read()) == payloads(range(30), len(buffer))


def test_a_frame_that_is_kept_is_not_overwritten_by_later_reads(flow):
    fill(flow, range(30), 1 << 20)
    kept = [frame.data[:1000] for n, frame in enumerate(flow.read()) if n % 5 == 0]
    assert kept == [payload(n, 1 << 20)[:1000] for n in range(0, 30, 5)]


@pytest.mark.parametrize("container", [None, "image/png"])
def test_a_conflict_fails_only_its_own_frame(routed, container):
    flow = routed.create_flow(rate=1, container=container)
    flow.put("3:0", b"other")
    flow.put("4:0", payload(4))
    with pytest.raises(WriteFailed, match="3:0") as caught:
        fill(flow, range(6))
    assert [(str(f.timestamp), type(f.error)) for f in caught.value.failures] == [("3:0", Conflict)]
    assert contents(flow.read()) == [*payloads(range(3)), b"other", *payloads([4, 5])]


def test_a_frame_written_twice_in_one_pack(flow):
    fill(flow, [0, 1, 0])
    with pytest.raises(WriteFailed, match="5:0"), flow.writer() as writer:
        writer.write("5:0", b"first")
        writer.write("5:0", b"second")
    assert contents(flow.read()) == [*payloads([0, 1]), b"first"]


def test_accepted_frames_are_kept_when_the_callers_code_raises(flow):
    with pytest.raises(KeyError), flow.writer(pack_delay=60) as writer:
        writer.write("0:0", b"a")
        raise KeyError
    assert flow.frame_count() == 1


def test_closing_the_client_finishes_its_writers(service, flow):
    with Client(service.url) as client:
        writer = client.flow(flow.id).writer(pack_delay=60)
        writer.write("0:0", b"a")
    assert flow.frame_count() == 1
    with pytest.raises(ValueError, match="closed"):
        writer.write("1:0", b"b")


def test_closing_the_client_reports_a_writer_that_was_dropped(service, flow):
    flow.put("0:0", b"other")
    with pytest.raises(WriteFailed, match="0:0"), Client(service.url) as client:
        writer = client.flow(flow.id).writer(pack_delay=0)
        writer.write("0:0", b"a")
        wait_until(lambda: not writer._committing)  # noqa: F821
        del writer


def test_closing_the_client_does_not_wait_for_an_abandoned_writer(relay, flow):
    relay.stall("/uploads")
    with Client(relay.url, timeout=600, retry_for=0) as client:
        writer = client.flow(flow.id).writer()
        writer.write("0:0", b"a")
        writer._abandon()
    assert writer.written == 0


def test_every_frame_is_accounted_for_when_the_flow_goes(flow):
    flow.destroy()
    with pytest.raises(WriteFailed) as caught:
        fill(flow, range(10), pack_delay=60)
    assert [type(failure.error) for failure in caught.value.failures] == 10 * [FlowNotFound]


def test_a_writer_works_again_after_reporting_an_outage(relay, flow):
    with Client(relay.url, retry_for=0.1).flow(flow.id).writer() as writer:
        outage = relay.answer("/uploads", 503, times=1000)
        writer.write("0:0", b"a")
        with pytest.raises(WriteFailed) as caught:
            writer.flush()
        assert isinstance(caught.value.failures[0].error, Unavailable)
        outage.times = 0
        writer.write("0:0", b"a")
    assert (writer.written, flow.frame_count()) == (1, 1)


def test_threads_share_a_writer(flow):
    def write(first):
        for n in range(first, 800, 4):
            writer.write(flow.timestamp_of(n), payload(n))

    with flow.writer(pack_size=5000) as writer:
        threads = [threading.Thread(target=write, args=(first,)) for first in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (writer.written, contents(flow.read())) == (800, payloads(range(800)))


def test_a_writer_holds_a_bounded_amount(flow, monkeypatch):
    monkeypatch.setattr("framewell.writing.writer._MAX_HELD", 100_000)
    with flow.writer(pack_delay=0) as writer:
        for n in range(40):
            writer.write(flow.timestamp_of(n), payload(n, 20_000))
            assert n + 1 - writer.written <= 5


def test_followers_see_a_writers_frames_in_the_order_written(flow):
    sizes = [2_000_000, 10, 500_000, 10] * 3
    with flow.follow() as frames:
        with flow.writer(pack_delay=0) as writer:
            for n, size in enumerate(sizes):
                writer.write(flow.timestamp_of(n), payload(n, size))
        assert [flow.number_of(next(frames).timestamp) for _ in sizes] == [*range(12)]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda writer: writer.write(5, b""), TypeError, "unit would be a guess"),
        (lambda writer: writer.write("1.5", b""), ValueError, "not a timestamp"),
        (lambda writer: writer.write("0:0", b"", duration="-1:0"), ValueError, "negative duration"),
        (lambda writer: writer.write("0:0", None), TypeError, "bytes-like"),
        (lambda writer: writer.write_object(b"ab", []), ValueError, "at least one row"),
        (lambda writer: writer.write_object(b"ab", [FrameRow("0:0", 1, 2)]), ValueError, "outside"),
    ],
)
def test_a_mistake_is_refused_and_the_writer_goes_on(flow, call, error, words):
    with flow.writer() as writer:
        with pytest.raises(error, match=words):
            call(writer)
        writer.write("1:0", b"a")
    assert contents(flow.read()) == [b"a"]
