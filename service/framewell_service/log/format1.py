"""Reading the records that format 1 has in place of roots and pages. Nothing writes them any more."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from framewell_service.keys import spread
from framewell_service.log.entry import Entry
from framewell_service.log.floor import Floor
from framewell_service.log.record import LogDamaged, fetch
from framewell_service.store import Store

_CHECKPOINT_SPANS = (32768, 1024, 32)
"""A checkpoint merges this many entries, and ends at a multiple of it."""


def snapshot_key(log: str, floor: Floor, part: int) -> str:
    return spread(f"snapshot.{log}.{floor.position}.{floor.snapshot}.{part}")


def _checkpoint_key(log: str, end: int, span: int) -> str:
    return spread(f"checkpoint.{log}.{end}.{span}")


def checkpoint_keys(log: str, end: int) -> list[str]:
    """Those that may end at this position."""
    return [_checkpoint_key(log, end, span) for span in _CHECKPOINT_SPANS if end % span == 0]


async def snapshot_part(store: Store, log: str, floor: Floor, part: int) -> list[bytes]:
    """The parts hold the rows at the floor, in order."""
    key = snapshot_key(log, floor, part)
    if (found := await fetch(store, key, partial(Entry.decode, key))) is None:
        raise LogDamaged(key, "is missing")
    return found.adds


async def checkpoints(store: Store, log: str, position: int, until: float) -> AsyncIterator[Entry]:
    """The longest steps from `position` towards `until`, for as long as there are any."""
    absent: set[str] = set()

    async def step(span: int) -> Entry | None:
        end = (position // span + 1) * span
        if end <= until and (key := _checkpoint_key(log, end, span)) not in absent:
            # The entries can stand in for a damaged checkpoint.
            with suppress(LogDamaged):
                found = await fetch(store, key, partial(Entry.decode, key))
                if found and found.after <= position and found.position == end:
                    return found
            absent.add(key)
        return None

    # Most logs have none at all, and one round trip can tell that.
    checkpoint = next(filter(None, await asyncio.gather(*map(step, _CHECKPOINT_SPANS))), None)
    while checkpoint:
        yield checkpoint
        position = checkpoint.position
        for span in _CHECKPOINT_SPANS:
            if checkpoint := await step(span):
                break
