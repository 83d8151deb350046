"""`framewell rollback`: putting damaged flows back in use with the last rows that can be worked out."""

import time
from collections.abc import Sequence

from framewell.model.words import counted
from framewell_service.catalogue import Incarnation
from framewell_service.errors import Damaged
from framewell_service.index import State
from framewell_service.index.rows import split
from framewell_service.keys import origin_of, parts_of
from framewell_service.maintenance.damage.flow_rows import keep_description, make_deleted, reconcile
from framewell_service.maintenance.damage.report import LogReport
from framewell_service.maintenance.damage.salvage import entries_beyond, replace_rows, salvaged_rows
from framewell_service.maintenance.damage.survey import Survey
from framewell_service.maintenance.gc_hold import hold_gc
from framewell_service.objects.rows import record_key, release_key
from framewell_service.timeline import rows

_CLOCK_SKEW = 60


async def roll_back(survey: Survey, wanted: Sequence[str], *, dry_run: bool) -> int:
    """The `wanted` flows and their tracks, or all flows. Returns how many needed it."""
    await survey.list_store()
    await survey.read_catalogue()
    if not survey.has_catalogue:
        raise Damaged("The catalogue is damaged. Run `framewell scrub --repair` first.")
    names = await survey.find(wanted) if wanted else survey.flow_logs()
    reports = [report for name in names if _needs_rollback(survey, report := await survey.check(name))]
    if not dry_run:
        # During this wait, an instance may save Redis's copy of the very entries that are lost.
        checked = await survey.stop_writers([(report, report.loss) for report in reports if report.loss])
        reports = [report for report in checked if _needs_rollback(survey, report)]

    kept_since: dict[str, float] = {}
    for report in reports:
        name, title = report.log.name, survey.title(report.log.name)
        state = await salvaged_rows(report, survey.services.tables.layout(name), may_write=not dry_run)
        before = await _frames(state)
        if report.has_lost_pages:
            await reconcile(state)
        flow = await _describe(survey, name, state)
        survey.say(f"{title}: {await _what_goes(report, state, before, dry_run)}")
        if not dry_run:
            await hold_gc(survey.services.store, f"{title.capitalize()} was rolled back.")
            await survey.services.catalogue.set_summary(name, report.end)
            await replace_rows(report, state, leap=True)
            if name not in survey.flows:
                await survey.services.catalogue.add_deleted(flow)
            kept_since[name] = 0 if report.has_lost_pages else state.time - _CLOCK_SKEW
    if kept_since:
        await _name_unused_objects(survey, kept_since)
    return len(reports)


def _needs_rollback(survey: Survey, report: LogReport) -> bool:
    if not report.loss and not report.is_sound:
        title = survey.title(report.log.name)
        survey.say(f"{title}: `framewell scrub --repair` mends it, and gives up nothing.")
    return bool(report.loss)


async def _describe(survey: Survey, name: str, state: State) -> Incarnation:
    """The catalogue's copy of a description outlives the entries that are given up."""
    flow = survey.flows.get(name) or Incarnation(name, "", time.time())
    if flow.deleted is not None:
        await make_deleted(state, flow.flow_id, flow.deleted)
    elif record := await survey.services.catalogue.flow(flow.flow_id):
        await keep_description(state, record)
    return flow


async def _frames(state: State) -> int:
    return rows.decode_totals(value).frames if (value := await state.get(rows.TOTALS)) else 0


async def _what_goes(report: LogReport, state: State, frames_before: int, dry_run: bool) -> str:
    kept, entries = await _frames(state), report.end - state.tip.position
    unreadable, placed, last_total = entries, frames_before - kept, frames_before
    async for entry in entries_beyond(report, state.tip.position):
        unreadable -= 1
        for key, value in map(split, entry.adds):
            if key == rows.TOTALS:
                last_total = rows.decode_totals(value).frames
            elif (
                key.startswith(rows.SEGMENTS)
                and (segment := rows.decode_segment(value)).position == entry.position
            ):
                placed += segment.count
    frames = ("at least " if unreadable > 0 else "") + counted(max(placed, last_total - kept), "frame")
    keeps, gives = ("Would keep", "give") if dry_run else ("Keeps", "gives")
    return (
        f"{keeps} {counted(kept, 'frame')}, and {gives} up {frames} and {entries:,} of its log's entries"
        + (f", of which {unreadable:,} cannot be read." if unreadable > 0 else ".")
    )


async def _name_unused_objects(survey: Survey, kept_since: dict[str, float]) -> None:
    """An entry that was given up can have named only objects whose deadline is after `kept_since`."""
    async for stat in survey.services.store.list():
        match parts_of(stat.key):
            case ["object", name] if (origin := origin_of(name)) and origin.incarnation in kept_since:
                if origin.deadline >= kept_since[origin.incarnation]:
                    view = await survey.services.tables.open(origin.incarnation).view()
                    if not any(await view.get_many([record_key(name), release_key(name)])):
                        survey.say(f"{survey.title(origin.incarnation)}: No longer uses {stat.key}")
