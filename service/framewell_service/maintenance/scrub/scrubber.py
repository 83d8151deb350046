"""One run of `scrub`: each log, then the objects that it names. It holds a page of their rows at a time."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Protocol

import msgspec
from cachetools import LRUCache

from framewell_service.catalogue import catalogue
from framewell_service.catalogue.snapshots import Pin, pins_of_log
from framewell_service.dates import date_time
from framewell_service.errors import Damaged, NewerFormat, ServiceError
from framewell_service.index import Query, Reader, prefix_end
from framewell_service.index.frozen import load_pinned
from framewell_service.keys import is_flow_log, object_key
from framewell_service.log import LogDamaged
from framewell_service.maintenance.damage.pages import readable_pages
from framewell_service.maintenance.damage.report import LogReport
from framewell_service.maintenance.damage.survey import OWN_LOGS, Survey
from framewell_service.maintenance.scrub.media import MediaCheck
from framewell_service.maintenance.scrub.records import (
    LAST_KEY,
    Place,
    Scrubbed,
    last_scrub,
    place_key,
    read_json,
)
from framewell_service.objects.record import StoredObject
from framewell_service.objects.restoring import Pace, Restorer
from framewell_service.objects.rows import RECORDS, decode_record, record_key
from framewell_service.timeline.timeline import Timeline

_OBJECTS_AT_ONCE = 32
_SHARED_OBJECTS_REMEMBERED = 20_000
_LONGEST_UNSAVED = 30.0
_LONGEST_PAUSE = 7 * 86400
"""After this long, what an interrupted scrub had checked is worth checking again."""


class Progress(Protocol):
    def listed(self) -> None:
        """One more key of the store."""

    def checked(self, done: int, total: int) -> None:
        """In bytes of media. `total` is an estimate."""


class Scrubber:
    def __init__(
        self,
        survey: Survey,
        progress: Progress,
        *,
        rate: int | None,
        quick: bool,
        restorer: Restorer | None = None,
    ) -> None:
        """With `restorer`, it first tries to mend each damaged object."""
        self._survey = survey
        self._services = survey.services
        self._progress = progress
        self._quick = quick
        self._media = MediaCheck(
            survey.services, rate, quick=quick, mend=partial(self._mend, restorer) if restorer else None
        )
        self._place = Place(Scrubbed(time.time(), quick))
        self._place_key = ""
        self._logs: set[str] = set()
        self._damaged_logs: set[str] = set()
        self._damaged_before: set[str] = set()
        self._total_bytes = 0
        self._checked: LRUCache[str, bool] = LRUCache(_SHARED_OBJECTS_REMEMBERED)
        self._began = self._saved = time.monotonic()
        self._may_write = True

    async def run(self, wanted: Sequence[str], *, resume: bool) -> Scrubbed:
        """The `wanted` flows and their tracks, or the whole store."""
        survey = self._survey
        await survey.list_store(self._progress.listed)
        await survey.read_catalogue()
        logs = await survey.find(wanted) if wanted else survey.flow_logs()
        self._logs, self._place_key = set(logs), place_key(logs if wanted else (), quick=self._quick)
        sizes = survey.listing.media_bytes
        self._total_bytes = sum(sizes[name] for name in logs) if wanted else sum(sizes.values())
        if last := await last_scrub(self._services.store):
            self._damaged_before = set(last.damaged_objects)
        if resume:
            await self._resume()
        place = self._place

        for name in OWN_LOGS if not (wanted or place.log) else ():
            await self._check_log(name)
        for name in (name for name in logs if name >= place.log and not place.is_second_pass):
            if name > place.log:
                await self._check_log(name)
                await self._check_snapshots(name)
                place.log, place.row = name, ""
            await self._check_flow(name)
        if not place.is_second_pass:
            place.is_second_pass, place.log, place.row = True, min(place.referrers, default="~"), ""
        for name in (name for name in place.referrers if name >= place.log):
            place.log, place.row = name, place.row if name == place.log else ""
            await self._check_flow(name)
        await self._finish(is_whole_store=not wanted)
        return place.so_far

    async def _resume(self) -> None:
        place = await read_json(self._services.store, self._place_key, Place)
        if place and not place.so_far.finished and time.time() - place.saved < _LONGEST_PAUSE:
            self._place, found = place, place.so_far
            self._survey.say(f"Resuming the scrub of {date_time(found.started)}. --restart would begin anew.")
            for line in found.first_faults:
                self._survey.say(line)
            if unlisted := found.faults - len(found.first_faults):
                self._survey.say(f"It had also found {unlisted:,} more.")

    async def _save_if_due(self) -> None:
        now = time.monotonic()
        if now - self._saved >= min(_LONGEST_UNSAVED, 1 + (self._saved - self._began) / 10):
            self._place.saved, self._saved = time.time(), now
            await self._write(self._place_key, self._place)

    async def _finish(self, *, is_whole_store: bool) -> None:
        self._place.so_far.finished = time.time()
        if is_whole_store:
            await self._write(LAST_KEY, self._place.so_far)
        if await self._services.store.stat(self._place_key):
            # Marked as finished first, for credentials that may write but not delete.
            await self._write(self._place_key, self._place)
            with suppress(ServiceError):
                await self._services.store.delete(self._place_key)

    async def _write(self, key: str, record: Place | Scrubbed) -> None:
        if self._may_write:
            put = self._services.store.put(key, msgspec.json.encode(record))
            self._may_write = await self._tried(put, "its place or its outcome")

    async def _tried(self, write: Awaitable[object], what: str) -> bool:
        try:
            await write
        except ServiceError as error:
            self._survey.say(f"scrub goes on, but cannot record {what}. {error}")
            return False
        return True

    def _fault(self, name: str, what: object) -> None:
        self._place.so_far.add_fault(line := f"{self._survey.title(name)}: {what}", name)
        self._survey.say(line)

    async def _check_log(self, name: str) -> None:
        survey = self._survey
        try:
            report = await survey.check(name)
            if name == catalogue.LOG and not report.loss:
                await survey.unlisted_flow(report)
        except NewerFormat as newer:
            self._damaged_logs.add(name)
            self._fault(name, newer)
            return
        faults = report.faults
        if not faults and (damage := report.floor.damage):
            faults = [LogDamaged(damage.key, "was damaged or missing, and the log has been out of use since")]
        for error in faults:
            self._fault(name, f"{error.key} {error.fault}.")
        if faults:
            self._damaged_logs.add(name)
            survey.say(f"  {self._way_back(report)}")
        if hazard := report.hazard:
            await self._tried(survey.record(report, hazard), "this damage, so writers may not know of it")

    def _way_back(self, report: LogReport) -> str:
        name = report.log.name
        flow = self._survey.flows.get(name)
        if self._services.root.is_copy:
            return "`framewell scrub --repair --mirror`, on its source, puts back whatever that still has."
        if not report.loss or (flow and flow.deleted is not None):
            return "`framewell scrub --repair` mends this, and gives up no frame."
        restore = "Put back what is lost from a backup, and run `framewell scrub --repair`."
        if not is_flow_log(name):
            return f"{restore} With no backup, that command rebuilds this log from what is left."
        wanted = flow.flow_id if flow else name
        return f"{restore} With no backup, `framewell rollback {wanted}` gives up what cannot be reached."

    async def _check_flow(self, name: str) -> None:
        place, flow, prefix = self._place, self._survey.flows.get(name), record_key(name)
        if flow and flow.deleted is not None:
            return
        own = [Query(prefix, prefix_end(prefix), _OBJECTS_AT_ONCE)]
        others = [Query(RECORDS, prefix, 1), Query(prefix_end(prefix), prefix_end(RECORDS), 1)]
        try:
            view = await self._services.tables.open(name).view()
            if not (place.is_second_pass or place.row):
                place.so_far.flows += 1
                place.so_far.frames += (await Timeline(view).totals()).frames
                place.row = RECORDS.decode()
                if any(await view.read(others)):
                    place.referrers.append(name)
            for query in others if place.is_second_pass else own:
                await self._check_objects(name, view, query._replace(limit=_OBJECTS_AT_ONCE))
        except (Damaged, NewerFormat) as error:
            if name not in self._damaged_logs:
                self._fault(name, error)
            else:
                self._survey.say("  Until then, its frames cannot all be checked.")
        await self._save_if_due()

    async def _pins(self, name: str) -> list[Pin]:
        """Those of the snapshots that are finished, and not removed. Oldest first."""
        with suppress(Damaged, NewerFormat):
            pins = await self._services.catalogue.table.read(partial(pins_of_log, log=name))
            return sorted((pin for pin, end in pins.items() if end is None), key=lambda pin: pin.root)
        return []

    async def _snapshot_fault(self, pin: Pin, what: object) -> None:
        # It may have been removed, and collected, since the scrub met it.
        if pin in await self._pins(pin.log):
            self._place.so_far.add_fault(line := f"snapshot {pin.label!r}, flow {pin.flow_id}: {what}")
            self._survey.say(line)

    async def _check_snapshots(self, name: str) -> None:
        """Each pinned root, its pages, and the objects that neither the flow nor the snapshot before has."""
        layout, checked = self._services.tables.layout(name), list[Reader]()
        for pin in await self._pins(name):
            self._place.so_far.snapshot_flows += 1
            try:
                state = await load_pinned(layout, pin.root)
            except LogDamaged as error:
                await self._snapshot_fault(pin, f"{error.key} {error.fault}.")
                continue
            state.tree, lost = await readable_pages(layout.log, state.tree)
            for page in lost:
                await self._snapshot_fault(pin, f"{page.key} {page.fault}.")
            with suppress(Damaged, NewerFormat):
                async for rows in state.pages(Query(RECORDS, prefix_end(RECORDS), _OBJECTS_AT_ONCE)):
                    unchecked = dict(rows)
                    for other in (self._services.tables.open(name).view_from(0), *checked):
                        with suppress(Damaged, NewerFormat):
                            found = await other.get_many(list(unchecked))
                            unchecked = dict(compress(unchecked.items(), (row is None for row in found)))
                    records = map(decode_record, unchecked.values())
                    await asyncio.gather(*(self._check_object(name, stored) for stored in records))
            checked = [state]

    async def _check_objects(self, name: str, view: Reader, query: Query) -> None:
        place = self._place
        if (start := max(query.start, place.row.encode() + b"\x01")) >= query.end:
            return
        async for page in view.pages(query._replace(start=start)):
            records = [decode_record(value) for _, value in page]
            await asyncio.gather(*(self._check_object(name, stored) for stored in records))
            place.row = page[-1][0].decode()
            await self._save_if_due()

    async def _check_object(self, name: str, stored: StoredObject) -> None:
        if stored.tams.elsewhere or (self._place.is_second_pass and await self._was_checked(stored.name)):
            return
        verdict = await self._media.check(stored, was_damaged=stored.name in self._damaged_before)
        found = self._place.so_far
        found.objects += 1
        found.bytes += stored.size
        found.without_crc += not verdict.has_crc
        self._progress.checked(found.bytes, max(found.bytes, self._total_bytes))
        if not (verdict.suspects or verdict.fault):
            return
        found.add_damaged_object(stored.name)
        users = {name}
        with suppress(Damaged, NewerFormat):
            users |= {log async for log in self._services.catalogue.possible_referrers(_owner(stored.name))}
        for user in sorted(users & self._logs):
            # A new view, since the frames may have been deleted and collected after the scrub met them.
            with suppress(Damaged, NewerFormat):
                view = await self._services.tables.open(user).view()
                async for fault in self._media.faults_in(view, stored, verdict):
                    self._fault(user, fault)
            for pin in await self._pins(user):
                with suppress(Damaged, NewerFormat):
                    state = await load_pinned(self._services.tables.layout(user), pin.root)
                    async for fault in self._media.faults_in(state, stored, verdict):
                        await self._snapshot_fault(pin, fault)

    async def _mend(self, restorer: Restorer, stored: StoredObject, pace: Pace) -> bool:
        title, key = self._survey.title(_owner(stored.name)), object_key(stored.name)
        try:
            outcome = await restorer.restore(stored, pace)
        except ServiceError as error:
            self._survey.say(f"{title}: {key} could not be mended. {error}")
            return False
        if outcome.was_written:
            how_much = "" if outcome.is_whole else "some frames of "
            self._survey.say(f"{title}: Mended {how_much}{key}, from {restorer.other.store.url}.")
        return outcome.is_whole

    async def _was_checked(self, name: str) -> bool:
        """For the flow that allocated it, or else lately for another that refers to it."""
        if name in self._checked:
            return True
        self._checked[name] = True
        with suppress(Damaged, NewerFormat):
            if (owner := _owner(name)) in self._logs:
                return await self._services.tables.open(owner).view_from(0).get(record_key(name)) is not None
        return False


def _owner(object_name: str) -> str:
    return object_name.partition("-")[0]
