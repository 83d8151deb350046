"""What `gc` does for one log: delete its unneeded objects, raise its floor, and later delete below that."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from framewell_service.catalogue import Incarnation, catalogue
from framewell_service.catalogue.counts import counted_as_removed, put_removed
from framewell_service.errors import FlowNotFound, StoreFull
from framewell_service.index import Table
from framewell_service.keys import is_flow_log
from framewell_service.log import BelowFloor, Floor, Log, LogDamaged, Tip
from framewell_service.log.floor import elapsed
from framewell_service.maintenance.gc.deleting import Deleter, all_of
from framewell_service.maintenance.gc.horizon import Horizons
from framewell_service.maintenance.gc.listing import Listing
from framewell_service.maintenance.gc.objects import FlowObjects
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.maintenance.gc.reading import Logs, OpenFlow, Unreadable, reading
from framewell_service.maintenance.gc.references import References
from framewell_service.maintenance.gc.report import Report
from framewell_service.maintenance.gc.schedule import AT_ONCE
from framewell_service.maintenance.gc.snapshots import EndedSnapshots
from framewell_service.maintenance.gc.trimming import Trimmer, pages_under
from framewell_service.services import Services
from framewell_service.timeline.removals import read_removals

_SWEEPS_AT_ONCE = 8


class _Sweep(NamedTuple):
    ready: float
    log: Log
    floor: Floor
    due: float
    """The log's time in the schedule, once this is done."""


class Visitor:
    def __init__(
        self,
        services: Services,
        logs: Logs,
        horizons: Horizons,
        deleter: Deleter,
        report: Report,
        *,
        dry_run: bool,
    ) -> None:
        self._services = services
        self._horizons = horizons
        self._deleter = deleter
        self._report = report
        self._dry_run = dry_run
        self.logs = logs
        self._references = References(services.catalogue, self.logs, horizons, deleter)
        self._trimmer = Trimmer(deleter, horizons.between_floors, services.settings.tail_idle)
        self._pins = Pins(services.tables, services.catalogue)
        self.ended_snapshots = EndedSnapshots(
            services, horizons, deleter, self._trimmer, self._objects_of, self.skip
        )
        self._sweeps: deque[_Sweep] = deque()
        self._listing: Listing | None = None
        self.times: dict[str, float] = {}
        """When the visited logs are next due. The caller takes these and saves them."""

    def use(self, listing: Listing) -> None:
        self._listing, self.logs.last_listed = listing, listing.last_position

    async def visit(self, log: str) -> None:
        self._report.logs += 1
        self.times[log] = AT_ONCE
        try:
            if not is_flow_log(log):
                await self._visit_own(self._services.tables.open(log))
            elif flow := await self._services.catalogue.incarnation(log):
                await self._visit_flow(flow)
            else:
                with reading(log):
                    end = await self._services.tables.open(log).log.end()
                await self.check_is_stray(log, end)
                self.times[log] = math.inf
        except Unreadable as error:
            await self.skip(error)
        except BelowFloor:
            # Another run has trimmed a log under this one.
            self.times[log] = AT_ONCE

    async def check_is_stray(self, log: str, end: int) -> None:
        """A flow's log gets a second entry only once the catalogue names it. `end` must be read first."""
        table = self._services.catalogue.table
        if end > 1 and await self._services.catalogue.incarnation(log) is None:
            lost = (await table.view()).position + 1
            found = LogDamaged(
                table.log.key(lost), f"is missing, since the catalogue has no flow for log {log}"
            )
            raise await self.logs.record(table, found, Tip(lost))

    async def skip(self, error: Unreadable) -> None:
        if error.log == catalogue.LOG:
            raise error.cause
        flow = await self._services.catalogue.incarnation(error.log)
        self._report.skipped[error.log] = f"{f'flow {flow.flow_id}' if flow else f'log {error.log}'}: {error}"

    async def sweep(self, *, wait: bool) -> None:
        """Delete below the floors that every process has had time to hear of, or with `wait`, below all."""
        while self._sweeps and (wait or self._sweeps[0].ready <= elapsed()):
            some = [self._sweeps.popleft() for _ in range(min(_SWEEPS_AT_ONCE, len(self._sweeps)))]
            await all_of(map(self._sweep, some))

    async def _visit_own(self, table: Table) -> None:
        with reading(table.log.name):
            position = (await self.logs.view(table)).position
        await self._trim(table, position, math.inf, ended=False)

    def _objects_of(self, flow: Incarnation) -> FlowObjects:
        return FlowObjects(flow, self._references, self._deleter, self._services.object_directory)

    async def _visit_flow(self, flow: Incarnation) -> None:
        objects = self._objects_of(flow)
        is_long_gone = flow.deleted is not None and flow.deleted <= (await self._horizons.of(flow.id)).time
        try:
            opened = await self.logs.open_flow(flow)
        except Unreadable:
            if not is_long_gone:
                raise
            # Deleting a damaged flow is a way to be rid of it. Only a listing can show its objects.
            opened = None
        due, ended = math.inf, False
        if opened:
            horizon = await self._horizons.of(flow.id, opened.position)
            if (deleted := opened.head.deleted) is not None and not (ended := deleted <= horizon.time):
                due = deleted
            elif deleted is None or opened.horizon < opened.head.deleted_position:
                with reading(flow.id), suppress(StoreFull):
                    await self._trimmer.fold_first(opened.table, horizon, ended=ended)
        if self._listing:
            waiting_bytes = await objects.collect_listed(self._listing, opened)
            self._report.waiting_bytes += waiting_bytes
        if opened is None:
            await all_of(map(self.skip, objects.unreadable.values()))
            self.times[flow.id] = math.inf
            return
        # A dry run has counted each object once already, among those of its owner.
        if not self._dry_run:
            await self._update_catalogue(flow, opened)
            due = min(due, await objects.collect_released(opened, horizon))
            if ended:
                ended = await objects.pass_horizon(opened, opened.head.deleted_position)
                await objects.collect_used_by(opened.rows)
            if ended:
                with suppress(StoreFull):
                    await self._services.catalogue.forget_deleted(flow.flow_id, flow.id)
            if ended or deleted is None:
                await self._recount_removed(opened, horizon.time)
        if objects.is_held_back:
            due = AT_ONCE
        for error in objects.unreadable.values():
            await self.skip(error)
            due = AT_ONCE
        # A deleted flow's last rows are what names its objects, so they stay until all have been judged.
        if (deleted is None and flow.id not in objects.unreadable) or (ended and not objects.unreadable):
            await self._trim(opened.table, opened.position, due, ended=ended)
        else:
            self.times[flow.id] = due

    async def _update_catalogue(self, flow: Incarnation, opened: OpenFlow) -> None:
        """A process may have died between changing the flow's log and telling the catalogue."""
        flows = self._services.flows
        record = None if flow.deleted is not None else await flows.catalogue.flow(flow.flow_id)
        if record and record.incarnation == flow.id:
            with suppress(FlowNotFound, StoreFull):
                if opened.head.deleted is not None:
                    await flows.catalogue.remove_flow(flow.flow_id, flow.id)
                elif record.version < opened.head.version:
                    await flows.copy_to_catalogue(await flows.open(record.id))

    async def _recount_removed(self, opened: OpenFlow, collected_until: float) -> None:
        """Take what has been collected out of the catalogue's totals, since `gc` wakes no idle flow."""
        table, log, size = self._services.catalogue.table, opened.table.log.name, 0
        if counted := await counted_as_removed(table.view_from(0), log):
            with reading(log):
                async for removal in read_removals(opened.rows, newest_first=True):
                    if removal.time > collected_until and not (removal.log or removal.is_undone):
                        size += removal.size
            with suppress(StoreFull):
                if size < counted and await self._deleter.may_change():
                    await table.commit(lambda rows: put_removed(rows, log, size))

    async def _trim(self, table: Table, position: int, due: float, *, ended: bool) -> None:
        log, horizon = table.log, await self._horizons.of(table.log.name, position)
        with reading(log.name):
            try:
                floor, history = await self._trimmer.raise_floor(table, horizon, ended=ended)
                due = min(due, history + self._horizons.cutoff - horizon.history)
            except StoreFull:
                floor, due = await log.floors.refresh(), AT_ONCE
        if self._listing:
            async for key in self._pins.keys(log):
                self._listing.add_page_in_use(key)
        with reading(log.name):
            if await self._has_listed_remains(log, floor) or await self._trimmer.has_remains(log, floor):
                # Race: an idle writer creates a removed entry's number again. No process trusts its last read
                # of the floor for this long.
                wait = 0 if self._dry_run else log.floors.period
                self._sweeps.append(_Sweep(elapsed() + wait, log, floor, due))
            else:
                self.times[log.name] = due

    async def _has_listed_remains(self, log: Log, floor: Floor) -> bool:
        if self._listing is None:
            return False
        if self._listing.has_pages(log.name, floor.root):
            async for ref in pages_under(log, (await log.roots.read(floor.root)).pages):
                self._listing.add_page_in_use(log.pages.key(ref.name))
        return next(self._listing.below(log.name, floor), None) is not None

    async def _sweep(self, sweep: _Sweep) -> None:
        log = sweep.log
        await asyncio.sleep(sweep.ready - elapsed())
        try:
            pinned = await self._pins.states(log.name)
            with reading(log.name):
                # This raises if the log has been found damaged during the wait.
                await log.floors.current()
                for root in (state.root for state in pinned if state.root.number < sweep.floor.root):
                    if await self._deleter.may_change():
                        await log.roots.keep_pinned(root)
                if self._listing:
                    await self._deleter.log_files(self._listing.below(log.name, sweep.floor))
                if not self._dry_run:
                    await self._trimmer.sweep(log, sweep.floor, [state.tree for state in pinned])
            self.times[log.name] = sweep.due
        except StoreFull:
            self.times[log.name] = AT_ONCE
        except Unreadable as error:
            await self.skip(error)
