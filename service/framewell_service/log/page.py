"""Pages: immutable runs of a table's sorted rows, in a tree whose top is listed in a root."""

import asyncio
import secrets
import zlib
from functools import partial
from typing import cast

import msgspec

from framewell_service.keys import spread
from framewell_service.log import record
from framewell_service.log.record import LogDamaged
from framewell_service.store import Store


class PageRef(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: str
    """`NUMBER.NONCE`, where NUMBER is the root that it was written for."""
    level: int
    """0 for a page of rows. A higher page lists pages of the level below."""
    start: bytes
    end: bytes
    """Every row under it lies from `start` up to, but not including, `end`."""
    rows: int
    weight: int
    """The sum of those rows' weights. In a flow, a segment's row weighs as much as it has frames."""
    crc: int


Page = list[bytes] | list[PageRef]


class Pages:
    def __init__(self, store: Store, log: str) -> None:
        self._store = store
        self._log = log

    def key(self, name: str) -> str:
        return spread(f"page.{self._log}.{name}")

    def parse(self, ref: PageRef, data: bytes) -> Page:
        if zlib.crc32(data) != ref.crc:
            raise ValueError("it fails its CRC")
        return cast(
            Page, record.decode(self.key(ref.name), data, list[PageRef] if ref.level else list[bytes])
        )

    async def read(self, ref: PageRef) -> Page:
        key = self.key(ref.name)
        if (page := await record.fetch(self._store, key, partial(self.parse, ref))) is None:
            raise LogDamaged(key, "is missing")
        return page

    async def write(self, page: Page, root_number: int) -> tuple[str, int]:
        """The new page's name and CRC.

        Race: `gc` meets a page that no root names yet. It spares every page whose number is above the
        floor's root, and once that root exists, no later one can name a lower page that it does not.
        """
        name, data = f"{root_number}.{secrets.token_hex(8)}", await asyncio.to_thread(record.encode, page)
        await self._store.put(self.key(name), data)
        return name, zlib.crc32(data)
