"""Raising the floors of logs, and finding the entries, roots and pages that lie below them."""

from collections.abc import AsyncIterator, Sequence
from typing import cast

from msgspec.structs import replace

from framewell_service.index import Table
from framewell_service.keys import parts_of
from framewell_service.log import Floor, Log, PageRef
from framewell_service.log.search import last_where
from framewell_service.maintenance.inventory import LogFiles
from framewell_service.store import Stat

_FEWEST_ENTRIES = 4
_LARGEST_REMAINS = 8 << 10
"""A deleted flow's log never gets more entries, so it is trimmed whenever it is larger than this."""


async def raise_floor(table: Table, files: LogFiles, cutoff: float, *, ended: bool, dry_run: bool) -> Floor:
    """The floor that the log then has, or in a dry run would have: its newest root from before `cutoff`."""
    log = table.log
    floor = await log.floors.refresh()
    fewest = 1 if ended and (files.size > _LARGEST_REMAINS or files.pages) else _FEWEST_ENTRIES
    if files.last - floor.position < fewest:
        return floor
    if (last := await log.entry(files.last)) and last.time <= cutoff:
        if dry_run:
            return Floor(position=last.position)
        await table.fold()

    async def is_old(number: int) -> bool:
        return await log.roots.exists(number) and (await log.roots.read(number)).time <= cutoff

    root = await log.roots.read(await last_where(is_old, floor.root))
    if root.ref.tip.position - floor.position < fewest:
        return floor
    higher = replace(floor, position=root.ref.tip.position, commit=root.ref.tip.commit, root=root.ref.number)
    if dry_run:
        return higher
    # The entries below the floor are the only other copy of these rows, so each new page is read first.
    async for ref in _refs(log, root.pages, floor.root):
        if not ref.level and _root_of(ref.name) > floor.root:
            await log.pages.read(ref)
    await log.floors.publish(replace(higher, snapshot="", parts=0))
    return log.floors.known


async def below(log: Log, floor: Floor, files: LogFiles) -> list[Stat]:
    """What no reader needs, once every process has had time to hear of the floor."""
    stale = [stat for position, stat in files.entries.items() if position < floor.position]
    stale += [stat for number, stat in files.roots.items() if number < floor.root]
    for position, stat in files.summaries:
        # Of format 1's snapshots at the floor, all but the one that it names lost a race.
        if position < floor.position or (
            position == floor.position and floor.snapshot != parts_of(stat.key)[3]
        ):
            stale.append(stat)
    if pages := {name: stat for name, stat in files.pages.items() if _root_of(name) <= floor.root}:
        async for ref in _refs(log, (await log.roots.read(floor.root)).pages, 0):
            pages.pop(ref.name, None)
    return [*stale, *pages.values()]


def _root_of(page_name: str) -> int:
    return int(page_name.partition(".")[0])


async def _refs(log: Log, tree: Sequence[PageRef], after_root: int) -> AsyncIterator[PageRef]:
    """Every page of a tree, less those under pages that were written by root `after_root`."""
    for ref in tree:
        yield ref
        if ref.level and _root_of(ref.name) > after_root:
            async for below in _refs(log, cast(list[PageRef], await log.pages.read(ref)), after_root):
                yield below
