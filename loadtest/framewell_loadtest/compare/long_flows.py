"""Flows of millions of objects, written straight into a table's pages, with media only where it is read."""

import asyncio
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from unittest import mock

from msgspec.structs import replace

from framewell import Timestamp
from framewell.model.time import SECOND
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Bucket, Rig
from framewell_service import keys
from framewell_service.index import Table, Transaction
from framewell_service.index.folding import write_pages
from framewell_service.log import Changes, RootRef, TableRoot
from framewell_service.objects.record import StoredObject
from framewell_service.objects.rows import record_key
from framewell_service.services import Services, open_offline
from framewell_service.settings import Settings
from framewell_service.timeline import rows
from framewell_service.timeline.segment import Segment

T = TypeVar("T")

SECONDS_PER_OBJECT = 2
_FOOTAGE = Footage(100)
_OBJECTS_PER_STEP = 20_000


def on_store(store: Bucket | Path, work: Callable[[Services], Awaitable[T]]) -> T:
    """Run the service's own code in this process."""
    url, env = (store.url, store.env) if isinstance(store, Bucket) else (str(store), {})

    async def run() -> T:
        async with open_offline(Settings(store=url)) as services:
            return await work(services)

    with mock.patch.dict(os.environ, env):
        return asyncio.run(run())


def object_name(incarnation: str, deadline: int, number: int) -> str:
    return f"{incarnation}-{deadline:09x}-{number * 0x9E3779B97F4A7C15 % 2**64:016x}"


async def write_segments(
    table: Table, totals: rows.Totals, count: int, placed: Callable[[int], tuple[Segment, StoredObject]]
) -> None:
    """Into the table of a new flow. `placed` gives each by its number."""

    async def set_totals(transaction: Transaction) -> int:
        transaction.put(rows.TOTALS, rows.encode(totals))
        return transaction.position

    state = await table.at(position := await table.commit(set_totals))
    for first in range(0, count, _OBJECTS_PER_STEP):
        adds = list(state.tail.adds)
        for segment, stored in map(placed, range(first, min(first + _OBJECTS_PER_STEP, count))):
            segment.position = position
            adds += [
                rows.segment_key(segment.start) + b"\0" + rows.encode(segment),
                record_key(stored.name) + b"\0" + rows.encode(stored),
                rows.use_key(stored.name, segment.start) + b"\0",
            ]
        state.tree, state.tail = await write_pages(state, Changes(state.tail.drops, adds), 1)
    ref = RootRef(1, state.tip, secrets.token_hex(8))
    await table.log.roots.create(
        TableRoot(ref, state.time, True, state.tree, state.tail.drops, list(state.tail.adds))
    )
    await table.log.write_hint(ref, is_idle=True)


@dataclass(frozen=True)
class LongFlow:
    """Each object has one frame, and the last ends when the flow was built."""

    store: Bucket | Path
    id: str
    incarnation: str
    count: int
    first_second: int
    media: bytes
    footage: Footage = _FOOTAGE
    """Every frame is its frame 0."""

    def timestamp(self, number: int) -> Timestamp:
        return Timestamp.from_ns((self.first_second + number * SECONDS_PER_OBJECT) * SECOND)

    def path(self, number: int) -> str:
        return f"/flows/{self.id}/frames/{self.timestamp(number)}"

    def object_name(self, number: int) -> str:
        return object_name(self.incarnation, self.first_second + number * SECONDS_PER_OBJECT, number)

    def store_media(self, numbers: Iterable[int]) -> None:
        async def put(services: Services) -> None:
            for number in numbers:
                await services.store.put(keys.object_key(self.object_name(number)), self.media)

        on_store(self.store, put)


def build_long_flow(store: Bucket | Path, count: int) -> LongFlow:
    """A service makes the flow, and the one real object that all the rest copy."""
    with Rig() as rig:
        client, rate = rig.serve(store, workers=1).client(), f"1/{SECONDS_PER_OBJECT}"
        sample, flow = client.create_flow(rate=rate), client.create_flow(rate=rate)
        sample.put("0:0", _FOOTAGE.frame(0))

    async def build(services: Services) -> LongFlow:
        (window,) = [window async for window in (await services.flows.open(sample.id)).timeline.windows()]
        table = (await services.flows.open(flow.id)).table
        media = await services.store.get(keys.object_key(window.object.name))
        built = LongFlow(
            store, flow.id, table.log.name, count, int(time.time()) - count * SECONDS_PER_OBJECT, media
        )

        def placed(number: int) -> tuple[Segment, StoredObject]:
            name, start = built.object_name(number), built.timestamp(number).ns
            end = start + SECONDS_PER_OBJECT * SECOND
            segment = replace(window.segment, start=start, end=end, object=name, ts_offset=start)
            return segment, replace(window.object, name=name)

        totals = rows.Totals(count, count * _FOOTAGE.size, time.time(), built.timestamp(count).ns)
        await write_segments(table, totals, count, placed)
        return built

    return on_store(store, build)
