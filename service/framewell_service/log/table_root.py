"""Roots: all of a table's rows at one log position, so that a reader needs only the entries after it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from framewell_service.keys import spread
from framewell_service.log import record
from framewell_service.log.create import create_once
from framewell_service.log.entry import Tip
from framewell_service.log.page import PageRef
from framewell_service.log.record import LogDamaged
from framewell_service.log.search import last_where
from framewell_service.store import Store


class RootRef(NamedTuple):
    """Which root. The default stands for the empty table, before the first."""

    number: int = 0
    tip: Tip = Tip()
    tree: str = ""
    """A random id of its list of pages. Roots that share it differ only in the changes laid over them."""


class TableRoot(msgspec.Struct, array_like=True):
    """The rows are those of `pages`, less `drops`, plus `adds`. A small table has no pages."""

    ref: RootRef = RootRef()
    time: float = 0
    """Of the entry at its position."""
    is_chained: bool = False
    """Whether that entry names the one before it, as all later ones then must."""
    pages: list[PageRef] = []
    drops: list[tuple[bytes, bytes]] = []
    adds: list[bytes] = []


class TableRoots:
    """Numbered from 1 and made with put-if-absent. Each is built on the pages of the one before."""

    def __init__(self, store: Store, log: str) -> None:
        self._store = store
        self._log = log

    def key(self, number: int) -> str:
        return spread(f"root.{self._log}.{number}")

    def parse(self, number: int, data: bytes) -> TableRoot:
        root = record.decode(self.key(number), data, TableRoot)
        if root.ref.number != number:
            raise ValueError(f"it holds root {root.ref.number}")
        return root

    async def read(self, number: int) -> TableRoot:
        key, parse = self.key(number), partial(self.parse, number)
        if (root := await record.fetch(self._store, key, parse) if number else TableRoot()) is None:
            raise LogDamaged(key, "is missing")
        # A folder shows a file before it is synced, and its writer may have died in between.
        if number:
            await self._store.settle(key)
        return root

    def pinned_key(self, number: int) -> str:
        """Where `gc` moves a pinned root once the floor has passed it, so that roots stay an unbroken run."""
        return spread(f"pinned.{self._log}.{number}")

    async def read_pinned(self, ref: RootRef) -> TableRoot:
        # In this order, since a root that is moved is written before it is deleted.
        with suppress(LogDamaged):
            if (root := await self.read(ref.number)).ref == ref:
                return root
        key = self.pinned_key(ref.number)
        moved = await record.fetch(self._store, key, lambda data: record.decode(key, data, TableRoot))
        if moved is None or moved.ref != ref:
            raise LogDamaged(key, f"is missing, and {self.key(ref.number)} cannot stand in for it")
        return moved

    async def keep_pinned(self, ref: RootRef) -> None:
        """Put a root where trimming spares it. It may be there already."""
        if await self._store.stat(key := self.pinned_key(ref.number)):
            await self._store.settle(key)
        else:
            await self._store.put(key, record.encode(await self.read_pinned(ref), ref.tip.commit))

    async def exists(self, number: int) -> bool:
        return await self._store.stat(self.key(number)) is not None

    async def newest(self, known: int) -> int:
        """`known` must not be below the floor's root, since `gc` deletes those."""
        return await last_where(self.exists, known)

    async def create(self, root: TableRoot) -> bool:
        """False if another root has its number."""
        data = await asyncio.to_thread(record.encode, root, root.ref.tip.commit)
        return await create_once(self._store, self.key(root.ref.number), data)
