"""Past a limit, the refusal is quick and names the setting. Clients that stall or vanish leave nothing."""

import contextlib
import http.client
import json
import signal

import pytest

from tests.api import wire
from tests.api.remote import TICK, RemoteFlow, numbered, ok, refused
from tests.api.wire import Frame
from tests.servers import Service, wait_until

MIB = 1 << 20
LIMITS = {
    "FRAMEWELL_MAX_FRAME_SIZE": 32 * MIB,
    "FRAMEWELL_MAX_JSON_SIZE": 100_000,
    "FRAMEWELL_MAX_JSON_DEPTH": 8,
    "FRAMEWELL_MAX_BATCH": 5,
    "FRAMEWELL_MAX_PAGE": 4,
    "FRAMEWELL_MAX_STREAMS": 3,
    "FRAMEWELL_IDLE_TIMEOUT": 2,
}


@pytest.fixture(scope="module")
def strict(redis_server):
    with Service(redis=redis_server, env=LIMITS) as service:
        yield service


@pytest.fixture
def flow(strict):
    return RemoteFlow.create(strict, rate="25")


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)


@pytest.mark.parametrize(
    ("method", "path", "naming"),
    [("PUT", "/frames/0:0", "FRAMEWELL_MAX_FRAME_SIZE"), ("POST", "/frames/lookup", "100000 bytes")],
)
def test_oversize_body_is_refused_before_it_is_sent(flow, method, path, naming):
    with flow.begin(method, path, [f"Content-Length: {32 * MIB + 1}"]) as connection:
        status, error = answer(connection)
    assert (status, error["type"]) == (413, "TooLarge")
    assert naming in error["summary"]


def test_size_limits_hold_with_no_content_length_and_for_uploads(flow):
    refused(flow.put(0, iter([bytes(32 * MIB), b"x"])), 413, naming="FRAMEWELL_MAX_FRAME_SIZE")
    refused(flow.post("/uploads", {"size": 32 * MIB + 1}), 413, naming="FRAMEWELL_MAX_FRAME_SIZE")
    refused(flow.request("POST", "/frames/lookup", content=iter([b" " * 100_001])), 413)
    ok(flow.put(0, bytes(32 * MIB)), 201)


def test_json_depth_counts_brackets_outside_strings(flow):
    refused(flow.post("/uploads", {"size": [[[[[[[[1]]]]]]]]}), 400, naming="FRAMEWELL_MAX_JSON_DEPTH")
    RemoteFlow.create(flow.service, label='\\"[' * 50)
    # The escape is cut in two by the end of a block, and the next blocks have no mark.
    body = b'{"a":"'.ljust(4095, b"x") + b"\\n" + b"x" * 8191 + b'","size":[[[[[[[[1]]]]]]]]}'
    refused(flow.request("POST", "/uploads", content=body), 400, naming="FRAMEWELL_MAX_JSON_DEPTH")


def test_batch_length(flow):
    ok(flow.post("/frames/lookup", {"timestamps": ["0:0"] * 5}))
    segment = flow.segment_of(numbered([0]))
    for path, body in [
        ("/frames/lookup", {"timestamps": ["0:0"] * 6}),
        ("/frames/lookup", {"indexes": [0] * 6}),
        ("/segments", [segment] * 6),
        ("/segments", flow.segment_of(numbered(range(6)))),
    ]:
        refused(flow.post(path, body), 413, naming="FRAMEWELL_MAX_BATCH")
    assert flow.listing() == []


def test_page_size_is_lowered_to_the_limit(flow):
    response = ok(flow.write(numbered(range(6))).request("GET", f"/frames?limit={10**30}"))
    assert (len(response.json()), response.headers["x-paging-limit"]) == (4, "4")
    assert "next" in response.links


def test_streams_past_the_limit_get_503_until_one_closes(flow):
    flow.write(numbered([0]))
    with flow.follow(), flow.follow(), flow.follow():
        for response in (flow.request("GET", "/stream"), flow.put(TICK, b"x")):
            refused(response, 503, "Unavailable", "FRAMEWELL_MAX_STREAMS")
        assert flow.get(0).content == b"frame 0"
    wait_for_no_streams(flow)


def wait_for_no_streams(flow):
    def all_are_free():
        """Writes that wait for their bodies, since they give their places back as they are answered."""
        with contextlib.ExitStack() as stack:
            headers = ["Content-Length: 1", "Expect: 100-continue", "Content-Digest: crc32c=:AAAAAA==:"]
            writers = [stack.enter_context(flow.begin("PUT", "/frames/9:0", headers)) for _ in range(3)]
            admitted = [writer for writer in writers if b"100 Continue" in writer.recv(1000)]
            for writer in admitted:
                writer.sendall(b"x")
                assert answer(writer)[0] in (400, 408)
            return len(admitted) == 3

    wait_until(all_are_free, "every stream to be given back")


def test_stalled_clients_are_dropped(flow):
    ok(flow.put(0, bytes(32 * MIB)), 201)
    with (
        flow.begin("GET", "/frames/0:0") as reader,
        flow.begin("PUT", "/frames/1:0", ["Content-Length: 9"], b"half") as writer,
    ):
        status, error = answer(writer)
        assert (status, error["type"]) == (408, "TooSlow")
        assert "FRAMEWELL_IDLE_TIMEOUT" in error["summary"]
        wait_for_no_streams(flow)
        received = 0
        with contextlib.suppress(ConnectionResetError):
            while chunk := reader.recv(MIB):
                received += len(chunk)
        assert received < 32 * MIB
    assert len(flow.listing()) == 1


def test_sigterm_finishes_a_write_and_sends_followers_elsewhere(start_service, redis_server):
    service = start_service(redis=redis_server)
    flow = RemoteFlow.create(service)
    headers = ["Content-Length: 4", "Expect: 100-continue"]
    with flow.follow() as following, flow.begin("PUT", "/frames/0:0", headers) as writer:
        assert b"100 Continue" in writer.recv(100)
        service.process.popen.send_signal(signal.SIGTERM)
        kind, error = list(following.records)[-1]
        assert (kind, error["status"]) == (wire.ERROR, 503)
        writer.sendall(b"last")
        assert answer(writer)[0] == 201
    assert service.process.popen.wait(60) == 0
    with flow.via(service.start()).follow(cursor=following.cursor) as resumed:
        assert resumed.take(1) == [Frame(0, b"last", 0)]
