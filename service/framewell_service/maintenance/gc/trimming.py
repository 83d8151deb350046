"""Raising a log's floor, and deleting what lies below it with no listing of the store."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from framewell_service.index import Table
from framewell_service.index.page_cache import PageCache
from framewell_service.keys import is_flow_log
from framewell_service.log import Floor, Log, LogDamaged, PageRef, TableRoot
from framewell_service.log.search import last_where
from framewell_service.maintenance.gc.deleting import Deleter
from framewell_service.maintenance.gc.horizon import Horizon

_FEWEST_ENTRIES = 4
_UNORDERED_DELETES = 32
"""A killed run may have deleted any of this many consecutive entries, and left the others."""


class Trimmer:
    def __init__(self, deleter: Deleter, between_floors: float, idle_seconds: float) -> None:
        self._deleter = deleter
        self._between_floors = between_floors
        self._idle_seconds = idle_seconds
        self._pages = PageCache(1 << 20)

    async def fold_first(self, table: Table, horizon: Horizon, *, ended: bool) -> None:
        """Call before committing to a quiet log: a root with that new entry is too young for a floor."""
        floor = await table.log.floors.current()
        if not ended and (
            horizon.position - floor.position < _FEWEST_ENTRIES
            or floor.time + self._between_floors > time.time()
        ):
            return
        last = await table.log.entry(horizon.position)
        if last and last.time <= horizon.history and await self._deleter.may_change():
            await table.fold(is_idle=ended or time.time() - last.time > self._idle_seconds)

    async def raise_floor(self, table: Table, horizon: Horizon, *, ended: bool) -> tuple[Floor, float]:
        """To the newest root within the horizon. In a dry run, the floor that the log would have.

        Also returns how late `horizon.history` must be for the floor to rise again with no new entry.
        """
        log, fewest = table.log, 1 if ended else _FEWEST_ENTRIES
        floor = await log.floors.current()
        if horizon.position - floor.position < fewest:
            return floor, math.inf
        if not ended and (wait := floor.time + self._between_floors - time.time()) > 0:
            return floor, horizon.history + wait
        written = last.time if (last := await log.entry(horizon.position)) else 0
        if written <= horizon.history:
            if not await self._deleter.may_change():
                return Floor(position=horizon.position, root=floor.root), math.inf
            await table.fold(is_idle=ended or time.time() - written > self._idle_seconds)

        next_time = written

        async def is_old(number: int) -> bool:
            nonlocal next_time
            if not await log.roots.exists(number):
                return False
            root = await log.roots.read(number)
            if root.time > horizon.history:
                next_time = min(next_time, root.time)
            return root.time <= horizon.history and root.ref.tip.position <= horizon.position

        root = await log.roots.read(await last_where(is_old, floor.root))
        position, commit = root.ref.tip
        if position - floor.position >= fewest:
            # The horizon of a flow that has ended is at its deletion already.
            if is_flow_log(log.name) and not ended and not await self._pass_horizon(table, position):
                return floor, root.time
            higher = replace(
                floor, position=position, commit=commit, root=root.ref.number, snapshot="", parts=0
            )
            floor = await self._publish(log, floor, higher, root)
        return floor, next_time if horizon.position - floor.position >= fewest else math.inf

    async def _pass_horizon(self, table: Table, position: int) -> bool:
        """Raise a flow's horizon to where its floor is to go. False if an undo under way holds it back."""
        was_idle = (await table.log.read_hint()).is_idle
        horizon = await self._deleter.raise_horizon(table, position)
        if was_idle and await self._deleter.may_change():
            await table.fold(is_idle=True)
        return horizon >= position

    async def _publish(self, log: Log, floor: Floor, higher: Floor, root: TableRoot) -> Floor:
        # The entries below the floor are the only other copy of these rows, so each new page is read first.
        async for ref in pages_under(log, root.pages, floor.root):
            if not ref.level and _root_of(ref) > floor.root:
                await log.pages.read(ref)
        if not await self._deleter.may_change():
            return higher
        if await log.floors.publish(higher):
            hint = await log.read_hint()
            newest = max(hint.root, root.ref)
            await log.write_hint(newest, is_idle=hint.is_idle and await log.ends_at(newest.tip.position))
        return await log.floors.current()

    async def has_remains(self, log: Log, floor: Floor) -> bool:
        """Whether `sweep` has work. It deletes these two keys last, so a killed sweep is found again."""
        return (floor.position > 1 and await log.exists(floor.position - 1)) or (
            floor.root > 1 and await log.roots.exists(floor.root - 1)
        )

    async def sweep(self, log: Log, floor: Floor, pinned: Sequence[list[PageRef]]) -> None:
        """Delete what lies below the floor, oldest first, but for the pages of the trees `pinned`.

        Every process must have had time to hear of the floor.
        """
        if (first := await _first_remaining(log.exists, floor.position)) < floor.position:
            overlooked = range(max(1, first - _UNORDERED_DELETES), first)
            await self._deleter.log_files(map(log.key, overlooked), count=False)
            await self._deleter.log_files(map(log.key, range(first, floor.position - 1)))
            await self._deleter.log_files([log.key(floor.position - 1)])
        if (first := await _first_remaining(log.roots.exists, floor.root)) == floor.root:
            return
        kept = await log.roots.read(floor.root)
        later: TableRoot | None = None
        for number in range(first, floor.root):
            root, later = later, None
            # Another run has been here, or old history is damaged. A full pass finds the pages left.
            with suppress(LogDamaged):
                root = root or await log.roots.read(number)
                later = await log.roots.read(number + 1)
                if root.ref.tree != later.ref.tree:
                    await self.delete_pages(log, root.pages, [later.pages, kept.pages, *pinned])
            await self._deleter.log_files([log.roots.key(number)])

    async def delete_pages(self, log: Log, refs: Sequence[PageRef], trees: list[list[PageRef]]) -> None:
        """Those of `refs` and under them that none of `trees` has. A page outlives those it lists."""
        stale = [ref for ref in refs if not any([await self._has(log, tree, ref) for tree in trees])]
        for ref in stale:
            # If it is gone, a killed run has dealt with all that was under it.
            if ref.level and await log.store.stat(log.pages.key(ref.name)):
                await self.delete_pages(log, cast(list[PageRef], await log.pages.read(ref)), trees)
        await self._deleter.log_files(log.pages.key(ref.name) for ref in stale)

    async def _has(self, log: Log, tree: Sequence[PageRef], page: PageRef) -> bool:
        for ref in tree:
            if ref.name == page.name:
                return True
            if ref.level > page.level and ref.start <= page.start < ref.end:
                return await self._has(log, cast(list[PageRef], await self._pages.load(log, ref)), page)
        return False


async def _first_remaining(exists: Callable[[int], Awaitable[bool]], floor: int) -> int:
    """The start of the run of numbers that reaches up to `floor`."""

    async def exists_below(distance: int) -> bool:
        return distance < floor and await exists(floor - distance)

    return floor - await last_where(exists_below, 0)


def _root_of(page: PageRef) -> int:
    return int(page.name.partition(".")[0])


async def pages_under(log: Log, tree: Sequence[PageRef], after_root: int = 0) -> AsyncIterator[PageRef]:
    """Every page of a tree, less those under pages that were written by root `after_root`."""
    for ref in tree:
        yield ref
        if ref.level and _root_of(ref) > after_root:
            async for below in pages_under(log, cast(list[PageRef], await log.pages.read(ref)), after_root):
                yield below
