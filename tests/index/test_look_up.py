"""Lookups in a quiet log, which go without Redis."""

import pytest

from framewell_service.errors import NotFound
from framewell_service.index import replica
from framewell_service.log import LogDamaged
from framewell_service.log.floor import elapsed
from tests.index.test_lagging import tail_key
from tests.index.test_tables import keys_of, put


@pytest.fixture
async def reader(processes, monkeypatch):
    """It has just seen one row, and trusts that for as long as the test runs."""
    monkeypatch.setattr(replica, "_QUIET_SHARE", 1e12)
    monkeypatch.setattr(replica, "_MOST_UNASKED_SECONDS", 1e6)
    await put(processes.table(), b"s/old")
    table = processes.table()
    for _ in range(2):
        await keys_of(table)
    return table


async def has(table, key):
    async def query(view):
        if await view.get(key) is None:
            raise NotFound("No such row.")

    try:
        await table.look_up(query, elapsed())
    except NotFound:
        return False
    return True


async def test_a_row_that_is_there_needs_no_redis(reader, own_redis):
    own_redis.stop()
    assert await has(reader, b"s/old")


async def test_what_another_process_adds_or_deletes_shows_at_once(reader, processes):
    async def delete(transaction):
        transaction.delete_range(b"s/old", b"s/ole")

    writer = processes.table()
    await writer.commit(delete)
    assert not await has(reader, b"s/old")
    await keys_of(reader)
    await put(writer, b"s/new")
    assert await has(reader, b"s/new")


async def test_a_row_in_a_lost_entry_is_damage_and_not_absence(reader, processes, own_redis):
    writer = processes.table()
    await put(writer, b"s/new")
    await processes.store.delete(writer.log.key(2))
    own_redis.client.hdel(tail_key(processes), "2")
    with pytest.raises(LogDamaged, match=writer.log.key(2)):
        await has(reader, b"s/new")
