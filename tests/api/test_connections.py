"""What HTTP allows on one connection, around bodies that the service takes straight from the socket."""

import random
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest

from tests.api.remote import ok
from tests.api.wire import SECOND

LARGE = random.Random(1).randbytes(3_000_001)


class _Unclosed:
    """Lets several replies be read from one buffered file."""

    def __init__(self, file):
        self.readline, self.read, self.flush = file.readline, file.read, file.flush

    def makefile(self, _):
        return self

    def close(self):
        pass


def statuses(connection, count):
    source, found = _Unclosed(connection.makefile("rb")), []
    for _ in range(count):
        reply = HTTPResponse(source)
        reply.begin()
        reply.read()
        found.append(reply.status)
    return found


def put(flow, time, data):
    target = urlsplit(flow.url)
    head = f"PUT {target.path}/frames/{time} HTTP/1.1\r\nHost: {target.netloc}\r\nContent-Length: {len(data)}"
    return f"{head}\r\n\r\n".encode() + data


def test_requests_sent_back_to_back_keep_their_own_bytes(flow):
    rest = put(flow, "1:0", b"small") + put(flow, "never", LARGE) + put(flow, "2:0", LARGE[::-1])
    with flow.begin("PUT", "/frames/0:0", [f"Content-Length: {len(LARGE)}"], LARGE + rest) as connection:
        assert statuses(connection, 4) == [201, 201, 400, 201]
    assert [ok(flow.get(n * SECOND)).content for n in range(3)] == [LARGE, b"small", LARGE[::-1]]


def test_a_connection_outlives_a_large_body_that_was_refused_unread(flow):
    with flow.begin("PUT", "/frames/never", [f"Content-Length: {len(LARGE)}"]) as connection:
        assert statuses(connection, 1) == [400]
        connection.sendall(LARGE + put(flow, "0:0", LARGE))
        assert statuses(connection, 1) == [201]


def test_a_client_that_expects_100_continue_gets_it(flow):
    headers = [f"Content-Length: {len(LARGE)}", "Expect: 100-continue"]
    with flow.begin("PUT", "/frames/0:0", headers) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(LARGE)
        assert statuses(connection, 1) == [201]


@pytest.mark.parametrize("data", [b"small", LARGE], ids=len)
def test_an_offer_of_http2_is_declined_and_the_body_kept(flow, data):
    offer = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"]
    with flow.begin("PUT", "/frames/0:0", [*offer, f"Content-Length: {len(data)}"], data) as connection:
        assert statuses(connection, 1) == [201]
    assert ok(flow.get(0)).content == data


def test_an_offer_of_http2_with_a_chunked_body_keeps_the_body_and_the_next_request(flow):
    headers = ["Connection: Upgrade", "Upgrade: h2c", "Transfer-Encoding: chunked"]
    body = b"3\r\nabc\r\n2\r\nde\r\n0\r\nTrailer: x\r\n\r\n"
    with flow.begin("PUT", "/frames/0:0", headers, body + put(flow, "1:0", b"next")) as connection:
        assert statuses(connection, 2) == [201, 201]
    assert [ok(flow.get(n * SECOND)).content for n in range(2)] == [b"abcde", b"next"]


def test_many_requests_sent_at_once_are_each_answered(flow):
    rest = b"".join(put(flow, f"{n}:0", b"%d" % n * 9000) for n in range(1, 40))
    with flow.begin("GET", "/summary", body=rest) as connection:
        assert statuses(connection, 40) == [200] + [201] * 39
    assert ok(flow.get(39 * SECOND)).content == b"39" * 9000


def test_a_trailer_is_never_taken_for_a_header(flow):
    target = urlsplit(flow.url)
    queued = (
        f"PUT {target.path}/frames/0:0 HTTP/1.1\r\nHost: {target.netloc}\r\n"
        "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nUrl-Digest: crc32c=:AAAAAA==:\r\n\r\n"
    )
    with flow.begin("GET", "/summary", body=queued.encode()) as connection:
        assert statuses(connection, 2) == [200, 201]
