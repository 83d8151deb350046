"""One run of `gc`: a full pass over a listing of the store, or a visit to the logs that are due."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from framewell_service.catalogue import catalogue
from framewell_service.catalogue.snapshots import count_parts
from framewell_service.errors import StoreFull, store_is_copy
from framewell_service.index.connection import Connection
from framewell_service.index.feed import Feed
from framewell_service.keys import origin_of, parts_of
from framewell_service.log.floor import elapsed
from framewell_service.maintenance.gc import schedule
from framewell_service.maintenance.gc.deleting import Deleter, all_of, batches
from framewell_service.maintenance.gc.horizon import Horizons
from framewell_service.maintenance.gc.listing import Listing, open_listing
from framewell_service.maintenance.gc.reading import Logs, Unreadable, reading
from framewell_service.maintenance.gc.report import Report
from framewell_service.maintenance.gc.schedule import AT_ONCE, FullPass, Place, Schedule
from framewell_service.maintenance.gc.visiting import Visitor
from framewell_service.maintenance.gc_hold import check_not_held
from framewell_service.mirror import mirror_to_wait_for
from framewell_service.objects import directory
from framewell_service.services import Services
from framewell_service.store import Unfinished
from framewell_service.webhooks import cursors
from framewell_service.webhooks.registry import active_webhooks

Progress = Callable[[str, int | None], Callable[[int], object]]
"""Begins a stage, given what it counts and how many there are. The function returned counts those done."""

_OWN_LOGS = (catalogue.LOG, directory.LOG, cursors.LOG, schedule.LOG)
_LONGEST_GRACE = 1e10
"""As good as for ever, which JSON cannot hold."""
_LOGS_AT_ONCE = 8
_LOGS_PER_SAVE = 2000
_SECONDS_PER_SAVE = 10.0


class Collector:
    def __init__(
        self,
        services: Services,
        grace: float,
        *,
        redis: Connection | None = None,
        dry_run: bool = False,
        progress: Progress = lambda unit, total: lambda done: None,
    ) -> None:
        """`services` has no Redis, so that all it reads comes from the logs.

        `redis` is only asked how far each log has got, which shows a loss of its last entries.
        """
        self._services = services
        self._dry_run = dry_run
        self._progress = progress
        grace = min(grace, _LONGEST_GRACE)
        self._horizons = Horizons(grace)
        self._report = Report(self._horizons.started, grace)
        self._deleter = Deleter(
            services.store, self._report, dry_run=dry_run, was_copied=bool(services.root.copy_of)
        )
        logs = Logs(services.tables, redis, dry_run=dry_run)
        self._visitor = Visitor(services, logs, self._horizons, self._deleter, self._report, dry_run=dry_run)
        self._schedule = Schedule(services.tables)
        self._place = Place()
        self._saved_at = elapsed()

    async def run(self, *, despite_hold: bool = False) -> Report:
        """A full pass. `despite_hold` is for a dry run: the hold stops any change all the same."""
        if not despite_hold:
            await check_not_held(self._services.store)
        await self._begin()
        return await self._full_pass()

    async def run_scheduled(self, feed: Feed, between_full_passes: float) -> Report:
        """Visit the logs that have changed or fallen due, or make a full pass if one is needed."""
        await check_not_held(self._services.store)
        await self._begin()
        place = self._place
        changed = await feed.changes(place.cursor)
        if changed.everything:
            place.listed, place.unfinished = 0, None
        is_saved = True
        for logs in batches(changed.logs.keys() - _OWN_LOGS, _LOGS_PER_SAVE):
            is_saved = is_saved and await self._save(dict.fromkeys(logs, AT_ONCE))
        if is_saved:
            place.cursor = changed.cursor
        if not is_saved or place.unfinished or time.time() - place.listed >= between_full_passes:
            return await self._full_pass()

        await self._visit([catalogue.LOG])
        async for logs in self._schedule.due(self._horizons.cutoff):
            await self._visit(logs)
        await self._visit(_OWN_LOGS[1:])
        return await self._finish()

    async def _begin(self) -> None:
        if self._services.root.is_copy:
            raise store_is_copy()
        self._horizons.mirror = await mirror_to_wait_for(self._services.store, self._services.settings)
        if await active_webhooks(self._services.catalogue):
            self._horizons.keep_history_for_webhooks()
        try:
            with reading(schedule.LOG):
                self._place = await self._schedule.place()
        except Unreadable as error:
            await self._visitor.skip(error)

    async def _full_pass(self) -> Report:
        report, place, after = self._report, self._place, ""
        report.is_full = True
        if place.unfinished and place.unfinished.grace == report.grace and not self._dry_run:
            report.is_resumed, after = True, place.unfinished.after
        with open_listing() as listing:
            await self._list(listing)
            count = self._progress("flows", listing.count_flows(after))
            for logs in batches(listing.flows(after), _LOGS_AT_ONCE):
                await self._visit(logs, FullPass(report.grace, logs[-1]))
                count(len(logs))
            await self._visit(_OWN_LOGS)
            await self._delete_strays(listing)
            await self._deleter.remuxes(listing.stale_remuxes())
            async for upload in self._services.store.list_unfinished():
                if await self._is_abandoned(upload):
                    await self._deleter.upload(upload)
            place.listed, place.unfinished = report.started, None
            return await self._finish()

    async def _list(self, listing: Listing) -> None:
        """The store comes first, so that whatever is written from then on is no candidate."""
        services, count = self._services, self._progress("keys", None)
        await listing.add_store(services.store, lambda: count(1))
        self._visitor.use(listing)
        await self._visitor.logs.view(services.catalogue.table)
        await listing.add_flows(services.catalogue.incarnations())
        for log in listing.unknown_logs():
            await self._visitor.check_is_stray(log, listing.last_position(log))
        self._report.unowned = listing.count_unowned()
        # The visit to this log reports it if it is unreadable.
        with suppress(Unreadable), reading(directory.LOG):
            await listing.add_directory(services.object_directory.entries())

    async def _visit(self, logs: Iterable[str], reached: FullPass | None = None) -> None:
        for some in batches(logs, _LOGS_AT_ONCE):
            await all_of(map(self._visitor.visit, some))
            await self._visitor.sweep(wait=False)
            self._place.unfinished = reached or self._place.unfinished
            if len(self._visitor.times) >= _LOGS_PER_SAVE or elapsed() - self._saved_at > _SECONDS_PER_SAVE:
                await self._save(self._take_times())

    async def _delete_strays(self, listing: Listing) -> None:
        """Start-up probes, and the logs of flows that were never created, as when two raced for an id."""
        await self._deleter.log_files(listing.probes(self._horizons.strays))
        # Race: a part of a snapshot's index is written just as the snapshot's pins are dropped.
        for snapshot in listing.indexed_snapshots():
            if not await self._services.catalogue.table.read(partial(count_parts, snapshot=snapshot)):
                await self._deleter.log_files(listing.index_parts(snapshot), count=False)
        for log in listing.unknown_logs():
            if await self._services.catalogue.incarnation(log) is None:
                await self._deleter.log_files(listing.files(log, self._horizons.strays))

    async def _is_abandoned(self, upload: Unfinished) -> bool:
        match parts_of(upload.key):
            case ["object", name] if origin := origin_of(name):
                owner = await self._services.catalogue.incarnation(origin.incarnation)
                ended = min(origin.deadline, (owner and owner.deleted) or origin.deadline)
                horizon = await self._horizons.of(origin.incarnation)
                return ended <= horizon.time and origin.incarnation not in self._report.skipped
        return upload.started <= self._horizons.strays

    async def _finish(self) -> Report:
        await self._visitor.sweep(wait=True)
        # A dry run has counted their objects already, from the listing.
        if not self._dry_run:
            await self._visitor.ended_snapshots.collect()
        self._report.finished = time.time()
        await self._save(self._take_times(), self._report)
        return self._report

    def _take_times(self) -> dict[str, float]:
        """The service's own logs are visited by every run, and so need no place in the schedule."""
        times, self._visitor.times = self._visitor.times, {}
        return {log: due for log, due in times.items() if log not in _OWN_LOGS}

    async def _save(self, times: Mapping[str, float], report: Report | None = None) -> bool:
        """A full store, or damage to `gc`'s own log, must not stop it from making room."""
        self._saved_at = elapsed()
        try:
            with suppress(StoreFull), reading(schedule.LOG):
                if await self._deleter.may_change():
                    await self._schedule.save(times, self._place, report)
                    return True
        except Unreadable as error:
            await self._visitor.skip(error)
        return False
