"""The feed of changed logs, and each of its races."""

import asyncio
import os
import time
from pathlib import Path

import pytest

from framewell_service.errors import Unavailable
from framewell_service.index.feed import feed as reading
from framewell_service.index.feed import marking, recovery, scripts

A, B, C = "a" * 16, "b" * 16, "c" * 16


async def commit(tables, log):
    async def change(rows):
        rows.put(b"row", os.urandom(4))

    await tables.open(log).commit(change)


async def write(tables, *logs):
    for log in logs:
        await commit(tables, log)
    await tables.marker.flush()


async def list_store(tables):
    epoch, _, (_, listed, *_) = await tables.feed.run(scripts.STATUS)
    await recovery.list_store(tables.feed, tables.store, epoch, listed / 1e6)


def backdate(processes, log, seconds):
    for path in Path(processes.settings.store).glob(f"*/*.log.{log}.*"):
        os.utime(path, (time.time() - seconds,) * 2)


class Reader:
    def __init__(self, feed, cursor):
        self.feed, self.cursor = feed, cursor

    async def read(self):
        logs, everything, self.cursor = await self.feed.changes(self.cursor)
        return "everything" if everything else logs


@pytest.fixture
async def leader(processes):
    tables = processes.tables()
    await recovery.list_store_if_due(tables.feed, tables.store)
    return tables


@pytest.fixture
async def reader(leader):
    return Reader(leader.feed, await leader.feed.now())


@pytest.fixture
def roll_back(own_redis):
    """Takes a snapshot of the feed, and gives the function that restores it."""
    client = own_redis.client

    def snapshot():
        dumps = {key: client.dump(key) for key in client.keys("*:feed*")}

        def restore():
            client.delete(*client.keys("*:feed*"))
            for key, dump in dumps.items():
                client.restore(key, 0, dump)

        return restore

    return snapshot


async def test_a_reader_gets_each_changed_log_once_with_its_position(processes, reader, monkeypatch):
    monkeypatch.setattr(reading, "_LOGS_AT_ONCE", 1)
    monkeypatch.setattr(marking, "_LOGS_AT_ONCE", 2)
    writer = processes.tables()
    await write(writer, A, B, A, C)
    assert await reader.read() == {A: 2, B: 1, C: 1}
    assert await reader.read() == {}
    await write(writer, B)
    assert await reader.read() == {B: 2}


async def test_a_writer_whose_clock_is_behind_is_not_passed_over(processes, reader, monkeypatch):
    await write(processes.tables(), A)
    await reader.read()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now - 30)
    await write(processes.tables(), B)
    assert await reader.read() == {B: 1}


async def test_a_writer_that_dies_between_commit_and_mark_is_found(processes, leader, reader, monkeypatch):
    monkeypatch.setattr(marking, "_INTENT_SECONDS", 0)
    await commit(processes.tables(), A)
    assert await reader.read() == {}
    await recovery.follow_up_intents(leader)
    assert await reader.read() == {A: 1}


async def test_a_put_that_landed_though_it_failed_is_found(processes, leader, reader, monkeypatch):
    monkeypatch.setattr(marking, "_INTENT_SECONDS", 0)
    monkeypatch.setattr(marking, "_REUSE_SECONDS", 0)
    writer = processes.tables()
    table = writer.open(A)
    append = table.log.append

    async def lose_reply(entry):
        await append(entry)
        raise Unavailable("The reply was lost.")

    table.log.append = lose_reply
    with pytest.raises(Unavailable):
        await commit(writer, A)
    await writer.marker.flush()
    await recovery.follow_up_intents(leader)
    assert await reader.read() == {A: 1}


async def test_commits_share_an_intent_and_it_is_withdrawn(processes, own_redis, monkeypatch):
    monkeypatch.setattr(marking, "_REUSE_SECONDS", 60)
    writer = processes.tables()
    await write(writer, A, A, A)
    assert own_redis.client.zcard(writer.feed.keys[2]) == 1
    monkeypatch.setattr(marking, "_REUSE_SECONDS", 0)
    await writer.marker.flush()
    assert own_redis.client.zcard(writer.feed.keys[2]) == 0


async def test_a_listing_finds_commits_made_without_redis_and_no_others(processes, leader, reader):
    await write(processes.tables(), A, B)
    await reader.read()
    await commit(processes.tables(with_redis=False), B)
    await list_store(leader)
    assert await reader.read() == {B: 2}


async def test_a_lost_feed_is_made_up_for_from_the_last_listing_on(processes, leader, reader, own_redis):
    await write(processes.tables(), A)
    await reader.read()
    backdate(processes, A, 3600)
    await write(processes.tables(), B)
    own_redis.flush()
    assert await reader.read() == {}
    await write(processes.tables(), C)
    assert await reader.read() == {C: 1}
    await recovery.list_store_if_due(leader.feed, leader.store)
    assert await reader.read() == {B: 1, C: 1}
    assert await reader.read() == {}


@pytest.mark.parametrize("witness", ["writer", "cursor"])
async def test_a_feed_that_goes_back_counts_as_lost(processes, reader, roll_back, witness):
    writer, restore = processes.tables(), roll_back()
    start = reader.cursor
    await write(writer, A)
    await reader.read()
    restore()
    restarted = processes.tables()
    if witness == "writer":
        await write(writer, B)
    else:
        await restarted.feed.changes(reader.cursor)
    await recovery.list_store_if_due(restarted.feed, restarted.store)
    assert (await restarted.feed.changes(start)).logs[A] == 1


async def test_a_feed_that_is_lost_during_a_listing_stays_lost(processes, leader, reader, own_redis):
    await write(processes.tables(), A)
    own_redis.flush()
    run = leader.feed.run

    async def lose_before_the_end(script, *args):
        if script == scripts.LISTED:
            own_redis.flush()
        return await run(script, *args)

    leader.feed.run = lose_before_the_end
    await recovery.list_store_if_due(leader.feed, leader.store)
    leader.feed.run = run
    await recovery.list_store_if_due(leader.feed, leader.store)
    assert await reader.read() == {A: 1}


async def test_old_marks_go_and_a_reader_behind_them_looks_at_everything(
    processes, leader, reader, own_redis, monkeypatch
):
    await write(processes.tables(), A)
    current = Reader(leader.feed, await leader.feed.now())
    monkeypatch.setattr(recovery, "KEPT_SECONDS", 0)
    await list_store(leader)
    assert own_redis.client.zscore(leader.feed.keys[0], A) is None
    assert not own_redis.client.exists(leader.feed.keys[1])
    assert [await reader.read(), await reader.read(), await current.read()] == ["everything", {}, {}]


async def test_a_follower_is_woken(processes, reader, monkeypatch):
    monkeypatch.setattr(reading, "_POLL_SECONDS", 600)
    writer, changes = processes.tables(), reader.feed.follow(reader.cursor)
    assert (await anext(changes)).logs == {}
    woken = asyncio.ensure_future(anext(changes))
    async with asyncio.timeout(20):
        while not woken.done():
            await write(writer, A)
    assert A in woken.result().logs
    await changes.aclose()
