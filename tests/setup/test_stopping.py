"""However `serve` ends, it leaves nothing behind; and when it is asked to, it first finishes its work."""

import contextlib
import os
import signal

import httpx
import pytest

from tests.servers import wait_until
from tests.servers.service import is_alive

FRAME = b"frame" * 400_000


def left_behind(service, processes):
    return [*filter(is_alive, processes), *service.directory.glob("framewell-*")]


def refuses_connections(service):
    try:
        service.connect().close()
    except ConnectionError:
        return True


def half_written(service, path):
    client = service.begin("PUT", path, len(FRAME))
    client.sendall(FRAME[:-5])
    wait_until(lambda: list(service.directory.glob("store/*/*.tmp")), "the upload to begin")
    return client


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["Ctrl-C", "closed terminal"])
def test_a_signal_from_the_terminal_ends_every_process_quietly(start_service, number):
    # Under nohup, the service would inherit this process's deafness to SIGHUP.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    service = start_service(workers=2)
    signal.signal(signal.SIGHUP, before)
    children = service.children()
    assert len(children) >= 3, "two workers and Redis"
    with service.connect():
        service.process.signal(number)
        assert service.process.popen.wait(60) == 0
    assert left_behind(service, children) == []
    assert "is ready" in service.log.splitlines()[-1]


def test_the_others_follow_when_only_the_first_process_is_killed(start_service):
    service = start_service(workers=2)
    children = service.children()
    assert len(children) >= 2
    os.kill(service.pid, signal.SIGKILL)
    wait_until(lambda: not left_behind(service, children), "everything to go")


def test_sigterm_finishes_writes_and_reads_in_flight(start_service):
    service = start_service(workers=2)
    flow = service.new_flow()
    large = FRAME * 20
    with service.begin("PUT", f"{flow}/frames/0:0", len(large)) as client:
        client.sendall(large)
        assert client.recv(12) == b"HTTP/1.1 201"
    children = service.children()
    with (
        httpx.stream("GET", f"{service.url}{flow}/frames/0:0", timeout=60) as reading,
        httpx.stream("GET", f"{service.url}{flow}/stream?follow=true", timeout=60) as following,
        half_written(service, f"{flow}/frames/1:0") as writing,
    ):
        service.process.signal(signal.SIGTERM)
        wait_until(lambda: refuses_connections(service), "the port to close")
        writing.sendall(FRAME[-5:])
        assert writing.recv(12) == b"HTTP/1.1 201"
        assert reading.read() == large
        assert b"Unavailable" in following.read(), "a follower is told to resume elsewhere"
    assert service.process.popen.wait(60) == 0
    assert left_behind(service, children) == []
    assert httpx.get(f"{service.restart().url}{flow}/frames/1:0", timeout=60).content == FRAME


def test_a_client_cannot_hold_up_the_drain_past_its_limit(start_service):
    service = start_service(env={"FRAMEWELL_DRAIN_TIMEOUT": 0.3, "FRAMEWELL_IDLE_TIMEOUT": 600})
    with half_written(service, f"{service.new_flow()}/frames/0:0") as client:
        assert service.stop() == 0
        with contextlib.suppress(ConnectionError):
            assert client.recv(12) == b""
    assert not list(service.directory.glob("store/*/*.tmp"))
    assert "Traceback" not in service.log


def test_a_worker_or_the_private_redis_that_dies_is_replaced(start_service):
    service = start_service()
    frame = f"{service.url}{service.new_flow()}/frames/0:0"
    assert httpx.put(frame, content=b"frame", timeout=60).status_code == 201
    for child in service.children():
        child.kill()
        wait_until(lambda child=child: not is_alive(child), "it to die")
        wait_until(lambda: httpx.get(frame, timeout=60).content == b"frame", ignoring=httpx.TransportError)
    assert len(service.children()) == 2
