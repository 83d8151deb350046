"""Reading the records that format 1 has in place of roots and pages. Nothing writes them any more."""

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


async def snapshot_part(store: Store, log: str, floor: Floor, part: int) -> list[bytes]:
    """The parts hold the rows at the floor, in order."""
    key = spread(f"snapshot.{log}.{floor.position}.{floor.snapshot}.{part}")
    if (found := await fetch(store, key, partial(Entry.decode, key))) is None:
        raise LogDamaged(key, "is missing")
    return found.adds


async def checkpoints(store: Store, log: str, position: int, until: float) -> AsyncIterator[Entry]:
    """The longest steps from `position` towards `until`, for as long as there are any."""
    absent: set[str] = set()

    async def step(span: int) -> Entry | None:
        end = (position // span + 1) * span
        if end <= until and (key := spread(f"checkpoint.{log}.{end}.{span}")) not in absent:
            # The entries can stand in for a damaged checkpoint.
            with suppress(LogDamaged):
                found = await fetch(store, key, partial(Entry.decode, key))
                if found and found.after <= position and found.position == end:
                    return found
            absent.add(key)
        return None

    while True:
        for span in _CHECKPOINT_SPANS:
            if checkpoint := await step(span):
                yield checkpoint
                position = checkpoint.position
                break
        else:
            return
