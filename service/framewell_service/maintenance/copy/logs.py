"""Copying one log. The target's is always the start of the source's, or begins at one of its roots."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from framewell_service.errors import Damaged
from framewell_service.log import BelowFloor, Entry, Floor, Log, LogDamaged, TableRoot, Tip
from framewell_service.log.hint import Hint, write_hint
from framewell_service.log.search import last_where
from framewell_service.maintenance.copy.records import RecordCopier
from framewell_service.maintenance.copy.target import Target
from framewell_service.maintenance.copy.together import for_each
from framewell_service.maintenance.damage.salvage import LEAP

_ENTRIES_AT_ONCE = 32
_ENTRY_BYTES_AT_ONCE = 2 << 20
_ENTRIES_AHEAD = 8
"""What this many entries name is on its way while the first of them is written."""
_LOOK_PAST_END = 32
"""Roots are at most this far apart, so an entry beyond a longer gap comes with a root."""
_LOOK_PAST_IDLE = 2


class Diverged(Damaged):
    def __init__(self, key: str) -> None:
        super().__init__(
            f"The source has lost {key}, or holds another entry in its place. The copy keeps its own. "
            "Put them back with `framewell scrub --repair --mirror`, or copy into an empty place."
        )


class CopyDamaged(Damaged):
    def __init__(self, found: LogDamaged) -> None:
        super().__init__(
            f"The copy's {found.key} {found.fault}. `framewell scrub --repair --mirror` puts it back."
        )


@dataclass
class Extent:
    """How far the source's log reached at one moment."""

    floor: Floor
    root: int
    end: int
    is_thorough: bool
    idle_root: int | None
    fault: Damaged | None
    """Damage that does not stop the rest of the log from being copied."""


class LogCopier:
    def __init__(self, source: Log, target: Target) -> None:
        self.source = source
        self.has_diverged = False
        self.tip = Tip()
        """The target's."""
        self.entries_copied = 0
        self._target = target
        self._log = Log(target.store, source.name, source.floors.period)
        self._records = RecordCopier(source, self._log, target)
        self._root = TableRoot()
        """The target's newest, without its rows."""
        self._hint: Hint | None = None
        """The target's. None until the target has been looked at."""

    async def before_rows(self, adds: Sequence[bytes]) -> None:
        """Called before rows reach the target."""

    async def before_changes(self, entries: Sequence[Entry] | None) -> None:
        """Called before these entries reach the target, or with None before it skips to a root."""

    async def look(self, *, reached: int = 0, is_thorough: bool = True) -> Extent:
        """Fix how far to copy. The source is known to have `reached` that position.

        Unless it `is_thorough`, this trusts an earlier look, and makes no search for damage.
        """
        source, hint, fault = self.source, Hint(), None
        if is_thorough := is_thorough or self._hint is None:
            await self._find_target()
            hint = await source.read_hint()
            await source.floors.refresh()
        try:
            await source.floors.current()
        except LogDamaged as recorded:
            # The catalogue will name this log, so a target that has none of it takes what is sound.
            if self.tip.position or not source.floors.known.damage:
                raise
            fault = recorded
        floor, newest = source.floors.known, self._root.ref
        number = await source.roots.newest(max(floor.root, hint.root.number, newest.number))
        try:
            if number > newest.number:
                newest = (await source.roots.read(number)).ref
        except LogDamaged as error:
            fault = fault or error
        known = max(self.tip.position, floor.position, newest.tip.position, hint.root.tip.position, reached)
        end = await last_where(source.exists, known)
        is_idle = hint.is_idle and hint.root.tip.position == end
        if is_thorough:
            await self._check_same_history(floor, newest.tip)
            try:
                await source.check_no_gap(end, end + (_LOOK_PAST_IDLE if is_idle else _LOOK_PAST_END))
            except LogDamaged as error:
                fault = fault or error
        return Extent(floor, number, end, is_thorough, hint.root.number if is_idle else None, fault)

    async def copy(self, extent: Extent) -> None:
        """Raises `BelowFloor` if `gc` has overtaken `extent`, and `Damaged` after copying what is sound."""
        hint, self._hint = self._hint, None
        try:
            await self._take_floor(extent.floor)
            await self._copy_roots(extent)
            while self.tip.position < extent.end:
                try:
                    await self._copy_entries(extent.end)
                except LogDamaged as lost:
                    await self._check_floor_stands(extent)
                    extent.fault = extent.fault or lost
                    if not await self._skip_to_root(extent):
                        break
                await self._copy_roots(extent)
        except LogDamaged:
            await self._check_floor_stands(extent)
            raise
        await self._write_hint(hint or Hint(), extent)
        if extent.fault:
            await self._check_floor_stands(extent)
            raise extent.fault

    async def _find_target(self) -> None:
        log = self._log
        try:
            hint, floor = await log.read_hint(), await log.floors.refresh()
            position = await last_where(log.exists, max(floor.position, hint.copied))
            number = await log.roots.newest(max(floor.root, hint.root.number))
            self._root = _without_rows(await log.roots.read(number))
            if (
                entry := await log.entry(position) if position else None
            ) is None and position > floor.position:
                raise log.missing(position)
        except LogDamaged as found:
            raise CopyDamaged(found) from None
        self.tip, self._hint = entry.tip if entry else Tip(floor.position, floor.commit), hint
        if position and not entry:
            await self._copy_floor_entry()

    async def _check_same_history(self, floor: Floor, root: Tip) -> None:
        tip = self.tip
        if floor.position > tip.position:
            # Only an operator's rollback, whose root leaps, may replace what the copy alone still has.
            if self.has_diverged and floor.root - self._root.ref.number < LEAP // 2:
                raise Diverged(self.source.key(tip.position))
        elif tip.position:
            found = root if root.position >= tip.position else None
            with suppress(LogDamaged):
                found = (await self._records.read_entry(tip.position))[1].tip
            if found is None or (found.position == tip.position and found != tip):
                if (await self.source.floors.refresh()).position > tip.position:
                    raise BelowFloor
                raise Diverged(self.source.key(tip.position))

    async def _check_floor_stands(self, extent: Extent) -> None:
        """Race: `gc` trims the source under the copier, which looks like damage."""
        floor = await self.source.floors.refresh()
        if (floor.position, floor.root) != (extent.floor.position, extent.floor.root):
            raise BelowFloor from None

    async def _take_floor(self, floor: Floor) -> None:
        """Raise the target's floor. If it is new or outrun, it first gets the rows at that position."""
        own, records = self._log.floors.known, self._records
        if floor.position < own.position or (floor.position, floor.root) <= (own.position, own.root):
            return
        skips = floor.position > self.tip.position
        before = self.before_rows if skips else None
        if skips:
            await self.before_changes(None)
        await records.copy_snapshot(floor, before)
        # A killed run may have left this root in the target, and then it left all that the root names.
        if floor.root > self._root.ref.number:
            data, root = await records.read_root(floor.root)
            await records.copy_pages(root.pages, self._root.pages, before)
            if before:
                await before(root.adds)
            await self._write_root(root, data)
        await self._target.confirm(within=0)
        # Floors are numbered anew here, so that a new target needs only the last, and no record of damage.
        if not await self._log.floors.publish(replace(floor, number=own.number, damage=None)):
            raise BelowFloor
        if skips:
            self.tip = Tip(floor.position, floor.commit)
            await self._copy_floor_entry()

    async def _copy_floor_entry(self) -> None:
        """After the floor, or it would look like an entry beyond a gap. No reader needs it."""
        with suppress(LogDamaged):
            data, entry = await self._records.read_entry(self.tip.position)
            if entry.tip == self.tip:
                await self._records.write_entry(entry.position, data)

    async def _skip_to_root(self, extent: Extent) -> bool:
        """Past an entry that is lost, if a root holds its rows. False if none does."""
        for number in range(max(self._root.ref.number, extent.floor.root) + 1, extent.root + 1):
            with suppress(LogDamaged):
                position, commit = (await self.source.roots.read(number)).ref.tip
                if position > self.tip.position:
                    await self._take_floor(Floor(position=position, commit=commit, root=number))
                    return True
        return False

    async def _copy_entries(self, end: int) -> None:
        """Some more of them."""
        read, size, failure = list[tuple[bytes, Entry]](), 0, None
        while not failure and len(read) < _ENTRIES_AT_ONCE and size < _ENTRY_BYTES_AT_ONCE:
            first = self.tip.position + len(read) + 1
            if not (wanted := range(first, end + 1)[: max(2, len(read))]):
                break
            for found in await asyncio.gather(*map(self._records.read_entry, wanted), return_exceptions=True):
                if isinstance(found, BaseException):
                    failure = found
                    break
                previous = read[-1][1].tip if read else self.tip
                if found[1].previous not in (None, previous.commit):
                    failure = Diverged(self.source.key(previous.position))
                    break
                read.append(found)
                size += found[1].size
        if entries := [entry for _, entry in read]:
            # A folder shows an entry before it is synced. Each writer synced the one before its own.
            await self.source.store.settle(self.source.key(entries[-1].position))
            await self.before_changes(entries)
            await self._write_entries(read)
        if failure:
            raise failure

    async def _write_entries(self, read: Sequence[tuple[bytes, Entry]]) -> None:
        """Each after all that it names, and after the entry before it."""
        written = [asyncio.Event() for _ in read]

        async def write(at: int) -> None:
            data, entry = read[at]
            await self.before_rows(entry.adds)
            if at:
                await written[at - 1].wait()
            await self._records.write_entry(entry.position, data)
            self.tip = entry.tip
            self.entries_copied += 1
            if entry.previous is None:
                await self._records.copy_checkpoints(entry.position)
            written[at].set()

        await for_each(range(len(read)), write, _ENTRIES_AHEAD)

    async def _copy_roots(self, extent: Extent) -> None:
        """Those that the target's entries have reached. Without one, the target is only slower to open."""
        try:
            while self._root.ref.number < extent.root:
                data, root = await self._records.read_root(self._root.ref.number + 1)
                if root.ref.tip.position > self.tip.position:
                    return
                await self._records.copy_pages(root.pages, self._root.pages, None)
                await self._write_root(root, data)
        except LogDamaged as error:
            extent.fault = extent.fault or error

    async def _write_root(self, root: TableRoot, data: bytes) -> None:
        await self._records.write(self._log.roots.key(root.ref.number), data)
        self._root = _without_rows(root)

    async def _write_hint(self, old: Hint, extent: Extent) -> None:
        ref = self._root.ref
        is_idle = extent.idle_root == ref.number and ref.tip == self.tip
        # A mirror remembers the tip, and so saves a write for each entry.
        hint = Hint(
            self._log.floors.known, ref, is_idle, self.tip.position if extent.is_thorough else old.copied
        )
        if hint != old:
            await self._target.confirm()
            await write_hint(self._log.store, self._log.name, hint)
        self._hint = hint


def _without_rows(root: TableRoot) -> TableRoot:
    return replace(root, drops=[], adds=[])
