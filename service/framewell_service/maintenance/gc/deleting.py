"""Every deletion of `gc`'s goes through here, and so honours a dry run and the hold after a repair."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from framewell_service.errors import StoreFull
from framewell_service.index import Table, Transaction
from framewell_service.keys import object_key, parts_of
from framewell_service.maintenance.gc.report import Report
from framewell_service.maintenance.gc_hold import check_not_held
from framewell_service.objects.copied_crc import copied_crc_key
from framewell_service.objects.remux_names import remux_key
from framewell_service.store import Store, Unfinished
from framewell_service.timeline.horizon import raise_horizon

T = TypeVar("T")

_AT_ONCE = 32
_KEYS_PER_CHECK = 1024


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    left = iter(items)
    while batch := list(islice(left, size)):
        yield batch


async def all_of(work: Iterable[Awaitable[None]]) -> None:
    """Raises the first failure, but only once the rest have ended, so that none outlives the run."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if outcome is not None:
            raise outcome


class Deleter:
    def __init__(self, store: Store, report: Report, *, dry_run: bool, was_copied: bool = False) -> None:
        self._was_copied = was_copied
        self._store = store
        self._report = report
        self._dry_run = dry_run
        self._counting = asyncio.Lock()

    async def may_change(self) -> bool:
        """Ask between judging and changing. Raises if `gc` has been held meanwhile."""
        if not self._dry_run:
            await check_not_held(self._store)
        return not self._dry_run

    async def raise_horizon(self, table: Table, position: int) -> int:
        """Returns the flow's horizon, which an undo under way may hold lower. Raises in a full store."""
        if not await self.may_change():
            return position
        return await table.commit(lambda transaction: raise_horizon(transaction, position))

    async def objects(self, names: Sequence[str]) -> None:
        for keys in batches(map(object_key, names), _AT_ONCE):
            # Two flows may have released one object, which must count once.
            async with self._counting:
                found = list(filter(None, await asyncio.gather(*map(self._store.stat, keys))))
                if found and await self.may_change():
                    if self._was_copied:
                        crcs = (copied_crc_key(parts_of(stat.key)[1]) for stat in found)
                        await asyncio.gather(*map(self._store.delete, crcs))
                    await asyncio.gather(*(self._delete_remux(parts_of(stat.key)[1]) for stat in found))
                    await asyncio.gather(*(self._store.delete(stat.key) for stat in found))
            self._report.objects += len(found)
            self._report.object_bytes += sum(stat.size for stat in found)

    async def _delete_remux(self, name: str) -> None:
        # Few objects have one, and a versioned bucket keeps a marker even for an absent key that is deleted.
        if await self._store.stat(remux_key(name)):
            await self._store.delete(remux_key(name))

    async def log_files(self, keys: Iterable[str], *, count: bool = True) -> None:
        """In order, but for those within a batch of 32."""
        for some in batches(keys, _KEYS_PER_CHECK):
            if await self.may_change():
                for batch in batches(some, _AT_ONCE):
                    await asyncio.gather(*map(self._store.delete, batch))
            self._report.log_files += len(some) if count else 0

    async def remuxes(self, keys: Iterable[str]) -> None:
        """They can be made again, so they are not counted as reclaimed."""
        await self.log_files(keys, count=False)

    async def upload(self, upload: Unfinished) -> None:
        if await self.may_change():
            await self._store.abort(upload)
        self._report.uploads += 1

    async def rows(self, table: Table, stale: Mapping[bytes, bytes]) -> None:
        """Except those whose values have changed. In a full store they wait for a later run."""

        async def change(transaction: Transaction) -> None:
            for key, value in zip(stale, await transaction.get_many(list(stale)), strict=True):
                if value == stale[key]:
                    transaction.delete(key)

        if stale and await self.may_change():
            with suppress(StoreFull):
                await table.commit(change)
