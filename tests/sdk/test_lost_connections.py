"""The way to the service fails, and the caller gets the right bytes or an error."""

import contextlib
import itertools

import pytest

from framewell import (
    Client,
    Damaged,
    FlowNotFound,
    FrameRow,
    FramewellError,
    StoreFull,
    Timestamp,
    Unavailable,
    WriteFailed,
)
from tests.sdk.frames import contents, fill, payload, payloads
from tests.servers import free_port
from tests.servers.relay import Relay

MIB = 1 << 20


def test_a_flow_is_created_once_though_the_reply_is_lost(relay, client):
    fault = relay.cut("POST /flows")
    flow = Client(relay.url).create_flow(label=relay.url)
    assert (fault.times, client.flows(label=relay.url)[0].id) == (0, flow.id)
    assert len(client.flows(label=relay.url)) == 1


@pytest.mark.parametrize("lose", ["cut", "cut_request"])
def test_a_put_is_stored_once_whichever_half_is_lost(relay, flow, lose):
    fault = getattr(relay, lose)("PUT /flows", times=3)
    Client(relay.url).flow(flow.id).put("0:0", payload(0, MIB))
    assert (fault.times, contents(flow.read())) == (0, [payload(0, MIB)])


@pytest.mark.parametrize("step", ["/uploads", "PUT /media", "/segments"])
@pytest.mark.parametrize("lose", ["cut", "cut_request"])
def test_a_writer_stores_each_frame_once_whichever_step_is_lost(relay, flow, step, lose):
    fault = getattr(relay, lose)(step, times=3)
    fill(Client(relay.url).flow(flow.id), range(50), pack_size=2000)
    assert (fault.times, contents(flow.read())) == (0, payloads(range(50)))


def test_overload_is_waited_out(relay, flow):
    fault = relay.answer("/frames/", 503, times=3)
    Client(relay.url).flow(flow.id).put("0:0", b"a")
    assert (fault.times, flow.get("0:0").data) == (0, b"a")


def test_a_full_store_is_reported_at_once(relay, flow):
    body = '{"type": "StoreFull", "summary": "The disk is full.", "time": ""}'
    relay.answer("PUT /", 507, body, times=2)
    relayed = Client(relay.url).flow(flow.id)
    with pytest.raises(StoreFull, match="disk is full"):
        relayed.put("0:0", b"a")
    with pytest.raises(WriteFailed, match="disk is full") as caught:
        fill(relayed, [0], pack_delay=60)
    assert isinstance(caught.value.failures[0].error, StoreFull)
    assert flow.frame_count() == 0


@pytest.mark.parametrize("transfer", ["direct", "proxy"])
@pytest.mark.parametrize(("count", "size"), [(400, 5000), (2, 3 * MIB)])
def test_reads_carry_on_after_a_cut(relay, flow, transfer, count, size):
    fill(flow, range(count), size)
    relayed = Client(relay.url, transfer=transfer).flow(flow.id)
    fault = relay.cut("GET /", after=700_000, times=2)
    assert contents(relayed.read()) == payloads(range(count), size)
    assert fault.times < 2
    fault.times = 2
    assert relayed.get("0:0").data == payload(0, size)


def test_a_read_in_decode_order_carries_on_after_a_cut(relay, client):
    flow = client.create_flow(rate=1, container="video/mp4")
    order = [0, 2, 1]
    with flow.writer() as writer:
        for group in range(0, 30, 3):
            rows = [FrameRow(f"{group + n}:0", 9000 * i, 9000, keyframe=not n) for i, n in enumerate(order)]
            writer.write_object(payloads([group + n for n in order], 9000), rows)
    fault = relay.cut("/stream", after=150_000)
    frames = Client(relay.url).flow(flow.id).read("[1:0_", decodable=True)
    assert contents(frames) == payloads([group + n for group in range(0, 30, 3) for n in order], 9000)
    assert fault.times == 0


@pytest.mark.parametrize("transfer", ["direct", "proxy"])
def test_a_read_that_cannot_finish_raises_and_goes_on_raising(relay, flow, transfer):
    fill(flow, range(3), MIB)
    frames = Client(relay.url, transfer=transfer, retry_for=0.2).flow(flow.id).read()
    relay.cut("/media" if transfer == "direct" else "GET /", after=2000, times=10_000)
    for _ in range(2):
        with pytest.raises(Unavailable):
            list(frames)


@pytest.mark.parametrize("transfer", ["direct", "proxy"])
@pytest.mark.parametrize("read", [lambda flow: flow.get("0:0"), lambda flow: next(flow.read())])
def test_bytes_altered_on_the_way_are_never_returned(relay, flow, transfer, read):
    fill(flow, [0], 50_000)
    relay.corrupt("GET /", after=20_000, times=1000)
    with pytest.raises(Damaged, match="0:0"):
        read(Client(relay.url, transfer=transfer).flow(flow.id))


def test_a_silent_service_times_out(relay, flow):
    relay.stall("GET /", times=1000)
    with pytest.raises(Unavailable, match="did not answer in time"):
        Client(relay.url, timeout=0.2, retry_for=0).flow(flow.id)


def test_a_closed_port_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"Cannot connect to {url}"):
        Client(url, retry_for=0.1).flows()


def test_another_kind_of_server_is_told_apart(relay):
    relay.answer("GET /", 200, "<html>")
    with pytest.raises(FramewellError, match="did not answer as Framewell does"):
        Client(relay.url).flows()


def test_an_idle_connection_that_was_closed_costs_no_retry(relay, flow):
    relayed = Client(relay.url, retry_for=0).flow(flow.id)
    relay.drop_connections()
    assert relayed.frame_count() == 0


def test_abandoned_reads_never_answer_another_request(flow):
    fill(flow, range(40), 8000)
    for n in range(100):
        with flow.read() as frames:
            next(frames)
        assert flow.get(flow.timestamp_of(n % 40)).data == payload(n % 40, 8000)


def test_a_follower_sees_each_frame_once_across_cuts(relay, flow):
    fill(flow, range(100, 200), 3000)
    relay.cut("follow=true", after=100_000)
    with Client(relay.url).flow(flow.id).follow("_") as frames:
        assert contents(itertools.islice(frames, 100)) == payloads(range(100, 200), 3000)
        for late in 5, 3, 4:
            relay.drop_connections()
            fill(flow, [late])
            assert next(frames).data == payload(late)
        flow.destroy()
        with pytest.raises(FlowNotFound):
            next(frames)


def test_a_writer_and_a_follower_ride_out_a_restart(start_service):
    service = start_service()
    flow = Client(service.url, retry_for=120).create_flow()
    with flow.follow() as frames:
        with flow.writer(pack_delay=0) as writer:
            for n in range(20):
                writer.write(Timestamp.from_ns(n), payload(n))
            service.restart()
        assert contents(itertools.islice(frames, 20)) == contents(flow.read()) == payloads(range(20))


def test_a_wrong_token_is_not_retried(start_service):
    token = "a-long-enough-admin-token-for-the-test"
    service = start_service(env={"FRAMEWELL_ADMIN_TOKEN": token})
    with contextlib.closing(Relay(service.url)) as relay:
        with pytest.raises(FramewellError) as caught:
            Client(relay.url, token="wrong").flows()
        assert (type(caught.value).__name__, caught.value.status, len(relay.requests)) == (
            "Unauthorized",
            401,
            1,
        )
    flow = fill(Client(service.url, token=token, transfer="direct").create_flow(rate=25), [0])
    assert contents(flow.read()) == [payload(0)]


@pytest.mark.parametrize("lose", ["cut", "cut_request"])
def test_parts_are_joined_by_the_commit_though_it_is_lost(s3_service, lose):
    with contextlib.closing(Relay(s3_service.url)) as relay:
        flow = Client(relay.url).create_flow(rate=25)
        fault = getattr(relay, lose)("/segments", times=2)
        flow.put("0:0", payload(0, 11 * MIB))
        assert (fault.times, relay.count("/uploads")) == (0, 1)
        assert contents(flow.read()) == [payload(0, 11 * MIB)]
