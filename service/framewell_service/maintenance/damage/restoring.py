"""Putting back a log's lost entries, roots and pages, from the same log in another store."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import TypeVar, cast

from framewell_service.catalogue.snapshots import Pin
from framewell_service.keys import parts_of
from framewell_service.log import Entry, Log, LogDamaged, PageRef
from framewell_service.log.create import create_once
from framewell_service.log.record import encode, fetch
from framewell_service.maintenance.damage.pages import or_damage
from framewell_service.maintenance.damage.report import Gap, LogReport

T = TypeVar("T")


async def _entry(log: Log, position: int) -> Entry | None:
    found = await or_damage(log.entry(position))
    return found if isinstance(found, Entry) else None


async def have_forked(one: LogReport, other: LogReport) -> bool:
    """An entry names the one before, so two logs that agree on their last common one agree on all."""
    lowest = max(one.floor.position, other.floor.position, 1)
    for position in range(min(one.end, other.end), lowest - 1, -1):
        if position in one.keys.entries and position in other.keys.entries:
            ours, theirs = await _entry(one.log, position), await _entry(other.log, position)
            if ours and theirs:
                return ours.tip != theirs.tip
    return False


class LogRestorer:
    """A record is copied byte for byte, once it has passed its checksum and fits the chain."""

    def __init__(
        self,
        own: LogReport,
        other: LogReport,
        confirm: Callable[[], Awaitable[object]],
        on_restored: Callable[[str], None],
    ) -> None:
        self._own = own
        self._other = other
        self._log = own.log
        self._confirm = confirm
        self._on_restored = on_restored
        self._visited: set[str] = set()

    async def restore(self, end: int, pins: Iterable[Pin]) -> None:
        """The log should reach `end`, even if nothing in its own store shows that it did."""
        own = self._own
        for gap in own.gaps:
            if gap.until > own.floor.position:
                await self._fill(gap)
        await self._copy_entries(own.end, end)
        if own.bad_roots or self._other.last_root > own.last_root:
            await self._restore_roots(max(own.end, own.keys.last))
        for pin in pins:
            await self._restore_pinned(pin)

    async def _fill(self, gap: Gap) -> None:
        after, theirs = await _entry(self._log, gap.until + 1), await _entry(self._other.log, gap.until)
        if after and theirs and after.previous not in (None, theirs.commit):
            return
        # At a fork, either of the two entries that do not join may be the stranger.
        await self._copy_entries(max(gap.after - gap.is_fork, self._own.floor.position), gap.until)

    async def _copy_entries(self, after: int, end: int) -> None:
        log, keys = self._log, self._own.keys
        for position in takewhile(end.__ge__, self._other.keys.entries.above(after)):
            if not (found := await self._fetch(log.key(position), partial(log.parse, position))):
                continue
            (data, entry), before = found, await _entry(log, position - 1)
            if before and entry.previous not in (None, before.commit):
                return
            ours = await _entry(log, position)
            if ours and ours.tip != entry.tip and not await self._is_named(entry):
                return
            if ours is None or ours.tip != entry.tip:
                await self._write(log.key(position), data)
            keys.entries.add(position)
            keys.last = max(keys.last, position)

    async def _is_named(self, entry: Entry) -> bool:
        """Only the next entry's word lets one sound entry replace another."""
        after = await _entry(self._log, entry.position + 1)
        return after is not None and after.previous == entry.commit

    async def _restore_roots(self, end: int) -> None:
        log, own = self._log, self._own
        first = max(own.floor.root - 1, 0)
        for number in sorted({*own.keys.roots.above(first), *self._other.keys.roots.above(first)}):
            key = log.roots.key(number)
            if not isinstance(root := await or_damage(log.roots.read(number)), LogDamaged):
                await self._restore_pages(root.pages if own.bad_roots else ())
            elif found := await self._fetch(key, partial(log.roots.parse, number)):
                (data, root), entry = found, await _entry(log, found[1].ref.tip.position)
                if root.ref.tip.position <= end and (entry is None or entry.tip == root.ref.tip):
                    await self._restore_pages(root.pages)
                    await self._write(key, data)
                    own.keys.roots.add(number)
        for key in (error.key for _, error in own.bad_roots if parts_of(error.key)[0] == "snapshot"):
            if part := await self._fetch(key, partial(Entry.decode, key)):
                await self._write(key, part[0])

    async def _restore_pinned(self, pin: Pin) -> None:
        with suppress(LogDamaged):
            if isinstance(root := await or_damage(self._log.roots.read_pinned(pin.root)), LogDamaged):
                root = await self._other.log.roots.read_pinned(pin.root)
                await self._write(
                    self._log.roots.pinned_key(pin.root.number), encode(root, pin.root.tip.commit)
                )
            await self._restore_pages(root.pages)

    async def _restore_pages(self, refs: Sequence[PageRef]) -> None:
        pages = self._log.pages
        for ref in refs:
            if ref.name in self._visited:
                continue
            self._visited.add(ref.name)
            page, data = await or_damage(pages.read(ref)), None
            if isinstance(page, LogDamaged):
                if not (found := await self._fetch(pages.key(ref.name), partial(pages.parse, ref))):
                    continue
                data, page = found
            if ref.level:
                await self._restore_pages(cast(list[PageRef], page))
            if data:
                await self._write(pages.key(ref.name), data)

    async def _fetch(self, key: str, parse: Callable[[bytes], T]) -> tuple[bytes, T] | None:
        with suppress(LogDamaged):
            return await fetch(self._other.log.store, key, lambda data: (data, parse(data)))
        return None

    async def _write(self, key: str, data: bytes) -> None:
        await self._confirm()
        is_absent = await self._log.store.stat(key) is None
        if not is_absent:
            await self._log.store.put(key, data)
        # Race: a writer that knows of no damage takes the number first. The scrub that follows then tells.
        elif not await create_once(self._log.store, key, data):
            return
        self._on_restored(key)
