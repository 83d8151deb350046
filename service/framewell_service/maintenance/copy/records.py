"""Copying a log's stored records byte for byte, each after all that it names."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar, cast

from framewell_service.log import Entry, Floor, Log, LogDamaged, PageRef, RootRef, TableRoot, format1
from framewell_service.log.create import create_once
from framewell_service.log.record import encode, fetch
from framewell_service.maintenance.copy.target import NotTheCopy, Target
from framewell_service.maintenance.copy.together import for_each

T = TypeVar("T")
BeforeRows = Callable[[Sequence[bytes]], Awaitable[None]]
"""Brings to the target whatever these rows name."""

_PAGES_AT_ONCE = 4


class RecordCopier:
    """The source's records are parsed, and so checked, as they are read."""

    def __init__(self, source: Log, log: Log, target: Target) -> None:
        self._source = source
        self._log = log
        self._target = target

    async def read_entry(self, position: int) -> tuple[bytes, Entry]:
        """It may not be durable yet. Settle the last of a run before copying any."""
        return await self._fetch(self._source.key(position), partial(self._source.parse, position))

    async def read_root(self, number: int) -> tuple[bytes, TableRoot]:
        roots = self._source.roots
        return await self._read(roots.key(number), partial(roots.parse, number))

    async def write_entry(self, position: int, data: bytes) -> None:
        await self._target.confirm()
        if not await create_once(self._log.store, self._log.key(position), data):
            await self._target.confirm(within=0)
            raise NotTheCopy(
                f"{self._log.store.url} has been written to since it was copied: its "
                f"{self._log.key(position)} is not the source's. Copy into an empty place."
            )

    async def write(self, key: str, data: bytes) -> None:
        await self._target.confirm()
        await self._log.store.put(key, data)

    async def copy_pages(
        self, refs: Sequence[PageRef], old: Sequence[PageRef], before: BeforeRows | None
    ) -> None:
        """The target has the pages `old`. A page that is there has all that is under it, and its objects."""
        pages, kept = self._source.pages, {ref.name for ref in old}

        async def copy(ref: PageRef) -> None:
            if await self._log.store.stat(key := pages.key(ref.name)):
                await self._log.store.settle(key)
                return
            data, page = await self._read(key, partial(pages.parse, ref))
            if ref.level:
                replaced = [
                    o for o in old if o.level == ref.level and o.start < ref.end and ref.start < o.end
                ]
                lists = cast(list[list[PageRef]], await asyncio.gather(*map(self._log.pages.read, replaced)))
                await self.copy_pages(
                    cast(list[PageRef], page), [below for some in lists for below in some] or old, before
                )
            elif before:
                await before(cast(list[bytes], page))
            await self.write(key, data)

        at_once = 1 if any(ref.level for ref in refs) else _PAGES_AT_ONCE
        await for_each((ref for ref in refs if ref.name not in kept), copy, at_once)

    async def copy_pinned(self, ref: RootRef, before: BeforeRows) -> None:
        """To the key at which trimming spares it. A root that the target has came with all that it names."""
        try:
            root = await self._log.roots.read_pinned(ref)
        except LogDamaged:
            root = await self._source.roots.read_pinned(ref)
            await self.copy_pages(root.pages, [], before)
            await before(root.adds)
        await self.write(self._log.roots.pinned_key(ref.number), encode(root, ref.tip.commit))

    async def copy_snapshot(self, floor: Floor, before: BeforeRows | None) -> None:
        """Format 1's rows at a floor."""
        for key in (format1.snapshot_key(self._log.name, floor, part) for part in range(floor.parts)):
            if not await self._log.store.stat(key):
                data, part = await self._read(key, partial(Entry.decode, key))
                if before:
                    await before(part.adds)
                await self.write(key, data)

    async def copy_checkpoints(self, position: int) -> None:
        """Those of format 1 that end at `position`. The entries stand in for one that is lost."""
        for key in format1.checkpoint_keys(self._log.name, position):
            try:
                data, _ = await self._read(key, partial(Entry.decode, key))
            except LogDamaged:
                continue
            await self.write(key, data)

    async def _read(self, key: str, parse: Callable[[bytes], T]) -> tuple[bytes, T]:
        found = await self._fetch(key, parse)
        # A folder shows a file before it is synced, and the copy must never get ahead of the source.
        await self._source.store.settle(key)
        return found

    async def _fetch(self, key: str, parse: Callable[[bytes], T]) -> tuple[bytes, T]:
        if (found := await fetch(self._source.store, key, lambda data: (data, parse(data)))) is None:
            raise LogDamaged(key, "is missing")
        return found
