"""Frames of every size, and clients that leave halfway, on each store."""

import random
import re
import resource
import socket
import time
from urllib.request import Request, urlopen

import httpx
import psutil
import pytest

from framewell.model.crc import crc32c, digest_header
from framewell_service.settings import MIB
from tests.servers import Service, skip, wait_until
from tests.store import raw

BLOCK = random.Random(6).randbytes(1_000_003)


@pytest.fixture(scope="module", params=["folder", "s3", "rados"])
def running(request, new_store):
    with Service(new_store(request.param)) as service:
        yield service
        assert "Traceback" not in service.log


def test_frames_of_nothing_of_nuls_and_of_200_mb_round_trip(running):
    frames = f"{running.url}{running.new_flow()}/frames"
    for second, data in enumerate([b"", b"\0a\0\0", BLOCK * 200]):
        # httpx takes many seconds over such a body.
        with urlopen(Request(f"{frames}/{second}:0", data, method="PUT"), timeout=120) as reply:
            assert reply.status == 201
        at = 0
        with urlopen(f"{frames}/{second}:0", timeout=120) as reply:
            while chunk := reply.read(MIB):
                assert data.startswith(chunk, at), f"other bytes at {at}"
                at += len(chunk)
        assert at == len(data)


def test_a_sender_that_leaves_halfway_leaves_no_frame_upload_or_connection(running):
    path, data = f"{running.new_flow()}/frames/0:0", BLOCK * 20
    with running.begin("PUT", path, len(data)) as client:
        client.sendall(data[: 12 * MIB])
        wait_until(lambda: raw.leftovers(running.store), "the upload to begin")
    wait_until(lambda: not raw.leftovers(running.store), "the upload to be aborted")
    wait_until(lambda: not running.clients(), "the connection to be closed")
    assert httpx.get(running.url + path, timeout=60).status_code == 404
    assert httpx.put(running.url + path, content=data, timeout=60).status_code == 201


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_sender_that_stops_and_starts_is_checked_and_keeps_its_connection(running, is_damaged):
    """On a folder, its bytes pass to and fro between the event loop and a thread."""
    path, data = f"{running.new_flow()}/frames/0:0", BLOCK * 30
    address = httpx.URL(running.url)
    put = f"PUT {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(data)}\r\n"
    put += f"Content-Digest: {digest_header(crc32c(data))}\r\n\r\n"
    get = f"GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
    sent = data[: 20 * MIB] + bytes([data[20 * MIB] ^ is_damaged]) + data[20 * MIB + 1 :]
    with socket.create_connection((address.host, address.port), timeout=60) as client:
        for piece in (put.encode() + sent[:3_000_001], sent[3_000_001:15_000_002]):
            client.sendall(piece)
            time.sleep(0.15)  # Longer than a thread waits.
        client.sendall(sent[15_000_002:] + get.encode())
        with client.makefile("rb") as replies:
            answer = replies.read()
    statuses = re.findall(rb"HTTP/1.1 (\d+) ", answer[:5000])
    assert statuses == ([b"400", b"404"] if is_damaged else [b"201", b"200"])
    assert answer.endswith(data) != is_damaged


def test_a_thousand_readers_that_leave_harm_nobody(running):
    frames = f"{running.new_flow()}/frames"
    stored = [bytes([n]) + BLOCK[: 300_000 + n] for n in range(4)]
    with httpx.Client(base_url=running.url, timeout=60) as steady:
        for n, data in enumerate(stored):
            assert steady.put(f"{frames}/{n}:0", content=data).status_code == 201
        for turn in range(1000):
            with running.begin("GET", f"{frames}/{turn % 4}:0") as client:
                if turn % 3 == 0:
                    assert client.recv(12) == b"HTTP/1.1 200"
            if turn % 25 == 0:
                assert steady.get(f"{frames}/{(turn + 1) % 4}:0").content == stored[(turn + 1) % 4]
    wait_until(lambda: not running.clients(), "the connections to be closed")


def refuses_for_want_of_room(service):
    flow = service.url + service.new_flow()
    assert httpx.put(f"{flow}/frames/0:0", content=b"before", timeout=60).status_code == 201
    before = raw.names(service.store)
    for data in (BLOCK * 3, BLOCK * 20):
        reply = httpx.put(f"{flow}/frames/1:0", content=data, timeout=60)
        assert (reply.status_code, reply.json()["type"]) == (507, "StoreFull")
        assert "Free some space" in reply.json()["summary"]
    assert raw.names(service.store) == before
    assert [frame["timestamp"] for frame in httpx.get(f"{flow}/frames", timeout=60).json()] == ["0:0"]


def test_a_disk_with_no_room_gives_507_and_keeps_nothing_half_written(start_service):
    if not psutil.LINUX:
        skip("Only Linux can limit the size of another process's files")
    service = start_service()
    service.workers()[0].rlimit(resource.RLIMIT_FSIZE, (2 * MIB, 2 * MIB))
    refuses_for_want_of_room(service)


def test_a_bucket_over_its_quota_gives_507_and_keeps_nothing_half_written(start_service, ceph, radosgw):
    location = radosgw.new_store()
    quota = ("--quota-scope=bucket", f"--bucket={location.url.split('/')[2]}", f"--max-size={2 * MIB}")
    ceph.run("radosgw-admin", "quota", "set", *quota)
    ceph.run("radosgw-admin", "quota", "enable", *quota)
    refuses_for_want_of_room(start_service(location))
