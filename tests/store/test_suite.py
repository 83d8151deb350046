"""The one suite that admits a back end."""

import asyncio
import random
import time

import pytest

from framewell_service.errors import Unavailable
from framewell_service.settings import MIB
from framewell_service.store import Body, Changed, Exists, Missing
from tests.store import raw

KEY = "ab/object.1"
LARGE = random.Random(1).randbytes(11 * MIB + 3)
OCTETS = "application/octet-stream"


@pytest.fixture(params=["folder", "s3", "localstack", "radosgw", "rados"])
def location(request, new_store):
    return new_store(request.param)


@pytest.fixture
async def store(location, opened):
    return await opened(location)


async def send_parts(store, data, exclusive=False):
    upload = await store.begin(KEY, len(data), OCTETS, exclusive=exclusive)
    parts = list(enumerate(range(0, len(data), 5 * MIB), 1))
    await asyncio.gather(
        *(upload.put_part(n, at, Body(data[at : at + 5 * MIB])) for n, at in reversed(parts))
    )
    return upload


async def test_what_is_put_is_what_the_vendor_sees_and_what_is_read(store, location):
    assert raw.names(location) == set(), "opening leaves nothing behind"
    for n, data in enumerate([b"", b"\0", b"a\0\0b\r\n\xff", LARGE[: 64 << 10], LARGE[: 5 * MIB + 1]]):
        key = f"0{n}/object"
        written = await store.put(key, memoryview(data))
        found = await store.stat(key)
        assert (found.key, found.size, found.etag) == (key, len(data), written.etag)
        assert abs(found.modified - time.time()) < 300
        assert raw.read(location, key) == data
        assert await store.get(key, etag=written.etag) == data


async def test_a_range_is_exact_or_refused(store, location):
    raw.write(location, KEY, b"0123456789")
    for offset, length, expected in [(0, 1, b"0"), (3, 4, b"3456"), (9, 1, b"9"), (7, None, b"789")]:
        assert await store.get(KEY, offset, length) == expected
    for offset, length in [(0, 0), (10, 0), (10, None)]:
        assert await store.get(KEY, offset, length) == b""
    for offset, length in [(0, 11), (9, 2), (10, 1), (11, 0), (11, None)]:
        with pytest.raises(Changed):
            await store.get(KEY, offset, length)


async def test_a_deleted_key_is_absent_and_free_again(store):
    await store.create(KEY, b"first")
    await store.delete(KEY)
    await store.delete(KEY)
    await store.settle(KEY)
    assert await store.stat(KEY) is None
    for length in (None, 0, 1):
        with pytest.raises(Missing):
            await store.get(KEY, 0, length)
    await store.create(KEY, b"second")
    assert await store.get(KEY) == b"second"


async def test_a_write_that_is_not_exclusive_replaces_an_object_of_any_size(store, location):
    for data in (b"small", LARGE, LARGE[1:], b"", b"small again"):
        if len(data) > MIB:
            await (await send_parts(store, data)).finish()
        else:
            await store.put(KEY, data)
        assert ((await store.stat(KEY)).size, await store.get(KEY)) == (len(data), data)
    for upload in [upload async for upload in store.list_unfinished()]:
        await store.abort(upload)
    assert raw.names(location) == {KEY}


async def test_of_racing_creators_exactly_one_wins(store, location, opened):
    clients = [store, await opened(location)]
    for key in ("00/log.1", "01/log.2", "02/log.3"):
        racers = [clients[n % 2].create(key, b"%d" % n) for n in range(32)]
        outcomes = await asyncio.gather(*racers, return_exceptions=True)
        assert sum(isinstance(outcome, Exists) for outcome in outcomes) == 31
        assert raw.read(location, key) == b"%d" % outcomes.index(None)


async def test_parts_appear_as_one_object_when_finished(store, location):
    upload = await send_parts(store, LARGE)
    assert await store.stat(KEY) is None
    assert [found async for found in store.list()] == []
    written = await upload.finish()
    assert raw.read(location, KEY) == LARGE
    assert [(found.key, found.size, found.etag) async for found in store.list()] == [
        (KEY, len(LARGE), written.etag)
    ]
    assert [found async for found in store.list_unfinished()] == []
    for offset, length in [(4 * MIB - 1, 2), (5 * MIB - 1, 4 * MIB), (len(LARGE) - 1, 1)]:
        chunks = await store.get_chunks(KEY, offset, length, written.etag)
        assert b"".join(chunks) == LARGE[offset : offset + length]
    with pytest.raises(Changed):
        await store.get(KEY, len(LARGE) - 1, 2)

    await upload.abort()
    assert await store.get(KEY) == LARGE, "an abort never harms a finished object"
    await store.delete(KEY)
    assert raw.names(location) == set()


async def test_an_exclusive_upload_loses_to_an_object_and_leaves_nothing(store, location):
    upload = await send_parts(store, LARGE[: 5 * MIB + 1], exclusive=True)
    await store.create(KEY, b"winner")
    with pytest.raises(Exists):
        await upload.finish()
    await upload.abort()
    assert raw.names(location) == {KEY}
    assert raw.read(location, KEY) == b"winner"


async def test_an_abandoned_upload_is_found_and_reclaimed_by_another_process(store, location, opened):
    upload = await send_parts(store, LARGE[: 5 * MIB + 1])
    other = await opened(location)
    [found] = [found async for found in other.list_unfinished()]
    assert found.key == KEY
    assert abs(found.started - time.time()) < 300
    await other.abort(found)
    await other.abort(found)
    assert raw.names(location) == set()
    with pytest.raises(Unavailable):
        await upload.finish()
    await upload.abort()


async def test_a_listing_has_our_keys_and_nothing_else(store, location):
    keys = {f"{n * 5:02x}/object.{n}": n for n in range(20)}
    await asyncio.gather(*(store.put(key, bytes(size)) for key, size in keys.items()))
    for name in ("notes.txt", "ab/.DS_Store", "holiday/film.mov"):
        raw.write(location, name, b"someone else's")
    assert {found.key: found.size async for found in store.list()} == keys


async def test_no_key_leads_outside_the_store(store):
    for key in ("../x", "ab/../../x", "ab/..", "/etc/passwd", "ab/a b", "ab/a?b", "ab/a\n", ""):
        for call in (store.get, store.stat, store.delete, lambda key: store.put(key, b"x")):
            with pytest.raises(ValueError, match="not a store key"):
                await call(key)
