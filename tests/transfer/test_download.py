import asyncio
import os
import random
from contextlib import aclosing

import pytest

from framewell_service.settings import MIB
from framewell_service.store import Changed, FileRange, Missing
from framewell_service.store.mount import Mount
from framewell_service.store.s3 import wire
from framewell_service.transfer import stall
from framewell_service.transfer.cache import RangeCache
from tests.servers import eventually
from tests.transfer.conftest import whole

KEY = "ab/object.1"
DATA = random.Random(4).randbytes(9 * MIB + 1)
remote = pytest.mark.parametrize("store_location", ["s3"], indirect=True)


@pytest.fixture(autouse=True)
async def _stored(store, monkeypatch):
    monkeypatch.setattr(wire, "_NEAR_SECONDS", 0)  # test_relay.py has the near store.
    await store.put(KEY, DATA)


async def test_ranges_come_in_order_with_memory_to_spare_or_none(transfer):
    for taken in (0, transfer.budget.limit):
        assert transfer.budget.try_take(taken)
        for offset, length in [(0, len(DATA)), (4 * MIB - 1, 2 * MIB), (len(DATA) - 1, 1), (5, 0)]:
            expected = DATA[offset : offset + length]
            assert await whole(transfer.read(KEY, offset, length, cached=not taken)) == expected
            assert await transfer.fetch(KEY, offset, length) == expected
        transfer.budget.give(taken)


@pytest.mark.parametrize("store_location", ["folder"], indirect=True)
async def test_a_file_that_is_cut_short_while_it_is_open_fails_the_read(transfer, store_location):
    async with aclosing(transfer.read(KEY, 0, 3 * MIB)) as chunks:
        assert DATA.startswith(await anext(chunks))
        os.truncate(f"{store_location.url}/{KEY}", 2 * MIB)
        with pytest.raises(Changed):
            await whole(chunks)


async def test_a_read_never_ends_short_in_silence(transfer):
    with pytest.raises(Changed):
        await whole(transfer.read(KEY, 0, len(DATA) + 1))
    with pytest.raises(Missing):
        await whole(transfer.read("ab/absent", 0, len(DATA)))


@pytest.mark.parametrize("store_location", ["folder"], indirect=True)
async def test_a_folder_gives_what_is_cached_as_open_files(transfer, monkeypatch):
    for cached in (True, False):
        monkeypatch.setattr(Mount, "is_cached", lambda *_, cached=cached: cached)
        monkeypatch.setattr(Mount, "local", True)
        pieces = []
        async for chunk in transfer.read_or_open(KEY, 1, len(DATA) - 1):
            assert isinstance(chunk, FileRange) == cached
            pieces.append(os.pread(chunk.fd, chunk.size, chunk.offset) if cached else chunk)
        assert b"".join(pieces) == DATA[1:]


@remote
async def test_a_large_read_asks_for_its_ranges_at_once(transfer, store):
    store.gate.clear()
    reading = asyncio.create_task(whole(transfer.read(KEY, 0, len(DATA))))
    await eventually(lambda: len(store.reads) == 4, "four ranges in flight")
    store.gate.set()
    assert await reading == DATA


@remote
async def test_a_stalled_reader_gives_back_what_was_read_ahead_and_can_go_on(transfer, monkeypatch):
    monkeypatch.setattr(stall, "STALL_SECONDS", 0.05)
    budget = transfer.budget
    async with aclosing(transfer.read(KEY, 0, len(DATA), cached=False)) as chunks:
        first = bytes(await anext(chunks))
        assert budget.limit - budget.free > 8 * MIB
        await eventually(lambda: budget.limit - budget.free <= 3 * MIB, "the memory to be given back")
        assert first + await whole(chunks) == DATA


@remote
async def test_viewers_share_one_fetch_which_outlives_the_first_of_them(transfer, store):
    store.gate.clear()
    first, *others = [asyncio.create_task(transfer.fetch(KEY, 10, 100)) for _ in range(20)]
    await eventually(lambda: store.reads, "the fetch")
    first.cancel()
    store.gate.set()
    assert await asyncio.gather(*others) == [DATA[10:110]] * 19
    assert await transfer.fetch(KEY, 0, 120) == DATA[:120]
    assert store.reads == [(10, 100), (0, 10), (110, 10)]


@remote
async def test_the_cache_is_right_and_bounded_under_overlapping_and_cancelled_reads(store):
    cache, dice = RangeCache(store, 200_000), random.Random(5)
    for _ in range(30):
        ranges = [(dice.randrange(400_000), dice.randrange(1, 60_000)) for _ in range(6)]
        reads = [asyncio.create_task(cache.get(KEY, "", *wanted)) for wanted in ranges]
        await asyncio.sleep(0)
        reads[0].cancel()
        for (offset, length), read in zip(ranges[1:], reads[1:], strict=True):
            assert b"".join(await read) == DATA[offset : offset + length]
        assert 0 < cache.size <= cache.limit
    cache.forget(KEY)
    assert cache.size == 0
