"""The logs of one store, and the flows that they belong to, as `scrub`, a repair and a rollback see them."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from framewell.media.origins import ambiguous_label
from framewell.model.words import counted
from framewell_service.catalogue import Incarnation, Record, Selection, catalogue
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.errors import BadRequest, Damaged, NewerFormat, NotFound, Unavailable
from framewell_service.index.connection import Connection
from framewell_service.index.damage import rescue_entries
from framewell_service.keys import is_flow_log
from framewell_service.log import LogDamaged, Tip
from framewell_service.log.floor import Damage
from framewell_service.maintenance.damage.checking import check_log
from framewell_service.maintenance.damage.listing import Listing, list_logs
from framewell_service.maintenance.damage.report import Gap, LogReport
from framewell_service.maintenance.damage.salvage import salvaged_rows
from framewell_service.maintenance.gc import schedule
from framewell_service.objects import directory
from framewell_service.services import Services
from framewell_service.timeline import rows
from framewell_service.timeline.tracks import track_ids
from framewell_service.webhooks import cursors

OWN_LOGS = (catalogue.LOG, directory.LOG, cursors.LOG, schedule.LOG)
"""The logs that are no flow's."""
_CLOCK_SKEW = 60


class Survey:
    def __init__(self, services: Services, redis: Connection | None, say: Callable[[str], None]) -> None:
        """`services` has no Redis. `redis` is only asked for the tip and the last entries of each log."""
        self.services = services
        self.say = say
        self.listing = Listing()
        self.flows: dict[str, Incarnation] = {}
        """By log, as the catalogue has them. Empty while it cannot be read."""
        self.has_catalogue = False
        self._redis = redis

    async def list_store(self, on_key: Callable[[], object] = lambda: None) -> None:
        self.listing = await list_logs(self.services.store, on_key)

    async def read_catalogue(self) -> None:
        """After the listing, so that it has every flow whose log had grown by then."""
        self.has_catalogue = False
        with suppress(Damaged, NewerFormat):
            self.flows = {flow.id: flow async for flow in self.services.catalogue.incarnations()}
            self.has_catalogue = True

    def flow_logs(self) -> list[str]:
        """A log that has not grown, and that the catalogue does not name, is an unfinished creation."""
        if self.services.root.is_copy and self.has_catalogue:
            return sorted(self.flows)  # Any other log is on its way in, ahead of its row.
        grown = (name for name, keys in self.listing.logs.items() if is_flow_log(name) and keys.has_grown)
        return sorted({*self.flows, *grown})

    def title(self, name: str) -> str:
        if flow := self.flows.get(name):
            return f"{'flow' if flow.deleted is None else 'deleted flow'} {flow.flow_id}"
        return f"log {name}" if is_flow_log(name) else f"the {name} log"

    async def find(self, wanted: Sequence[str]) -> list[str]:
        """The logs of these flows, by id or label, and of their tracks. A log's own name serves too."""
        logs = {name for name in wanted if is_flow_log(name) and name in self.listing.logs}
        records = [await self._record(name) for name in wanted if name not in logs]
        while records:
            if (record := records.pop()).incarnation not in logs:
                logs.add(record.incarnation)
                view = await self.services.catalogue.table.view()
                records += filter(None, await FLOWS.get_many(view, track_ids(record.document)))
        return sorted(logs)

    async def _record(self, name: str) -> Record:
        if record := await self.services.catalogue.flow(name.lower()):
            return record
        view = await self.services.catalogue.table.view()
        records = [record async for record in FLOWS.every(view, Selection({"label": name}))]
        if not records:
            raise NotFound(f"No flow has the id or label {name!r}. `framewell ls` lists the flows.")
        if len(records) > 1:
            raise BadRequest(ambiguous_label(name, [record.document for record in records]))
        return records[0]

    async def check(self, name: str) -> LogReport:
        log = self.services.tables.layout(name).log
        was_written = name in self.flows or (name == catalogue.LOG and bool(self.flow_logs()))
        return await check_log(
            log,
            self.listing.logs[name],
            self.services.tables.tail(name, self._redis),
            was_written=was_written,
        )

    async def unlisted_flow(self, of_catalogue: LogReport) -> LogDamaged | None:
        """A flow whose log has grown, and that the catalogue does not name, shows that it has lost entries.

        The report then takes the log to have had at least one more.
        """
        for name in (name for name in self.flow_logs() if self.has_catalogue and name not in self.flows):
            state = await salvaged_rows(
                await self.check(name), self.services.tables.layout(name), may_write=False
            )
            head, document = await state.get_many([rows.HEAD, rows.DOCUMENT])
            if head and (document or rows.decode_head(head).deleted is not None):
                fault = f"is missing or has been replaced, since the catalogue has no flow for log {name}"
                error = LogDamaged(of_catalogue.log.key(of_catalogue.end + 1), fault)
                of_catalogue.gaps.append(Gap(of_catalogue.end, of_catalogue.end + 1, error))
                of_catalogue.end += 1
                return error
        return None

    async def record(self, report: LogReport, found: LogDamaged) -> None:
        """Stop all use of the log until it is repaired, and save what Redis has of it."""
        if self.services.root.is_copy:
            return  # It has no writers to stop, and its floors are the copier's.
        log, floor, tail = report.log, report.floor, self.services.tables.tail(report.log.name, self._redis)
        witness = max((await tail.read(None)).tip if report.loss else Tip(), Tip(report.end))
        if floor.damage is None or floor.damage.witness.position < witness.position:
            damage = Damage(found.key, found.fault, witness)
            await log.floors.publish(replace(floor, damage=damage))
        if report.hazard:
            await rescue_entries(log, tail)

    async def stop_writers(self, found: Collection[tuple[LogReport, LogDamaged]]) -> list[LogReport]:
        """Record the damage, wait until every process must have heard of it, and check those logs again."""
        period, wait = self.services.root.floor_period, 0.0
        for report, error in found:
            floor = report.floor
            for number in report.lost_floors:
                await report.log.floors.replace_lost(number, floor)
            await self.record(report, error)
            # The time in a floor is by another machine's clock.
            is_known = floor.damage and not report.lost_floors
            wait = max(
                wait, min(period, floor.time + period + _CLOCK_SKEW - time.time()) if is_known else period
            )
        if wait:
            self.say(
                f"Waiting {wait:.0f} s, until no instance can still write to {counted(len(found), 'log')}."
            )
            await asyncio.sleep(wait)
            await self.list_store()
        reports = [await self.check(report.log.name) for report, _ in found]
        if not all(report.floor.damage for report in reports):
            raise Unavailable("Another process trimmed or repaired a log meanwhile. Run the command again.")
        return reports
