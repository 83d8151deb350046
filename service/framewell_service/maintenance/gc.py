"""Reclaiming what nothing needs. Any number of runs may overlap, and one may be killed at any instant."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from framewell.model.words import counted
from framewell_service.errors import Damaged, FlowNotFound, StoreFull
from framewell_service.index import Table, Transaction
from framewell_service.keys import is_flow_log, object_key, origin_of, parts_of
from framewell_service.maintenance import trimming
from framewell_service.maintenance.gc_hold import check_not_held
from framewell_service.maintenance.inventory import OWN_LOGS, Inventory, take_inventory
from framewell_service.maintenance.references import References
from framewell_service.objects.rows import release_key
from framewell_service.services import Services
from framewell_service.store import Stat
from framewell_service.timeline import rows
from framewell_service.webhooks.registry import GIVE_UP_SECONDS, active_webhooks

_STRAY_SECONDS = 3600
"""The least age of something that no deadline covers, however short the grace period."""
_DELETES_AT_ONCE = 32
_ROWS_PER_COMMIT = 5000


@dataclass
class Reclaimed:
    objects: int = 0
    object_bytes: int = 0
    uploads: int = 0
    log_files: int = 0
    unowned: int = 0
    """Objects of flows that the catalogue has never heard of. They are kept."""

    def __str__(self) -> str:
        return (
            f"{counted(self.objects, 'object')} ({self.object_bytes:,} bytes), "
            f"{counted(self.uploads, 'unfinished upload')} "
            f"and {counted(self.log_files, 'old log file')}"
        )


class Collector:
    def __init__(self, services: Services, grace: float, *, dry_run: bool = False) -> None:
        """`services` has no Redis, so that all it reads comes from the logs."""
        self._services = services
        self._store = services.store
        self._dry_run = dry_run
        self._started = time.time()
        self._cutoff = self._started - grace
        self._stray_cutoff = min(self._cutoff, self._started - _STRAY_SECONDS)
        self._reclaimed = Reclaimed()

    async def run(self) -> Reclaimed:
        services = self._services
        await check_not_held(self._store)
        # Listed first, so that whatever is written from here on is no candidate.
        inventory = await take_inventory(self._store)
        for name in OWN_LOGS:
            table = services.tables.open(name)
            inventory.logs[name].check_reached(table.log, (await table.view()).position)
        registered = [entry async for entry in services.object_directory.entries()]
        references = References(services.tables, services.catalogue, inventory, self._cutoff)
        await references.survey()
        strays = self._strays(inventory, references)

        await check_not_held(self._store)
        await self._delete_objects(inventory, references)
        await self._abort_uploads(references)
        if not self._dry_run:
            stale = {key: value for key, value, name in registered if references.is_garbage(name)}
            # These write, and can wait for the next run. A full store must still get all the room it can.
            with contextlib.suppress(StoreFull):
                await _drop_rows(services.object_directory.table, stale)
                await self._tidy_flows(references)
        await self._delete_log_files(strays + await self._trim(inventory, references))
        return self._reclaimed

    def _strays(self, inventory: Inventory, references: References) -> list[Stat]:
        """Start-up probes, and the logs of flows that were never created, as when two raced for an id."""
        strays = list(inventory.probes)
        for name, files in inventory.logs.items():
            if name not in references.flows and is_flow_log(name):
                if files.last > 1:
                    raise Damaged(
                        f"The catalogue has no flow for log {name}, so it has lost entries. "
                        "Restore them from a backup."
                    )
                strays += files.entries.values()
        return [stat for stat in strays if stat.modified <= self._stray_cutoff]

    async def _delete_objects(self, inventory: Inventory, references: References) -> None:
        garbage = [name for name in inventory.objects if references.is_garbage(name)]
        await self._delete(map(object_key, garbage))
        self._reclaimed.objects = len(garbage)
        self._reclaimed.object_bytes = sum(inventory.objects[name] for name in garbage)
        self._reclaimed.unowned = sum(
            origin is None or origin.incarnation not in references.flows
            for origin in map(origin_of, inventory.objects)
        )

    async def _abort_uploads(self, references: References) -> None:
        async for upload in self._store.list_unfinished():
            match parts_of(upload.key):
                case ["object", name] if origin := origin_of(name):
                    owner = references.flows.get(origin.incarnation)
                    abandoned = origin.deadline <= self._cutoff or bool(
                        owner and references.is_long_gone(owner)
                    )
                case _:
                    abandoned = upload.started <= self._stray_cutoff
            if abandoned:
                self._reclaimed.uploads += 1
                if not self._dry_run:
                    await self._store.abort(upload)

    async def _tidy_flows(self, references: References) -> None:
        services = self._services
        for name, use in references.flows.items():
            incarnation = references.incarnations[name]
            if incarnation.deleted is not None:
                continue
            # A process may have died between changing the flow's log and telling the catalogue.
            record = await services.catalogue.flow(incarnation.flow_id)
            if use.deleted is not None:
                await services.catalogue.remove_flow(incarnation.flow_id, name)
                continue
            if record and record.incarnation == name and record.version < use.version:
                with contextlib.suppress(FlowNotFound):
                    await services.flows.copy_to_catalogue(await services.flows.open(record.id))
            spent = {
                release_key(released): rows.encode(at)
                for released, at in use.released.items()
                if (origin := origin_of(released)) and max(at, origin.deadline) <= self._cutoff
            }
            await _drop_rows(services.tables.open(name), spent)

    async def _trim(self, inventory: Inventory, references: References) -> list[Stat]:
        cutoff = self._cutoff
        if await active_webhooks(self._services.catalogue):
            # Their events are read from the logs.
            cutoff = min(cutoff, self._started - 2 * GIVE_UP_SECONDS)
        stale: list[Stat] = []
        must_wait = False
        for name, files in inventory.logs.items():
            flow = references.flows.get(name)
            if (len(files.entries) <= 1 and not files.summaries and len(files.roots) <= 1) or not (
                flow or name in OWN_LOGS
            ):
                continue
            table, ended = self._services.tables.open(name), bool(flow and references.is_long_gone(flow))
            try:
                floor = await trimming.raise_floor(table, files, cutoff, ended=ended, dry_run=self._dry_run)
            except StoreFull:
                floor = await table.log.floors.refresh()
            except Damaged:
                if ended:
                    continue
                raise
            if found := await trimming.below(table.log, floor, files):
                stale += found
                must_wait |= floor.time > self._started - _STRAY_SECONDS
        # Race: an idle writer creates a removed entry's number again. No process trusts a floor this long.
        if must_wait and not self._dry_run:
            await asyncio.sleep(self._services.root.floor_period)
        return stale

    async def _delete_log_files(self, files: Sequence[Stat]) -> None:
        await self._delete(stat.key for stat in files)
        self._reclaimed.log_files = len(files)

    async def _delete(self, keys: Iterable[str]) -> None:
        left = iter(keys)
        while not self._dry_run and (batch := list(islice(left, _DELETES_AT_ONCE))):
            await asyncio.gather(*map(self._store.delete, batch))


async def _drop_rows(table: Table, stale: dict[bytes, bytes]) -> None:
    """Delete these rows, except those whose values have changed."""
    keys = list(stale)
    for at in range(0, len(keys), _ROWS_PER_COMMIT):

        async def change(
            transaction: Transaction, batch: list[bytes] = keys[at : at + _ROWS_PER_COMMIT]
        ) -> None:
            for key, value in zip(batch, await transaction.get_many(batch), strict=True):
                if value == stale[key]:
                    transaction.delete(key)

        await table.commit(change)
