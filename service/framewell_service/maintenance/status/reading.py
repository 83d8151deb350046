"""Gathering the status. It lists nothing, and opens no flow that is idle and sound."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from framewell_service.catalogue import Selection
from framewell_service.catalogue.catalogue import flow_of_log
from framewell_service.catalogue.counts import (
    Count,
    awake_flows,
    counted_as_removed,
    counts,
    older_flows,
    read_totals,
)
from framewell_service.catalogue.shelf import FLOWS, SNAPSHOTS
from framewell_service.catalogue.summaries import Summary, summaries_of
from framewell_service.dates import date_time
from framewell_service.errors import Damaged, NewerFormat
from framewell_service.index import View
from framewell_service.index.connection import Connection
from framewell_service.maintenance.gc.report import Report
from framewell_service.maintenance.gc.schedule import Schedule
from framewell_service.maintenance.gc_hold import read_hold
from framewell_service.maintenance.mirroring import current_status
from framewell_service.maintenance.scrub.records import Scrubbed, last_scrub
from framewell_service.services import Services
from framewell_service.status import DamagedFlow, GcRun, GcStatus, MirrorLag, RedisRoom, ScrubRun, Status
from framewell_service.timeline.removals import removed_bytes
from framewell_service.timeline.timeline import Timeline

_FLOWS_AT_ONCE = 32
_COUNTING_SECONDS = 3.0
"""After a bulk ingest any number of flows may be awake. Those not reached by then keep their older counts."""


@dataclass
class _Sum:
    flows: int
    frames: int
    size: int
    uncounted: int
    removed: int
    unreadable: dict[str, str] = field(default_factory=dict)


async def read_status(services: Services) -> Status:
    view, store = await services.catalogue.table.view(), services.store
    reach = services.reach
    add_up = _add_up_project if reach.is_limited else _add_up
    total, (last, full), held, scrubbed = await asyncio.gather(
        add_up(services, view), _gc_reports(services), read_hold(store), last_scrub(store)
    )
    suspects = {*await services.tables.damage_reports.logs(), *(last.skipped if last else ())}
    suspects.update(full.skipped if full else ())
    faults = dict.fromkeys(scrubbed.damaged_logs if scrubbed else (), "The last scrub found damage in it.")
    faults |= await _still_damaged(services, suspects) | total.unreadable
    damaged = [
        DamagedFlow(record.id, record.document.get("label"), fault)
        for log, fault in sorted(faults.items())
        if (record := await flow_of_log(view, log)) and reach.admits(record.document)
    ]
    if reach.classes is not None:
        return Status(
            flows=total.flows,
            frames=total.frames,
            bytes=total.size,
            uncounted_flows=total.uncounted,
            snapshots=len([None async for _ in SNAPSHOTS.every(view, Selection(reach=reach))]),
            gc=None,
            scrub=None,
            damaged_flows=damaged,
            mirror=None,
            redis=None,
            classes=sorted(reach.classes),
        )
    return Status(
        flows=total.flows,
        frames=total.frames,
        bytes=total.size,
        uncounted_flows=total.uncounted,
        snapshots=await SNAPSHOTS.count(view),
        gc=GcStatus(_gc_run(last), _gc_run(full), total.removed, held),
        scrub=_scrub_run(scrubbed) if scrubbed else None,
        damaged_flows=damaged,
        mirror=await _mirror_lag(services),
        redis=await _redis_room(services.redis) if services.redis else None,
    )


async def _add_up(services: Services, view: View) -> _Sum:
    """The catalogue's totals, plus what each flow that is awake has gained since it was counted there."""
    totals, deadline = await read_totals(view), time.monotonic() + _COUNTING_SECONDS
    total = _Sum(totals.flows, totals.frames, totals.size, totals.awake, totals.removed)
    older = [] if totals.is_whole else [log async for _, log in older_flows(view)]
    total.flows += len(older)
    total.uncounted += len(older)

    async def add(log: str, counted: Count) -> None:
        try:
            # Redis alone is asked, so that a status of many cameras costs the store nothing.
            flow = services.tables.open(log).view_from(0)
            now, removed = await Timeline(flow).totals(), await removed_bytes(flow)
        except (Damaged, NewerFormat) as error:
            total.unreadable[log] = str(error)
            return
        removed -= await counted_as_removed(view, log)
        total.removed += removed
        total.frames += now.frames - counted.frames
        total.size += now.size - counted.size
        total.uncounted = max(0, total.uncounted - 1)

    async def batches() -> AsyncIterator[list[tuple[str, Count]]]:
        async for page in awake_flows(view, _FLOWS_AT_ONCE):
            yield page
        for at in range(0, len(older), _FLOWS_AT_ONCE):
            yield [(log, Count()) for log in older[at : at + _FLOWS_AT_ONCE]]

    async for batch in batches():
        await asyncio.gather(*(add(log, counted) for log, counted in batch))
        if time.monotonic() > deadline:
            break
    return total


async def _add_up_project(services: Services, view: View) -> _Sum:
    """The catalogue keeps no totals by class, so this reads the summary of each of the caller's flows."""
    total, deadline = _Sum(0, 0, 0, 0, 0), time.monotonic() + _COUNTING_SECONDS

    async def add(log: str, summary: Summary | None) -> None:
        total.flows += 1
        if summary is None and time.monotonic() > deadline:
            total.uncounted += 1
            return
        try:
            now = summary or await Timeline(services.tables.open(log).view_from(0)).totals()
        except (Damaged, NewerFormat) as error:
            total.unreadable[log] = str(error)
            total.uncounted += 1
            return
        total.frames += now.frames
        total.size += now.size

    async for batch in FLOWS.select(view, Selection(reach=services.reach)):
        records = [record for _, record in batch if counts(record)]
        await asyncio.gather(
            *map(add, [one.incarnation for one in records], await summaries_of(view, records))
        )
    return total


async def _still_damaged(services: Services, logs: Iterable[str]) -> dict[str, str]:
    """A repair clears the record in the log's floor, and tells nobody else."""

    async def fault_of(log: str) -> str | None:
        try:
            damage = (await services.tables.layout(log).log.floors.refresh()).damage
        except (Damaged, NewerFormat) as error:
            return str(error)
        if damage is None:
            await services.tables.damage_reports.remove(log)
        return f"{damage.key} {damage.fault}." if damage else None

    names = list(logs)
    faults = await asyncio.gather(*map(fault_of, names))
    return {log: fault for log, fault in zip(names, faults, strict=True) if fault}


async def _gc_reports(services: Services) -> tuple[Report | None, Report | None]:
    schedule = Schedule(services.tables)
    # The rest of the status is wanted most when something is damaged.
    with suppress(Damaged, NewerFormat):
        return await schedule.last_report(), await schedule.last_report(full=True)
    return None, None


def _gc_run(report: Report | None) -> GcRun | None:
    if report is None:
        return None
    finished = date_time(report.finished)
    return GcRun(finished, report.is_full, report.objects, report.object_bytes, len(report.skipped))


def _scrub_run(found: Scrubbed) -> ScrubRun:
    return ScrubRun(
        finished=date_time(found.finished),
        quick=found.quick,
        flows=found.flows,
        objects=found.objects,
        bytes=found.bytes,
        faults=found.faults,
        first_faults=found.first_faults,
    )


async def _mirror_lag(services: Services) -> MirrorLag | None:
    if (mirror := await current_status(services)) is None:
        return None
    lag = mirror.lag_at(time.time()) if mirror.level_at else None
    return MirrorLag(mirror.url, lag, mirror.faults, mirror.error or None)


async def _redis_room(redis: Connection) -> RedisRoom | None:
    rooms = [
        RedisRoom(used, limit or None, max(0, limit - used) if limit else None)
        for used, limit in await redis.memory()
    ]
    return min(rooms, key=lambda r: (r.free_bytes is None, r.free_bytes, -r.used_bytes), default=None)
