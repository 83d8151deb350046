"""Tables against a dict, while tails are folded into pages, Redis is emptied and old files are collected."""

import asyncio
import math
import random

import pytest

from framewell_service.index import Query
from framewell_service.log import BelowFloor, LogDamaged
from framewell_service.maintenance.gc import Report
from framewell_service.maintenance.gc.deleting import Deleter
from framewell_service.maintenance.gc.horizon import Horizon
from framewell_service.maintenance.gc.trimming import Trimmer
from tests.index.conftest import LOG, weigh

# Rows from "~" on are those that gc adds.
EVERYTHING = Query(b"", b"~", 10**6)
UNFOLDED = {"tail_entries": 32, "tail_size": 1 << 20}


def some_key(chance):
    return chance.choice(
        [b"head", *(b"%s/%04d" % (kind, chance.randrange(400)) for kind in (b"o", b"s", b"s"))]
    )


async def change_both(table, model, chance):
    puts = {some_key(chance): chance.randbytes(chance.randrange(30)) for _ in range(chance.randrange(1, 20))}
    start = some_key(chance)
    end = chance.choice([start] * 6 + [start + b"\x01", start[:-1] + b":", start[:-2] + b":"])

    async def change(rows):
        rows.delete_range(start, end)
        for key, value in puts.items():
            rows.put(key, value)
        return rows.position

    for key in [key for key in model if start <= key < end]:
        del model[key]
    model.update(puts)
    return await table.commit(change)


async def put(table, *keys):
    async def change(rows):
        for key in keys:
            rows.put(key, b"value")

    await table.commit(change)


async def keys_of(table):
    return [key for key, _ in await table.read(lambda view: view.scan(EVERYTHING))]


async def count_pages(processes):
    return len([stat async for stat in processes.store.list() if f".page.{LOG}." in stat.key])


async def collect(processes):
    table = processes.table(with_redis=False)
    trimmer = Trimmer(Deleter(processes.store, Report(0, 0), dry_run=False), 0, 300)
    horizon = Horizon(math.inf, math.inf, (await table.view()).position)
    floor, _ = await trimmer.raise_floor(table, horizon, ended=False)
    await asyncio.sleep(processes.root.floor_period)
    await trimmer.sweep(table.log, floor, [])


@pytest.mark.parametrize("seed", range(2))
async def test_reads_agree_with_a_dict(processes, own_redis, seed):
    chance, model = random.Random(seed), {}
    tables = [processes.table(), processes.table(index_cache_size=8000), processes.table(with_redis=False)]
    for step in range(150):
        await change_both(chance.choice(tables), model, chance)
        if step % 37 == 36:
            own_redis.flush()
        if step == 100:
            await collect(processes)
        view = await chance.choice([*tables, processes.table()]).view()
        rows = sorted(model.items())
        for _ in range(5):
            start, end = sorted([some_key(chance), some_key(chance)])
            query = Query(start, end, chance.choice([1, 3, 500]), chance.random() < 0.5)
            within = [row for row in rows if start <= row[0] < end]
            assert await view.scan(query) == within[:: -1 if query.reverse else 1][: query.limit]
        weighed = [(value, n) for key, value in rows for n in range(weigh(key + b"\0" + value))]
        offsets = sorted(chance.sample(range(len(weighed) + 2), min(len(weighed), 40)))
        assert await view.locate(offsets) == [weighed[n] for n in offsets if n < len(weighed)]
    state = await tables[0].at(view.position)
    assert await state.scan(EVERYTHING) == rows
    assert state.tree[0].level >= 1


async def test_can_be_read_as_of_any_position_above_the_floor(processes):
    chance, model, table = random.Random(0), {}, processes.table()
    past = {await change_both(table, model, chance): dict(model) for _ in range(30)}
    for position, rows in past.items():
        assert dict(await (await table.at(position)).scan(EVERYTHING)) == rows
    await collect(processes)
    with pytest.raises(BelowFloor):
        await table.at(5)


async def test_reader_whose_pages_are_collected_reads_again(processes):
    writer, keys = processes.table(), [b"s/%04d" % n for n in range(200)]
    await put(writer, *keys)
    await writer.fold()
    view = await processes.table(with_redis=False).view()
    for at in range(0, 200, 40):
        await put(writer, *(key + b"x" for key in keys[at : at + 40]))
    await collect(processes)
    assert len(await view.scan(EVERYTHING)) == 400


async def test_page_lost_under_the_newest_root_is_damage(processes):
    writer = processes.table()
    await put(writer, *(b"s/%04d" % n for n in range(200)))
    await writer.fold()
    lost = writer.log.pages.key((await writer.at(1)).tree[-1].name)
    await processes.store.delete(lost)
    with pytest.raises(LogDamaged, match=lost):
        await keys_of(processes.table())


async def test_fold_writes_only_the_pages_that_it_touches(processes):
    table = processes.table()
    await put(table, *(b"s/%05d" % n for n in range(3000)))
    await table.fold()
    await processes.settle()
    before = await count_pages(processes)
    await put(table, *(b"s/%05d" % n for n in range(3000, 3020)))
    await table.fold()
    assert before > 200
    assert 0 < await count_pages(processes) - before <= 10


@pytest.mark.parametrize("lost", [[10], [9, 10], range(3, 20), [20]], ids=str)
@pytest.mark.parametrize("is_warm", [True, False])
async def test_lost_entries_are_damage_to_every_process(processes, own_redis, lost, is_warm):
    table = processes.table(**UNFOLDED)
    for n in range(20):
        await put(table, b"s/%02d" % n)
    for position in lost:
        await processes.store.delete(table.log.key(position))
    if is_warm or 20 not in lost:
        own_redis.flush()
    with pytest.raises(LogDamaged, match=table.log.key(lost[0])):
        await keys_of(table if is_warm else processes.table(**UNFOLDED))
    own_redis.flush()
    with pytest.raises(LogDamaged, match=table.log.key(lost[0])):
        await put(processes.table(), b"s/new")
    assert await processes.store.stat(table.log.key(lost[0])) is None


async def test_history_joined_on_at_a_filled_hole_is_damage(processes, own_redis):
    table = processes.table(**UNFOLDED)
    await put(table, b"s/1")
    await put(table, b"s/2")
    await put(table, b"s/3")
    second, third = table.log.key(2), table.log.key(3)
    kept = await processes.store.get(third)
    for key in second, third:
        await processes.store.delete(key)
    own_redis.flush()
    await put(processes.table(**UNFOLDED), b"s/other")
    await processes.store.put(third, kept)
    with pytest.raises(LogDamaged, match=second):
        await keys_of(processes.table())


async def test_a_view_that_has_begun_follows_commits_up_to_one_that_is_hidden_from_it(processes):
    table = processes.table()

    async def swap(rows):
        rows.delete(b"s/old")
        rows.put(b"s/new", b"value")
        rows.hide_from_earlier_views()

    async def keys(view):
        return [key for key, _ in await view.scan(Query(b"s/", b"s0", 10))]

    await put(table, b"s/old")
    begun, unused = await table.view(), await table.view()
    assert await keys(begun) == [b"s/old"]
    await put(table, b"s/added")
    assert await keys(begun) == [b"s/added", b"s/old"]
    await table.commit(swap)
    await put(table, b"s/later")
    assert await keys(begun) == await keys(begun) == [b"s/added", b"s/old"]
    assert await keys(unused) == await table.read(keys) == [b"s/added", b"s/later", b"s/new"]
