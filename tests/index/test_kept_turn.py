"""A process that commits without a pause keeps its turn between entries, until another wants it."""

import asyncio

import pytest

from framewell_service.index import redis_tail
from tests.index.test_tables import UNFOLDED, keys_of, put


@pytest.fixture
async def busy(processes, monkeypatch):
    """Its turn would outlast the test."""
    monkeypatch.setattr(redis_tail, "_KEPT_SECONDS", 600)
    table = processes.table(**UNFOLDED | {"tail_entries": 1000})
    for number in range(redis_tail._STREAK + 1):
        await put(table, b"s/%d" % number)
    return table


async def test_it_asks_for_no_turn(busy, monkeypatch):
    monkeypatch.delattr(redis_tail.RedisTail, "take_turn")
    monkeypatch.delattr(redis_tail.SharedTail, "take_turn")
    await put(busy, b"s/more")
    assert b"s/more" in await keys_of(busy)


async def test_it_gives_way_to_a_rival_and_neither_loses_a_put(busy, processes, monkeypatch):
    outcomes, append = [], type(busy.log).append

    async def watched(log, entry):
        outcomes.append(await append(log, entry))
        return outcomes[-1]

    monkeypatch.setattr(type(busy.log), "append", watched)
    rival = asyncio.create_task(put(processes.table(), b"s/rival"))
    while not rival.done():
        await put(busy, b"s/more")
    await rival
    assert all(outcomes)
    assert b"s/rival" in await keys_of(busy)
