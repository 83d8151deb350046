"""One reply passed on from MinIO, and the ranges that take over."""

import random
from contextlib import aclosing

import pytest
from aiohttp import web

from framewell_service.settings import MIB, Settings
from framewell_service.store import Changed, Missing, open_store
from framewell_service.store.s3 import wire
from framewell_service.store.s3.stream import SocketStream
from framewell_service.transfer import Transfer, relay, stall
from tests.servers import eventually
from tests.store.meddler import Meddler, hang, lose_reply, refuse
from tests.transfer.conftest import Watched, whole

KEY = "ab/object.1"
DATA = random.Random(5).randbytes(15 * MIB + 1)


@pytest.fixture
async def meddler(minio):
    async with Meddler(minio.url) as proxy:
        yield proxy


@pytest.fixture
async def store(minio, meddler, monkeypatch):
    # On a busy machine MinIO would otherwise seem far, or slow.
    monkeypatch.setattr(wire, "_NEAR_SECONDS", 60)
    monkeypatch.setattr(relay, "_MAX_WAIT_SECONDS", 60)
    location = minio.new_store()
    for name, value in (location.env | {"AWS_ENDPOINT_URL": meddler.url}).items():
        monkeypatch.setenv(name, value)
    store = Watched(await open_store(Settings(store=location.url, hedge=False)))
    await store.put(KEY, DATA)
    yield store
    await store.close()


async def cut_halfway(request, forward):
    reply = await forward()
    cut = web.StreamResponse(status=reply.status, headers=reply.headers)
    await cut.prepare(request)
    await cut.write(reply.body[: len(reply.body) // 2])
    request.transport.close()
    return cut


async def ignore_range(request, forward):
    return web.Response(body=DATA)


async def test_a_long_read_is_one_request(transfer, store, meddler):
    meddler.requests.clear()
    assert await whole(transfer.read(KEY, 7, len(DATA) - 9)) == DATA[7:-2]
    assert (len(meddler.requests), store.reads) == (1, [])


async def test_a_far_store_is_read_in_ranges(transfer, store, monkeypatch):
    monkeypatch.setattr(wire, "_NEAR_SECONDS", 0)
    assert await whole(transfer.read(KEY, 0, len(DATA))) == DATA
    assert len(store.reads) == 4


async def test_a_process_short_of_memory_reads_in_ranges(transfer, store):
    assert transfer.budget.try_take(64 * MIB)
    assert await whole(transfer.read(KEY, 0, len(DATA))) == DATA
    transfer.budget.give(64 * MIB)
    assert store.reads[0][0] == 0


async def test_ranges_go_on_from_where_the_reply_was_cut(transfer, store, meddler):
    meddler.on("GET", cut_halfway)
    assert await whole(transfer.read(KEY, 1, len(DATA) - 1)) == DATA[1:]
    assert store.reads[0][0] == 1 + (len(DATA) - 1) // 2


@pytest.mark.parametrize("fault", [hang, lose_reply, refuse(503, "SlowDown"), ignore_range])
async def test_a_reply_that_is_no_use_is_passed_over(transfer, store, meddler, monkeypatch, fault):
    monkeypatch.setattr(relay, "_MAX_WAIT_SECONDS", 0.5)
    meddler.on("GET", fault)
    assert await whole(transfer.read(KEY, 1, len(DATA) - 1)) == DATA[1:]
    assert store.reads[0][0] == 1


@pytest.mark.parametrize(
    ("key", "length", "etag", "error"),
    [
        (KEY, len(DATA), "another", Changed),
        (KEY, len(DATA) + 1, "", Changed),
        ("ab/absent", len(DATA), "", Missing),
    ],
)
async def test_another_object_is_never_passed_on(transfer, key, length, etag, error):
    with pytest.raises(error):
        await whole(transfer.read(key, 0, length, etag))


async def test_a_stalled_reader_gives_up_its_connection_and_can_go_on(transfer, store, monkeypatch):
    monkeypatch.setattr(stall, "STALL_SECONDS", 0.05)
    closed, close = [], SocketStream.close
    monkeypatch.setattr(SocketStream, "close", lambda stream: closed.append(close(stream)))
    async with aclosing(transfer.read(KEY, 0, len(DATA))) as chunks:
        first = bytes(await anext(chunks))
        await eventually(lambda: closed, "the connection to be closed")
        assert first + await whole(chunks) == DATA
    assert store.reads[0][0] == len(first)


async def test_a_bulk_copy_nearby_takes_one_read_and_few_parts(store, meddler, monkeypatch):
    monkeypatch.setattr(relay, "_MAX_WAIT_SECONDS", 0)
    monkeypatch.setattr(relay, "_MAX_BULK_WAIT_SECONDS", 60)
    transfer = Transfer(store, Settings(max_bytes_in_flight="64MiB", cache_size=0), bulk=True)
    meddler.requests.clear()
    await transfer.upload("ab/object.2", transfer.read(KEY, 0, len(DATA)), len(DATA), "video/mp4")
    assert sorted(request.method for request in meddler.requests) == ["GET", "POST", "POST", "PUT", "PUT"]
    assert await store.get("ab/object.2") == DATA
