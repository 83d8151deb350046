"""Processes that are far behind the log's roots, and a Redis or a store that takes no writes."""

import asyncio
import itertools

import pytest

from framewell_service.errors import StoreFull, Unavailable
from framewell_service.index import loading
from framewell_service.log import LogDamaged
from tests.index.conftest import LOG
from tests.index.test_tables import EVERYTHING, UNFOLDED, keys_of, put


def tail_key(processes):
    return f"framewell:{{{processes.made[0].namespace}:{LOG}}}:tail"


def entries_in_redis(processes, redis):
    return sum(field.isdigit() for field in redis.client.hkeys(tail_key(processes)))


async def test_reader_with_a_redis_of_its_own_keeps_a_short_tail(processes, own_redis):
    writer, reader = processes.table(with_redis=False), processes.table()
    for n in range(60):
        await put(writer, b"s/%02d" % n)
        assert len(await keys_of(reader)) == n + 1
    assert entries_in_redis(processes, own_redis) <= 44


async def test_process_many_roots_behind_folds_onto_the_newest(processes):
    writer, lagging = processes.table(with_redis=False), processes.table(with_redis=False, **UNFOLDED)
    await lagging.view()
    for n in range(12):
        await put(writer, b"s/%02d" % n)
        await writer.fold()
    await put(lagging, b"s/last")
    await lagging.fold()
    assert (await lagging.at(13)).root.tip.position == 13


async def test_long_tail_is_read_as_of_the_position_asked_and_not_of_the_next_root(processes, monkeypatch):
    table = processes.table(**UNFOLDED)
    for n in range(6):
        await put(table, b"s/%02d" % n)
    await table.fold()
    monkeypatch.setattr(loading, "_LONGEST_TAIL_ENTRIES", 2)
    assert len(await (await table.at(5)).scan(EVERYTHING)) == 5


@pytest.mark.parametrize("refusal", [Unavailable, StoreFull])
async def test_long_tail_is_read_from_a_store_that_takes_no_writes(processes, monkeypatch, refusal):
    table = processes.table(with_redis=False, **UNFOLDED)
    for n in range(6):
        await put(table, b"s/%02d" % n)

    async def refuse(*_):
        raise refusal("No writes.")

    monkeypatch.setattr(loading, "_LONGEST_TAIL_ENTRIES", 2)
    monkeypatch.setattr(processes.store, "create", refuse)
    assert len(await keys_of(processes.table(**UNFOLDED))) == 6


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
async def test_full_redis_stops_no_write_and_its_tails_are_still_folded_away(processes, own_redis, policy):
    own_redis.client.config_set("maxmemory-policy", policy)
    writer, other = processes.table(), processes.table()
    await put(writer, b"s/00")
    own_redis.client.config_set("maxmemory", 1)
    for n, table in zip(range(1, 10), itertools.cycle([writer, other]), strict=False):
        await put(table, b"s/%02d" % n)
        assert not own_redis.client.keys("*:turn")
    await processes.settle()
    assert await writer.log.roots.exists(1)
    assert len(await keys_of(writer)) == len(await keys_of(processes.table())) == 10
    await writer.fold(is_idle=True)
    assert own_redis.client.ttl(tail_key(processes)) != -1, "it expires, or has been evicted"


async def test_entry_that_a_root_holds_is_not_missed_by_a_writer_that_was_away(processes):
    away, busy = processes.table(**UNFOLDED), processes.table(**UNFOLDED)
    await put(away, b"s/0")
    for n in range(1, 4):
        await put(busy, b"s/%d" % n)
    await busy.fold()
    await processes.store.delete(busy.log.key(2))
    await asyncio.sleep(processes.root.floor_period / 2)
    await put(away, b"s/4")
    assert len(await keys_of(busy)) == 5


async def test_write_into_a_hole_under_a_root_is_not_dropped_in_silence(processes):
    behind, ahead = (processes.table(with_redis=False, **UNFOLDED) for _ in range(2))
    await put(behind, b"s/1")
    await put(ahead, b"s/2")
    await ahead.fold()
    await processes.store.delete(ahead.log.key(2))
    await put(behind, b"s/other")
    with pytest.raises(LogDamaged, match=ahead.log.key(2)):
        await behind.fold()
    with pytest.raises(LogDamaged, match=ahead.log.key(2)):
        await keys_of(processes.table())
