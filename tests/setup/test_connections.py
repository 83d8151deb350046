"""Connections that stall, or that do not speak HTTP."""

import contextlib
import select
import ssl
import time

import httpx
import pytest

from tests.servers import Certificates, Service, wait_until
from tests.servers.service import SERVE

LARGE = bytes(24 << 20)


@pytest.fixture(scope="module")
def impatient():
    with Service(env={"FRAMEWELL_IDLE_TIMEOUT": 1}) as service:
        yield service
        assert "Traceback" not in service.log


def until_closed(client):
    received = bytearray()
    with contextlib.suppress(ConnectionError):
        while chunk := client.recv(1 << 20):
            received += chunk
    return bytes(received)


def test_connections_that_stall_are_dropped(impatient):
    flow = impatient.new_flow()
    with impatient.begin("PUT", f"{flow}/frames/0:0", len(LARGE)) as client:
        client.sendall(LARGE)
        assert client.recv(12) == b"HTTP/1.1 201"
    with (
        impatient.connect() as silent,
        impatient.connect() as half_head,
        impatient.begin("PUT", f"{flow}/frames/1:0", 100) as writer,
        impatient.begin("POST", "/flows", 100) as json_writer,
        impatient.begin("GET", f"{flow}/frames/0:0") as reader,
        impatient.begin("GET", f"{flow}/stream") as stream_reader,
        impatient.begin("GET", "/healthz") as finished,
    ):
        half_head.sendall(b"GET /healthz HTTP/1.1\r\nHo")
        writer.sendall(b"half")
        assert finished.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not impatient.clients(), "every connection to be dropped")
        assert until_closed(silent) == until_closed(half_head) == b""
        for sender in (writer, json_writer):
            assert until_closed(sender).startswith(b"HTTP/1.1 408")
        for receiver in (reader, stream_reader):
            assert 0 < len(until_closed(receiver)) < len(LARGE)
    assert httpx.get(f"{impatient.url}{flow}/frames/1:0", timeout=60).status_code == 404
    assert "is ready" in impatient.log.splitlines()[-1], "a client's stall is no error of the service"


def test_a_head_that_drips_for_ever_is_dropped(impatient):
    began = time.monotonic()
    with impatient.connect() as client, contextlib.suppress(ConnectionError):
        client.sendall(b"GET /healthz HTTP/1.1\r\nX-Drip: ")
        wait_until(lambda: client.send(b"x") and select.select([client], [], [], 0)[0], "the drop")
    # A refusal for any other reason would have come at once.
    assert time.monotonic() - began > float(impatient.env["FRAMEWELL_IDLE_TIMEOUT"]) / 2


def test_a_follower_with_nothing_to_read_is_kept(impatient):
    flow = impatient.new_flow()
    with impatient.begin("GET", f"{flow}/stream?follow=true") as follower:
        received = follower.recv(4096)
        time.sleep(2)  # The time itself is under test.
        assert httpx.put(f"{impatient.url}{flow}/frames/0:0", content=b"at last", timeout=60).is_success
        while b"at last" not in received:
            more = follower.recv(4096)
            assert more
            received += more


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", b"400"),
        (b"GET /healthz HTTP/1.1\r\nX-Long: " + b"x" * 70_000, b"431"),
        (b"GET /healthz HTTP/1.1\r\nX-Long: " + b"x" * 70_000 + b"\r\n\r\n", b"431"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"400"),
        (b"GET /\xff HTTP/1.1\r\n\r\n", b"400"),
        (b"PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", b"400"),
    ],
    ids=["TLS", "endless head", "long head", "CONNECT", "not ASCII", "two lengths"],
)
def test_what_is_no_request_gets_an_error_body(impatient, sent, status):
    with impatient.connect() as client:
        client.sendall(sent)
        reply = until_closed(client)
    assert reply.startswith(b"HTTP/1.1 " + status)
    assert b'"summary"' in reply


def test_https_carries_frames_and_drops_a_silent_client(start_service, tmp_path):
    tls = Certificates(tmp_path)
    service = start_service(
        args=["--tls-cert", tls.cert, "--tls-key", tls.key], env={"FRAMEWELL_IDLE_TIMEOUT": 3}
    )
    assert service.url.startswith("https://")
    with service.connect() as silent:
        with httpx.Client(
            base_url=service.url, verify=ssl.create_default_context(cafile=tls.ca), timeout=60
        ) as http:
            frame = f"/flows/{http.post('/flows', json={}).json()['id']}/frames/0:0"
            assert http.put(frame, content=LARGE[: 3 << 20]).status_code == 201
            assert http.get(frame).content == LARGE[: 3 << 20]
        assert until_closed(silent) == b""


def test_connections_past_the_limit_get_503_until_others_close(start_service):
    service = start_service(command=["/bin/sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", *SERVE])
    with contextlib.ExitStack() as held:
        # One that is still being attached counts twice for a moment, so the last may take another try.
        for _ in range(64):
            wait_until(
                lambda: held.enter_context(service.begin("GET", "/healthz")).recv(12) == b"HTTP/1.1 200"
            )
        reply = httpx.get(f"{service.url}/healthz", timeout=60)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    wait_until(lambda: httpx.get(f"{service.url}/healthz", timeout=60).is_success)


@pytest.mark.parametrize("secure", [False, True])
def test_a_follower_with_a_request_waiting_behind_it_is_freed_when_it_leaves(start_service, tmp_path, secure):
    tls = Certificates(tmp_path)
    trust = ssl.create_default_context(cafile=tls.ca)
    args = ["--tls-cert", tls.cert, "--tls-key", tls.key] if secure else []
    service = start_service(args=args, env={"FRAMEWELL_MAX_STREAMS": 1})
    with httpx.Client(base_url=service.url, verify=trust, timeout=60) as http:
        stream = f"/flows/{http.post('/flows', json={}).json()['id']}/stream"
        client = (
            trust.wrap_socket(service.connect(), server_hostname="127.0.0.1") if secure else service.connect()
        )
        with client:
            paths = (f"{stream}?follow=true", "/healthz")
            client.sendall(
                "".join(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" for path in paths).encode()
            )
            assert client.recv(12) == b"HTTP/1.1 200"
            assert http.get(stream).status_code == 503
        wait_until(lambda: http.get(stream).status_code == 200, "the stream's place to be free")
    assert "Traceback" not in service.log
