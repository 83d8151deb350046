"""The copier's own table in the target. Each note is committed before the write that makes it necessary."""

import time
from collections.abc import AsyncIterator, Collection

from msgspec.structs import replace

from framewell_service.index import Query, Tables, Transaction, prefix_end
from framewell_service.services import Services
from framewell_service.timeline.rows import frames_in_row

LOG = "copy"
AHEAD = b"ahead/"
"""`LOG`: the flow's log may rely on catalogue rows that have not been copied. A promotion adds them."""
LACKING = b"lacking/"
"""`LOG/OBJECT`: the log names an object that the source has lost or holds wrong. Later runs try again."""
LACKING_PIN = b"lacking-pin/"
"""`LOG/SNAPSHOT`: the same for the root that the snapshot keeps of that log, or a page under it."""
DIVERGED = b"diverged/"
"""`LOG`: the copy has entries that the source has lost, and a floor there must not wipe them out."""


class Notes:
    def __init__(self, target: Services) -> None:
        # Every other table of a copy refuses commits.
        as_its_own = replace(target.root, copy_of="")
        self._tables = Tables(target.store, as_its_own, None, target.settings, frames_in_row)
        self.table = self._tables.open(LOG)
        self.diverged: set[str] = set()
        self.made = 0
        """Rises whenever this process adds notes."""

    async def load(self) -> None:
        self.diverged = {log async for page in self.pages(DIVERGED) for log in page}

    async def set_diverged(self, log: str, has_diverged: bool) -> None:
        if has_diverged and log not in self.diverged:
            await self.add(DIVERGED, [log])
            self.diverged.add(log)
        elif log in self.diverged and not has_diverged:
            await self.remove(DIVERGED, [log], time.time())
            self.diverged.discard(log)

    async def add(self, kind: bytes, names: Collection[str]) -> None:
        async def change(rows: Transaction) -> None:
            for name in names:
                rows.put(kind + name.encode(), b"%r" % time.time())

        if names:
            await self.table.commit(change)
            self.made += 1

    async def remove(self, kind: bytes, names: Collection[str], made_before: float) -> None:
        """A note that has been made again since `made_before` stays."""
        keys = [kind + name.encode() for name in names]

        async def change(rows: Transaction) -> None:
            for key, made in zip(keys, await rows.get_many(keys), strict=True):
                if made and float(made) < made_before:
                    rows.delete(key)

        if keys:
            await self.table.commit(change)

    async def pages(self, kind: bytes) -> AsyncIterator[list[str]]:
        async for page in (await self.table.view()).pages(Query(kind, prefix_end(kind), 1024)):
            yield [key.removeprefix(kind).decode() for key, _ in page]

    async def close(self) -> None:
        await self._tables.close()
