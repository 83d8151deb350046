"""Working out a damaged table's rows from what is left of its log, and making them the table's rows again."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from framewell_service.errors import Unavailable
from framewell_service.index import State
from framewell_service.index.folding import write_pages
from framewell_service.index.state import Layout
from framewell_service.index.tail import SharedTail
from framewell_service.log import Entry, LogDamaged, RootRef, TableRoot, format1
from framewell_service.log.create import create_once
from framewell_service.maintenance.damage.checking import spare_entry
from framewell_service.maintenance.damage.pages import (
    READS_AT_ONCE,
    or_damage,
    readable_pages,
    snapshot_size,
)
from framewell_service.maintenance.damage.report import LogReport

LEAP = 1_000_000
"""How far a new root's number, and a rollback's position, lie beyond the last that the store shows.

Redis and running processes may know of later ones, and accept only a higher number than they know.
"""
_LONGEST_TAIL_BYTES = 8 << 20


async def salvaged_rows(report: LogReport, layout: Layout, *, may_write: bool) -> State:
    """The rows at the last position that can be reached, less those of lost pages.

    With `may_write`, a long tail goes into pages for `replace_rows`, and so takes bounded memory.
    """
    log, root = report.log, report.start
    state = State(layout, root)
    if report.has_lost_pages:
        state.tree = (await readable_pages(log, root.pages)).tree

    async def keep_small() -> None:
        state.drop_entries()
        if may_write and state.tail.size > _LONGEST_TAIL_BYTES:
            state.tree, state.tail = await write_pages(state, state.tail, report.last_root + LEAP)

    for part in range(snapshot_size(root, report.floor)):
        rows = await or_damage(format1.snapshot_part(log.store, log.name, report.floor, part))
        if not isinstance(rows, LogDamaged):
            state.tail.then((), rows)
            await keep_small()

    reach, spares = report.reach(root), [gap for gap in report.gaps if gap.spare]
    while (position := state.tip.position) < reach:
        gap = next((gap for gap in spares if gap.until > position), None)
        if gap and gap.spare and gap.after <= position:
            state.apply(gap.spare)
        else:
            wanted = range(
                position + 1, min(position + READS_AT_ONCE, gap.after if gap else reach, reach) + 1
            )
            for at, entry in zip(wanted, await asyncio.gather(*map(log.entry, wanted)), strict=True):
                if entry is None:
                    raise log.missing(at)
                state.apply(entry)
        await keep_small()
    return state


async def entries_beyond(report: LogReport, position: int) -> AsyncIterator[Entry]:
    """Those after `position` that can still be read, though they are cut off from the rows before them."""
    for at in sorted({*report.keys.entries.above(position), *report.keys.rescued.above(position)}):
        entry = await or_damage(report.log.entry(at))
        if entry := entry if isinstance(entry, Entry) else await spare_entry(report.log, SharedTail(), at):
            yield entry


async def replace_rows(report: LogReport, state: State, *, leap: bool) -> None:
    """Make `state` the table's rows, and clear the record of damage, which must have stopped all writers.

    With `leap`, they get a position beyond any that the log has had, so that no abandoned entry follows them.
    """
    log, number, entry = report.log, report.last_root + LEAP, None
    tip, written, is_chained = state.tip, state.time, state.is_chained
    if leap:
        position = report.end + LEAP
        entry = Entry(position - 1, position, secrets.token_hex(8), time.time(), [], [], [], tip.commit)
        tip, written, is_chained = entry.tip, entry.time, True
    tree, tail = state.tree, state.tail
    if tail.size > state.layout.tail_size:
        tree, tail = await write_pages(state, tail, number)
    ref = RootRef(number, tip, secrets.token_hex(8))
    root = TableRoot(ref, written, is_chained, tree, tail.drops if tree else [], list(tail.adds))
    # The root goes first: if this process dies then, the next repair finds it whole, and raises the floor.
    if not await log.roots.create(root) or (
        entry and not await create_once(log.store, log.key(entry.position), entry.encoded)
    ):
        raise _raced(report)
    await publish_floor(report, root)


async def publish_floor(report: LogReport, root: TableRoot | None) -> None:
    """A floor with no damage, at `root` if one is given. Lost floors are filled with copies of it."""
    log, floor = report.log, replace(report.floor, damage=None)
    if root:
        position, commit = root.ref.tip
        floor = replace(floor, position=position, commit=commit, root=root.ref.number, snapshot="", parts=0)
    for number in report.lost_floors:
        await log.floors.replace_lost(number, floor)
    if not await log.floors.publish(floor):
        raise _raced(report)
    newest = max(report.newest.ref, (root or report.newest).ref)
    await log.write_hint(newest, is_idle=False)


def _raced(report: LogReport) -> Unavailable:
    return Unavailable(f"Another process changed log {report.log.name} meanwhile. Run the command again.")
