"""Checking one log, key by key: its floors, its hint, its roots and pages, and the chain of its entries.

It writes nothing, and reads a log that is recorded as damaged like any other.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from framewell_service.index.rows import split
from framewell_service.index.tail import SharedTail
from framewell_service.keys import is_flow_log, object_key, parts_of
from framewell_service.log import Entry, Log, LogDamaged, RootRef, TableRoot, Tip, format1
from framewell_service.log.hint import Hint, fetch_hint
from framewell_service.log.search import last_where
from framewell_service.maintenance.damage.listing import LogKeys, Numbers
from framewell_service.maintenance.damage.pages import READS_AT_ONCE, lost_pages, or_damage
from framewell_service.maintenance.damage.report import Gap, LogReport
from framewell_service.objects.rows import RECORDS, decode_record
from framewell_service.store import Missing

T = TypeVar("T")


async def check_log(log: Log, keys: LogKeys, tail: SharedTail, *, was_written: bool) -> LogReport:
    """`keys` is from an earlier listing. `was_written` says that the log has had at least one entry."""
    while True:
        report = await _Check(log, keys, tail).run(was_written)
        # Race: `gc` trims the log during the check. It raises the floor before it deletes.
        if not report.faults or not await log.floors.exists(report.floor.number + 1):
            return report


async def spare_entry(log: Log, tail: SharedTail, position: int) -> Entry | None:
    """Redis's copy of an entry, as it was rescued or as Redis still has it."""
    try:
        data: bytes | None = await log.store.get(log.rescue_key(position))
    except Missing:
        data = (await tail.kept_entries()).get(position)
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        if data and (entry := Entry.decode(log.rescue_key(position), data)).position == position:
            return entry
    return None


async def _walk(
    read: Callable[[int], Awaitable[T | None]], listed: Numbers, after: int, last: int
) -> AsyncIterator[tuple[int, int, T | None]]:
    """Each record, with the numbers before and at it. A run of absent ones comes as one None."""
    done = after
    while after < last:
        numbers = range(after + 1, min(after + READS_AT_ONCE, last) + 1)
        for number, found in zip(numbers, await asyncio.gather(*map(read, numbers)), strict=True):
            if found is not None:
                if done < number - 1:
                    yield done, number - 1, None
                yield number - 1, (done := number), found
        # A rollback leaves a million unused numbers, which are not asked for one by one.
        after = numbers[-1] if done >= numbers[0] else next(listed.above(numbers[-1]), last + 1) - 1
    if done < last:
        yield done, last, None


def _missing_run(key: str, count: int) -> LogDamaged:
    return LogDamaged(key, "is missing" + (f", and so are the next {count - 1:,}" if count > 1 else ""))


class _Read(NamedTuple):
    entry: Entry | None
    error: LogDamaged | None = None
    """If this is set, the entry is a spare."""


class _Check:
    def __init__(self, log: Log, keys: LogKeys, tail: SharedTail) -> None:
        self._log = log
        self._keys = keys
        self._tail = tail
        self._report = LogReport(log, keys)

    async def run(self, was_written: bool) -> LogReport:
        """Race: a commit lands between two reads, and looks like damage. So witnesses are read first."""
        log, report = self._log, self._report
        news = await self._tail.read(None)
        if isinstance(hint := await or_damage(fetch_hint(log.store, log.name)), LogDamaged):
            report.bad_hint, hint = hint, Hint()
        await self._check_floors(hint)
        damage = report.floor.damage

        roots = [self._keys.roots.last, report.floor.root, hint.root.number, (news.root or RootRef()).number]
        if damage and parts_of(damage.key)[0] == "root":
            roots.append(int(parts_of(damage.key)[2]))
        report.last_root = await log.roots.newest(max(roots))
        await self._check_roots()

        witnesses = [news.tip, hint.root.tip, damage.witness if damage else Tip()]
        known = [
            self._keys.last,
            report.floor.position,
            report.newest.ref.tip.position,
            int(was_written),
            hint.copied,
        ]
        report.end = await last_where(log.exists, max(*known, *(tip.position for tip in witnesses)))
        await self._check_entries({tip for tip in witnesses if tip.position > report.floor.position})
        return report

    async def _check_floors(self, hint: Hint) -> None:
        """Only the newest is ever read, but the search for it relies on all the others being there."""
        floors, report, listed = self._log.floors, self._report, self._keys.floors
        last = await last_where(floors.exists, max(listed.last, hint.floor.number))
        for number in range(1, last + 1):
            if number not in listed and not await floors.exists(number):
                report.lost_floors[number] = LogDamaged(floors.key(number), "is missing")
        floor = hint.floor
        for number in range(last, max(hint.floor.number - 1, 0), -1):
            if not isinstance(found := await or_damage(floors.read(number)), LogDamaged):
                floor = found
                break
            report.lost_floors[number] = found
        report.floor = replace(floor, number=last)

    async def _check_roots(self) -> None:
        log, report, floor = self._log, self._report, self._report.floor

        async def read(number: int) -> TableRoot | LogDamaged | None:
            root = await or_damage(log.roots.read(number))
            return None if isinstance(root, LogDamaged) and not await log.roots.exists(number) else root

        first = TableRoot()
        if floor.position and not floor.root:
            first = TableRoot(RootRef(0, Tip(floor.position, floor.commit)), floor.time)
            report.bad_roots += [(0, error) for error in await lost_pages(log, first, floor)]

        def is_current(root: TableRoot) -> bool:
            """Format 1's `gc` may have raised the floor past a root."""
            return root.ref.tip.position >= first.ref.tip.position

        newest, previous = None, 0
        async for after, number, root in _walk(
            read, self._keys.roots, max(floor.root - 1, 0), report.last_root
        ):
            if not isinstance(root, TableRoot):
                report.bad_roots.append(
                    (number, root or _missing_run(log.roots.key(after + 1), number - after))
                )
                previous = 0
            elif is_current(root):
                report.bad_roots += [
                    (number, error) for error in await lost_pages(log, root, floor, previous)
                ]
                newest, previous = root, number
        if not report.bad_roots:
            report.newest = report.whole = newest or first
            return

        # Roots share pages, so each is judged by all of its own. Those below the floor may still be there.
        for number in sorted(
            {*self._keys.roots.above(0), newest.ref.number if newest else 0, 0}, reverse=True
        ):
            root = await read(number) if number else first
            if isinstance(root, TableRoot) and is_current(root):
                newest = newest or root
                if not await lost_pages(log, root, floor):
                    report.whole = newest if number == newest.ref.number else root
                    break
                # An older root is of no use without the entries that follow it.
                if root.ref.tip.position < floor.position and not await log.exists(root.ref.tip.position):
                    break
        report.newest = newest or first

    async def _read_entry(self, position: int) -> _Read | None:
        found = await or_damage(self._log.entry(position))
        if isinstance(found, Entry):
            return _Read(found)
        spare = await spare_entry(self._log, self._tail, position)
        # A store that was restored from a backup lacks the media of the later entries, too.
        if spare and position > self._keys.last and not await self._has_media(spare):
            spare = None
        return _Read(spare, found or self._log.missing(position)) if spare or found else None

    async def _has_media(self, entry: Entry) -> bool:
        rows = map(split, entry.adds if is_flow_log(self._log.name) else ())
        records = [decode_record(value) for key, value in rows if key.startswith(RECORDS)]
        keys = [object_key(stored.name) for stored in records if not stored.tams.elsewhere]
        return all([await self._log.store.stat(key) for key in keys])

    async def _check_entries(self, witnesses: set[Tip]) -> None:
        log, report, floor = self._log, self._report, self._report.floor
        roots = {root.ref.tip.position: root for root in (report.whole, report.newest) if root}
        start = min(floor.position, *roots)
        commit: str | None = floor.commit if start == floor.position else None
        is_chained = False
        async for after, position, read in _walk(self._read_entry, self._keys.entries, start, report.end):
            if root := roots.get(after):
                commit, is_chained = root.ref.tip.commit, root.is_chained
            entry, error = read or (None, _missing_run(log.key(after + 1), position - after))
            follows = entry is not None and (
                not is_chained if entry.previous is None else commit in (None, entry.previous)
            )
            if error:
                entry = entry if follows else None
                report.gaps.append(Gap(after, position, error, entry))
                if not entry and not is_chained:
                    await self._bridge_last_gap()
            elif not follows:
                report.gaps.append(Gap(after, position, log.replaced(after or position), is_fork=True))
            if entry:
                if (root := roots.get(position)) and root.ref.tip != entry.tip:
                    report.gaps.append(Gap(after, position, log.replaced(position), is_fork=True))
                if any(
                    tip.position == position and tip.commit not in ("", entry.commit) for tip in witnesses
                ):
                    report.contradiction = log.replaced(position)
                is_chained = entry.previous is not None
            commit = entry.commit if entry else None

    async def _bridge_last_gap(self) -> None:
        log, report, gap = self._log, self._report, self._report.gaps[-1]
        checkpoint = await anext(format1.checkpoints(log.store, log.name, gap.after, report.end), None)
        if checkpoint and checkpoint.position >= gap.until:
            report.gaps[-1] = gap._replace(spare=checkpoint)
