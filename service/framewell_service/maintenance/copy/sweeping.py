"""Deleting in the target what the source's `gc` has reclaimed.

Absence from the source is never enough, since it may be a loss. The logs of both stores must agree.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from framewell_service.catalogue import catalogue
from framewell_service.errors import Damaged, NewerFormat
from framewell_service.index import Table
from framewell_service.keys import object_key, parts_of
from framewell_service.log import BelowFloor, Floor, Log
from framewell_service.maintenance.copy.rounds import Copier
from framewell_service.maintenance.copy.target import Target
from framewell_service.maintenance.copy.together import for_each
from framewell_service.maintenance.gc.deleting import Deleter, batches
from framewell_service.maintenance.gc.horizon import Horizons
from framewell_service.maintenance.gc.listing import Listing, open_listing
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.maintenance.gc.reading import Logs, Unreadable
from framewell_service.maintenance.gc.references import References
from framewell_service.maintenance.gc.report import Report
from framewell_service.maintenance.gc.schedule import Schedule
from framewell_service.maintenance.gc.trimming import pages_under
from framewell_service.maintenance.gc_hold import read_hold
from framewell_service.objects import directory
from framewell_service.objects.copied_crc import copied_crc_key
from framewell_service.services import Services
from framewell_service.timeline.horizon import decode_horizon
from framewell_service.timeline.rows import HORIZON
from framewell_service.webhooks import cursors

_AT_ONCE = 16
_LONGEST_UPLOAD = 86400
_PAUSE_PER_KEY = 0.03
_PAUSE_PER_FLOW = 3.0
"""A sweep lists the target and reads each flow. These pauses make that cost the same a day at any size."""


async def sweep_if_due(copier: Copier) -> None:
    """After each full pass of the source's `gc`, and after its other runs as often as the size allows."""
    source, state, schedule = copier.source, copier.target.state, Schedule(copier.source.tables)
    try:
        last, full = await schedule.last_report(), await schedule.last_report(full=True)
    except (Damaged, NewerFormat):
        return  # `gc` reports this itself.
    if last is None or last.started <= state.swept or await read_hold(source.store) is not None:
        return
    if (full and full.started > state.swept) or time.time() >= state.next_sweep:
        cutoff = max(report.started - report.grace for report in (last, full) if report)
        with open_listing() as listing:
            pause = await _Sweep(copier, listing, cutoff).run()
        state.swept, state.next_sweep = last.started, time.time() + pause


async def abort_uploads(target: Target) -> None:
    """Those that a killed copier left. A recent one whose object is not there yet may be another's."""
    async for upload in target.store.list_unfinished():
        is_done = parts_of(upload.key)[:1] == ["object"] and await target.store.stat(upload.key)
        if is_done or upload.started < time.time() - _LONGEST_UPLOAD:
            await target.confirm()
            await target.store.abort(upload)


class _Sweep:
    def __init__(self, copier: Copier, listing: Listing, cutoff: float) -> None:
        self._copier = copier
        self._source = copier.source
        self._target = copier.target
        self._listing = listing
        self._keys = 0
        sides = self._target.services, self._source
        self._judges = [_judge_of(side, cutoff) for side in sides]
        self._pins = [Pins(side.tables, side.catalogue) for side in sides]

    async def run(self) -> float:
        """Returns how long to wait before the next."""
        listing, target = self._listing, self._target
        await listing.add_store(target.store, self._count_key)
        await listing.add_flows(target.services.catalogue.incarnations())
        # First, since it also copies `gc`'s own commits, which say what it may have deleted.
        await for_each(listing.flows(""), self._trim, _AT_ONCE)
        await for_each(listing.flows(""), self._sweep_objects, _AT_ONCE)
        for log in (catalogue.LOG, directory.LOG, cursors.LOG):
            await self._trim(log)
        await self._trim_notes()
        await self._delete(list(listing.probes(time.time() - _LONGEST_UPLOAD)))
        await abort_uploads(target)
        return self._keys * _PAUSE_PER_KEY + listing.count_flows("") * _PAUSE_PER_FLOW

    def _count_key(self) -> None:
        self._keys += 1

    async def _sweep_objects(self, log: str) -> None:
        # One unreadable log among those that may use an object keeps it.
        with suppress(Unreadable, BelowFloor):
            for sizes in self._listing.objects(log):
                names = list(sizes)
                for judge in self._judges:
                    if names:
                        names = [
                            name async for verdict in judge.judge(log, names) for name in verdict.garbage
                        ]
                if names and not await self._may_be_used_in_a_log_behind(log):
                    await for_each(names, self._delete_object, _AT_ONCE)

    async def _may_be_used_in_a_log_behind(self, owner: str) -> bool:
        behind = self._copier.behind
        return bool(behind) and any(
            [log in behind async for log in self._target.services.catalogue.possible_referrers(owner)]
        )

    async def _delete_object(self, name: str) -> None:
        if await self._source.store.stat(object_key(name)) is None:
            await self._delete([copied_crc_key(name)])
            await self._delete([object_key(name)])
            self._copier.tally.deleted += 1

    async def _trim(self, name: str) -> None:
        """Delete what lies below the log's floor, if that is the source's floor too."""
        await self._copier.finish(name)
        own, theirs = (
            Log(side.store, name, side.root.floor_period) for side in (self._target.services, self._source)
        )
        with suppress(Damaged, NewerFormat, Unreadable):
            await own.read_hint()
            if (floor := await own.floors.current()).position and name not in self._copier.behind:
                await theirs.read_hint()
                if floor.position <= (await theirs.floors.current()).position:
                    # The source's too: a pin may be on its way here. None can be made below its floor.
                    for pins, log in zip(self._pins, (own, theirs), strict=True):
                        async for key in pins.keys(log):
                            self._listing.add_page_in_use(key)
                    await self._delete_below(own, floor)

    async def _trim_notes(self) -> None:
        """Below the floor of an earlier sweep, which every copier has heard of by now."""
        table = self._copier.notes.table
        log, floor = table.log, await table.log.floors.refresh()
        if time.time() - floor.time > log.floors.period:
            await self._delete_below(log, floor)
            await table.fold()
            root = (await log.read_hint()).root
            if root.tip.position > floor.position:
                position, commit = root.tip
                await log.floors.publish(replace(floor, position=position, commit=commit, root=root.number))

    async def _delete_below(self, log: Log, floor: Floor) -> None:
        if self._listing.has_pages(log.name, floor.root):
            async for ref in pages_under(log, (await log.roots.read(floor.root)).pages):
                self._listing.add_page_in_use(log.pages.key(ref.name))
        for keys in batches(self._listing.below(log.name, floor), 1024):
            await self._delete(keys)

    async def _delete(self, keys: Sequence[str]) -> None:
        async def delete(key: str) -> None:
            await self._target.confirm()
            await self._target.store.delete(key)

        await for_each(keys, delete, _AT_ONCE)


class _Onlooker(Deleter):
    """Changes nothing, so that an object counts as garbage only below a horizon that `gc` has committed."""

    async def raise_horizon(self, table: Table, position: int) -> int:
        return decode_horizon(await table.read(lambda view: view.get(HORIZON)))


def _judge_of(services: Services, cutoff: float) -> References:
    logs, horizons = Logs(services.tables, None, dry_run=True), Horizons(time.time() - cutoff)
    return References(
        services.catalogue, logs, horizons, _Onlooker(services.store, Report(0, 0), dry_run=True)
    )
