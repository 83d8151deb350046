"""One log. Entry n+1 is created with put-if-absent, so the store itself orders the writers."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial

from framewell_service.errors import Unavailable
from framewell_service.keys import spread
from framewell_service.log.create import create_once
from framewell_service.log.entry import Entry, Tip
from framewell_service.log.floor import Floors, elapsed
from framewell_service.log.hint import Hint, read_hint, write_hint
from framewell_service.log.page import Pages
from framewell_service.log.record import HEADER, LogDamaged, fetch
from framewell_service.log.search import last_where
from framewell_service.log.table_root import RootRef, TableRoots
from framewell_service.store import Changed, Missing, Store

_READ_AHEAD_BYTES = 16 << 20
_MOST_AT_ONCE = 16


class BelowFloor(Exception):
    """What comes after this position may be gone: start again from the floor's root."""


class Log:
    def __init__(self, store: Store, name: str, period: float, clock: Callable[[], float] = elapsed) -> None:
        self.name = name
        self.store = store
        self.floors = Floors(store, name, period, clock)
        self.roots = TableRoots(store, name)
        self.pages = Pages(store, name)

    def key(self, position: int) -> str:
        return spread(f"log.{self.name}.{position}")

    def rescue_key(self, position: int) -> str:
        """Where Redis's copy of an entry is saved when the log is found damaged, for a repair to use."""
        return spread(f"rescued.{self.name}.{position}")

    async def read_hint(self) -> Hint:
        hint = await read_hint(self.store, self.name)
        self.floors.learn(hint.floor)
        return hint

    async def write_hint(self, root: RootRef, *, is_idle: bool) -> None:
        await write_hint(self.store, self.name, Hint(self.floors.known, root, is_idle))

    async def append(self, entry: Entry) -> bool:
        """False if the log has moved on, so that the writer must catch up and validate again."""
        if not await self._above_floor(entry.after):
            return False
        won = await create_once(self.store, self.key(entry.position), entry.encoded)
        # Race: `gc` deleted this number while we were paused, and we have just created it again.
        if won and not await self._above_floor(entry.after):
            raise Unavailable("The log was trimmed during the write, which may not have counted. Try again.")
        return won

    async def ends_at(self, position: int) -> bool:
        # The floor is read second: an entry may be absent because it was trimmed.
        return not await self.exists(position + 1) and await self._above_floor(position)

    def ends_at_once(self, position: int) -> bool:
        """`ends_at`, but also false if that would have to wait."""
        if not self.store.lacks_at_once(self.key(position + 1)):
            return False
        floor = self.floors.at_hand
        return floor is not None and floor.position <= position

    async def entry(self, position: int) -> Entry | None:
        return await fetch(self.store, self.key(position), partial(self.parse, position))

    def parse(self, position: int, data: bytes) -> Entry:
        entry = Entry.decode(self.key(position), data)
        if entry.position != position:
            raise ValueError(f"it holds position {entry.position}")
        return entry

    async def check_has(self, tip: Tip) -> None:
        """Raise unless the store has the very entry that Redis or this process saw."""
        with suppress(Missing, Changed):
            header = await self.store.get(self.key(tip.position), 0, HEADER.size)
            if HEADER.unpack(header)[2] == tip.commit.encode():
                return
        if (entry := await self.entry(tip.position)) is None or entry.tip != tip:
            await self.check_floor(tip.position)
            raise self.replaced(tip.position) if entry else self.missing(tip.position)

    async def check_no_gap(self, position: int, look_to: int) -> None:
        """Raise if the entry after `position` is missing, though one up to `look_to` is there.

        Race: commits or a trim land between the reads, and look like damage. So the witness is read first,
        then the absent key, then the floor.
        """
        beyond = await asyncio.gather(*map(self.exists, range(position + 2, look_to + 1)))
        if any(beyond) and not await self.exists(position + 1):
            await self.check_floor(position)
            raise self.missing(position + 1)

    async def entries(self, position: int, until: int) -> AsyncGenerator[Entry]:
        """Each entry after `position`. `until` must be committed."""
        async for entry in self.replay(position, until=until):
            position = entry.position
            yield entry
        if position < until:
            if (await self.floors.refresh()).position > position:
                raise BelowFloor
            raise self.missing(position + 1)

    async def replay(
        self, position: int, *, until: float = math.inf, width: int = 1
    ) -> AsyncGenerator[Entry]:
        """The entries after `position`, up to `until` or the first that is absent. `width` are read first."""
        while position < until:
            wanted = range(position + 1, int(min(position + width, until)) + 1)
            found = await asyncio.gather(*map(self.entry, wanted))
            run = [entry for entry in found[: [*found, None].index(None)] if entry]
            rest = found[len(run) :]
            # The absent entry is asked for again, since it may have been written while the others were read.
            is_gap = any(rest) and not await self.exists(position + len(run) + 1)
            await self.check_floor(position)
            if run:
                # A folder shows an entry before it is synced. Each writer synced the one before its own.
                await self.store.settle(self.key(run[-1].position))
            for entry in run:
                yield entry
            position += len(run)
            if is_gap:
                raise self.missing(position + 1)
            if rest and not any(rest):
                return
            largest = max((entry.size for entry in run), default=0)
            width = max(1, min(4 * width, _MOST_AT_ONCE, _READ_AHEAD_BYTES // (largest + 1)))

    async def end(self, position: int = 0) -> int:
        """The last position, which is known to be `position` or later."""
        return await last_where(self.exists, max(position, (await self.floors.current()).position))

    async def position_at(self, time: float) -> int:
        """The last position that was written by `time`, or the floor if that is later."""

        async def is_by(position: int) -> bool:
            entry = await self.entry(position)
            return entry is not None and entry.time <= time

        return await last_where(is_by, (await self.floors.current()).position)

    async def check_floor(self, position: int) -> None:
        if not await self._above_floor(position):
            raise BelowFloor

    def missing(self, position: int) -> LogDamaged:
        return LogDamaged(self.key(position), "is missing from its log")

    def replaced(self, position: int) -> LogDamaged:
        return LogDamaged(self.key(position), "is not the entry that was first written there")

    async def exists(self, position: int) -> bool:
        return await self.store.stat(self.key(position)) is not None

    async def _above_floor(self, position: int) -> bool:
        return (await self.floors.current()).position <= position
