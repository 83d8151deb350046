"""Roots: all of a table's rows at one log position, so that a reader needs only the entries after it."""

import asyncio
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

    async def read(self, number: int) -> TableRoot:
        key = self.key(number)

        def parse(data: bytes) -> TableRoot:
            root = record.decode(key, data, TableRoot)
            if root.ref.number != number:
                raise ValueError(f"it holds root {root.ref.number}")
            return root

        if (root := await record.fetch(self._store, key, parse) if number else TableRoot()) is None:
            raise LogDamaged(key, "is missing")
        # A folder shows a file before it is synced, and its writer may have died in between.
        if number:
            await self._store.settle(key)
        return root

    async def exists(self, number: int) -> bool:
        return await self._store.stat(self.key(number)) is not None

    async def newest(self, known: int) -> int:
        """`known` must not be below the floor's root, since `gc` deletes those."""
        return await last_where(self.exists, known)

    async def create(self, root: TableRoot) -> bool:
        """False if another root has its number."""
        data = await asyncio.to_thread(record.encode, root, root.ref.tip.commit)
        return await create_once(self._store, self.key(root.ref.number), data)
