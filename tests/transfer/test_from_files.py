"""Ranges that go from a folder's file to the socket."""

import http.client
import os
import random
from pathlib import Path

import httpx
import pytest

from framewell_service.settings import MIB
from tests.servers import wait_until

DATA = random.Random(8).randbytes(21 * MIB + 3)


@pytest.fixture
def service(start_service):
    service = start_service(env={"FRAMEWELL_IDLE_TIMEOUT": 3})
    service.frame = f"{service.new_flow()}/frames/0:0"
    assert httpx.put(service.url + service.frame, content=DATA, timeout=60).status_code == 201
    [service.file] = Path(service.store.url).glob("*/*.object.*")
    service.file.read_bytes()  # Only what is in the page cache is sent from the file.
    yield service
    assert "Traceback" not in service.log


def ask(service, *ranges):
    client = service.connect()
    for extent in ranges:
        client.sendall(
            f"GET {service.frame} HTTP/1.1\r\nHost: 127.0.0.1\r\nRange: bytes={extent}\r\n\r\n".encode()
        )
    return client


def body(reply, size):
    assert reply.readline().split()[1] == b"206"
    assert http.client.parse_headers(reply)["Content-Length"] == str(size)
    # In sips, so that the socket fills again and again.
    return b"".join(reply.read(min(9000, size - at)) for at in range(0, size, 9000))


def holds_the_file(service):
    return any(file.path == str(service.file) for file in service.workers()[0].open_files())


def test_ranges_asked_back_to_back_keep_their_own_bytes(service):
    with ask(service, "1-", "5-9", f"{MIB}-{6 * MIB}") as client, client.makefile("rb") as reply:
        for expected in (DATA[1:], DATA[5:10], DATA[MIB : 6 * MIB + 1]):
            assert body(reply, len(expected)) == expected
    wait_until(lambda: not holds_the_file(service), "the file to be closed")


def test_a_file_that_is_not_in_the_page_cache_is_sent_too(service):
    if hasattr(os, "posix_fadvise"):
        with service.file.open("rb") as file:
            os.posix_fadvise(file.fileno(), 3 * MIB, 9 * MIB, os.POSIX_FADV_DONTNEED)
    with ask(service, "1-") as client, client.makefile("rb") as reply:
        assert body(reply, len(DATA) - 1) == DATA[1:]


@pytest.mark.parametrize("leaves", [True, False])
def test_a_reader_that_leaves_or_stalls_keeps_nothing_open(service, leaves):
    with ask(service, "1-") as client:
        assert client.recv(12) == b"HTTP/1.1 206"
        if leaves:
            client.close()
        wait_until(lambda: not service.clients() and not holds_the_file(service), "all to be closed")


def test_a_file_cut_short_never_passes_for_whole(service):
    os.truncate(service.file, 10 * MIB)
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.get(service.url + service.frame, headers={"Range": "bytes=1-"}, timeout=60)


def test_a_range_that_is_the_whole_frame_is_still_checked(service):
    with service.file.open("r+b") as file:
        file.seek(MIB)
        file.write(b"damage")
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.get(service.url + service.frame, headers={"Range": "bytes=0-"}, timeout=60)
