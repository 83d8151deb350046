"""`scrub --repair`: mending whatever can be mended in the logs without giving up a frame."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from framewell_service.catalogue import catalogue
from framewell_service.errors import Damaged, NewerFormat
from framewell_service.keys import is_flow_log, parts_of
from framewell_service.log import LogDamaged, TableRoot
from framewell_service.log.create import create_once
from framewell_service.maintenance.damage import rebuilding
from framewell_service.maintenance.damage.flow_rows import make_deleted, owners_of_objects
from framewell_service.maintenance.damage.pages import lost_pages
from framewell_service.maintenance.damage.report import LogReport
from framewell_service.maintenance.damage.salvage import publish_floor, replace_rows, salvaged_rows
from framewell_service.maintenance.damage.survey import OWN_LOGS, Survey
from framewell_service.maintenance.gc_hold import hold_gc

PutBack = Callable[[str], Awaitable[None]]
"""Restores what it can of a log from elsewhere, before anything is worked out or given up."""


async def repair(survey: Survey, wanted: Sequence[str], put_back: PutBack | None = None) -> None:
    """The `wanted` flows, or all. What cannot be mended is left for the scrub that follows to report."""
    await survey.list_store()
    await _repair_logs(survey, [catalogue.LOG], put_back)
    await survey.read_catalogue()
    with suppress(NewerFormat):
        report = await survey.check(catalogue.LOG)
        if unlisted := await survey.unlisted_flow(report):
            await rebuilding.rebuild(survey, *await survey.stop_writers([(report, unlisted)]))
            await survey.read_catalogue()
    others = [name for name in OWN_LOGS if name != catalogue.LOG]
    await _repair_logs(
        survey, await survey.find(wanted) if wanted else [*survey.flow_logs(), *others], put_back
    )


async def _repair_logs(survey: Survey, names: Sequence[str], put_back: PutBack | None) -> None:
    need_new_roots: list[tuple[LogReport, LogDamaged]] = []
    for name in names:
        with suppress(NewerFormat):
            if put_back:
                await put_back(name)
            report = await survey.check(name)
            if report.loss and _holds_frames(survey, name):
                if report.hazard:
                    await survey.record(report, report.hazard)
            elif found := await mend_in_place(survey, report):
                need_new_roots.append(found)
    for report in await survey.stop_writers(need_new_roots):
        name = report.log.name
        if not report.loss:
            await write_root_again(survey, report)
        elif not is_flow_log(name):
            await rebuilding.rebuild(survey, report)
        elif (flow := survey.flows.get(name)) and flow.deleted is not None:
            state = await salvaged_rows(report, survey.services.tables.layout(name), may_write=False)
            await make_deleted(state, flow.flow_id, flow.deleted)
            await replace_rows(report, state, leap=True)
            survey.say(f"{survey.title(name)}: Wrote the record of its deletion again.")
        await _remove_rescued(report)


def _holds_frames(survey: Survey, name: str) -> bool:
    return is_flow_log(name) and (name not in survey.flows or survey.flows[name].deleted is None)


async def mend_in_place(survey: Survey, report: LogReport) -> tuple[LogReport, LogDamaged] | None:
    """All that is safe while others write. Returns any damage that is left, and needs a new root."""
    log, title = report.log, survey.title(report.log.name)
    if report.loss:
        return report, report.loss
    if copies := [gap for gap in report.gaps if gap.has_copy and gap.until > report.floor.position]:
        for gap in copies:
            assert gap.spare
            # Race: a writer that knows of no damage fills the hole first. The check below then tells.
            if await log.exists(gap.until):
                await log.store.put(log.key(gap.until), gap.spare.encoded)
            else:
                await create_once(log.store, log.key(gap.until), gap.spare.encoded)
            survey.say(f"{title}: Put back {log.key(gap.until)}, from Redis's copy.")
        report = await survey.check(log.name)
        if report.loss:
            return report, report.loss

    start = report.start.ref
    if start.number < report.last_root and report.bad_roots:
        return report, report.bad_roots[-1][1]
    if bridged := [gap for gap in report.gaps if gap.until > start.tip.position]:
        return report, bridged[0].error

    gaps = [gap for gap in report.gaps if gap.until > report.floor.position]
    if any(gap.is_fork for gap in gaps):
        await hold_gc(log.store, f"The floor of {title} was raised past entries from another history.")
    root = await _first_root_past(report) if gaps or report.bad_roots else None
    if root or report.lost_floors or report.floor.damage:
        await publish_floor(report, root)
    elif report.bad_hint:
        log.floors.learn(report.floor)
        await log.write_hint(start, is_idle=False)
    for error in filter(None, [*report.lost_floors.values(), report.bad_hint]):
        survey.say(f"{title}: Replaced {error.key}.")
    if root:
        survey.say(f"{title}: Raised its floor to position {root.ref.tip.position:,}, past the lost history.")
    await _reopened(survey, report)
    await _remove_rescued(report)
    return None


async def write_root_again(survey: Survey, report: LogReport) -> None:
    """From an older root and the entries since. The record of damage must have stopped all writers."""
    state = await salvaged_rows(report, survey.services.tables.layout(report.log.name), may_write=True)
    await replace_rows(report, state, leap=False)
    lost = ", ".join(error.key for error in report.faults[:3] if parts_of(error.key)[0] != "floor")
    survey.say(
        f"{survey.title(report.log.name)}: Wrote a new root with all its rows, and needs {lost} no more."
    )
    await _reopened(survey, report)


async def _first_root_past(report: LogReport) -> TableRoot:
    """The oldest whole root that needs none of what is lost, so that as much history as possible stays."""
    log, newest = report.log, report.start
    position = max([report.floor.position, *(gap.until for gap in report.gaps)])
    for number in report.keys.roots.above(max([report.floor.root, *(bad for bad, _ in report.bad_roots)])):
        root = await log.roots.read(number)
        if root.ref.tip.position >= position and not await lost_pages(log, root, report.floor):
            return root
    return newest


async def _reopened(survey: Survey, report: LogReport) -> None:
    if not report.floor.damage:
        return
    name, services = report.log.name, survey.services
    survey.say(f"{survey.title(name)}: It is whole again, and back in use.")
    if name in survey.flows:
        # The catalogue may have been rebuilt while a part of this log could not be read.
        with suppress(Damaged):
            view = await services.tables.open(name).view()
            await services.catalogue.record_references(
                {owner async for owner in owners_of_objects(view)}, name
            )


async def _remove_rescued(report: LogReport) -> None:
    for position in report.keys.rescued.above(0):
        await report.log.store.delete(report.log.rescue_key(position))
