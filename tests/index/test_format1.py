"""Long tables of format 1, whose records are written here as docs/storage-format.md gives them."""

import json
import zlib

import msgspec
import pytest

from framewell_service.index import Query, State
from framewell_service.keys import spread
from framewell_service.log import LogDamaged
from tests.index.conftest import LOG

USUAL = {"tail_entries": 32, "tail_size": 96 << 10}
ROW_BYTES = 10_000
SNAPSHOT_ROWS, FLOOR, END = 2400, 40, 2300


def commit(position):
    return f"{position:016x}"


def row(number):
    return b"s/%06d\0" % number + bytes([number % 251]) * ROW_BYTES


async def put(store, name, after, position, numbers):
    record = [after, position, commit(position), 1.0, [], [row(n) for n in numbers], []]
    data = b"FWLOG\n\0\1" + commit(position).encode() + zlib.compress(msgspec.msgpack.encode(record), 1)
    await store.put(spread(name), data)


@pytest.fixture
async def long_log(processes):
    """A snapshot of 24 MB, and as much again in checkpoints and entries. Entry n adds row 2,400 + n."""
    store = processes.store
    for part in range(6):
        await put(
            store, f"snapshot.{LOG}.{FLOOR}.nonce.{part}", 0, FLOOR, range(part * 400, part * 400 + 400)
        )
    floor = {"version": 1, "number": 1, "position": FLOOR, "commit": commit(FLOOR), "snapshot": "nonce"}
    await store.put(spread(f"floor.{LOG}.1"), json.dumps(floor | {"parts": 6, "time": 1.0}).encode())
    for end in range(64, END, 32):
        after = max(end - 32, FLOOR)
        added = range(SNAPSHOT_ROWS + after + 1, SNAPSHOT_ROWS + end + 1)
        await put(store, f"checkpoint.{LOG}.{end}.32", after, end, added)
    for position in [FLOOR, *range(END - END % 32, END + 1)]:
        await put(store, f"log.{LOG}.{position}", position - 1, position, [SNAPSHOT_ROWS + position])
    return [
        row(n) for n in [*range(SNAPSHOT_ROWS), *range(SNAPSHOT_ROWS + FLOOR + 1, SNAPSHOT_ROWS + END + 1)]
    ]


async def rows_of(table):
    pages = (await table.view()).pages(Query(b"", b"\xff", 100))
    return [key + b"\0" + value async for page in pages for key, value in page]


async def test_is_moved_into_pages_a_little_at_a_time(processes, long_log, own_redis, monkeypatch):
    sizes, apply = [], State.apply
    monkeypatch.setattr(
        State, "apply", lambda state, entry: (apply(state, entry), sizes.append(state.memory))
    )
    assert await rows_of(processes.table(**USUAL)) == long_log
    assert max(sizes) < len(long_log) * ROW_BYTES / 4

    await processes.settle()
    own_redis.flush()
    async for stat in processes.store.list():
        if ".snapshot." in stat.key or ".checkpoint." in stat.key:
            await processes.store.delete(stat.key)
    assert await rows_of(processes.table(**USUAL)) == long_log


async def test_gap_among_its_last_entries_is_damage(processes, long_log):
    lost = [spread(f"log.{LOG}.{position}") for position in range(END - 6, END)]
    for key in lost:
        await processes.store.delete(key)
    with pytest.raises(LogDamaged, match=lost[0]):
        await processes.table(**USUAL).view()
