"""Finding the commits whose marks never reached the feed, or were lost from it. The leader does this."""

import asyncio
import time
from contextlib import suppress

from framewell_service.errors import Damaged, NewerFormat
from framewell_service.index.feed import scripts
from framewell_service.index.feed.feed import CLOCK_MARGIN, Feed, microseconds
from framewell_service.index.tables import Tables
from framewell_service.keys import parts_of
from framewell_service.store import Store

KEPT_SECONDS = 3 * 86400
_SHORTEST_PAUSE = 5.0
_PAUSE_PER_KEY = 0.03
"""So listing costs the same each day for a store of any size: on S3, a request every 30 seconds."""
_LOGS_AT_ONCE = 1000


async def follow_up_intents(tables: Tables) -> None:
    """Mark the logs whose writers meant to commit, and have said nothing since."""
    feed = tables.feed

    async def follow_up(intent: str) -> None:
        log, position = intent.partition(" ")[0], 0
        with suppress(Damaged, NewerFormat):
            position = (await tables.open(log).view()).position
        await feed.run(scripts.MARK, 1, log, position, intent)

    while overdue := (await feed.run(scripts.STATUS))[2][3]:
        await asyncio.gather(*(follow_up(intent.decode()) for intent in overdue))


async def list_store_if_due(feed: Feed, store: Store) -> None:
    """At once if the feed has been lost, and otherwise on a slow schedule that Redis keeps."""
    epoch, _, (_, listed, next_listing, _) = await feed.run(scripts.STATUS)
    if microseconds(time.time()) >= next_listing:
        await list_store(feed, store, epoch, listed / 1e6)


async def list_store(feed: Feed, store: Store, epoch: int, listed: float) -> None:
    """`listed` is when the epoch's last listing began, or 0 if it has had none."""
    started, keys = time.time(), 0
    since = listed - CLOCK_MARGIN if listed else started - KEPT_SECONDS
    found: dict[str, tuple[int, int]] = {}

    async def tell() -> None:
        await feed.run(scripts.FOUND, *(str(word) for log, last in found.items() for word in (log, *last)))
        found.clear()

    async for stat in store.list():
        keys += 1
        match parts_of(stat.key) if stat.modified >= since else None:
            case ["log", log, position] if position.isdigit():
                found[log] = max(found.get(log, (0, 0)), (int(position), microseconds(stat.modified)))
                if len(found) >= _LOGS_AT_ONCE:
                    await tell()
    await tell()
    next_listing = time.time() + max(_SHORTEST_PAUSE, keys * _PAUSE_PER_KEY)
    await feed.run(scripts.LISTED, epoch, *map(microseconds, (since, started, next_listing)))
    while (await feed.run(scripts.TRIM, microseconds(started - KEPT_SECONDS)))[2]:
        pass
