"""Putting frames on a timeline: one winner for each moment, and a repeat is no conflict."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from framewell.model.time import TimeRange, format_ns
from framewell_service.errors import Conflict, Unavailable
from framewell_service.index import Transaction
from framewell_service.objects.allocation import check_deadline
from framewell_service.objects.mending import Mender
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.rows import record_key, release_key
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.flow import Flow, check_init_object
from framewell_service.timeline.segment import Segment, Window
from framewell_service.timeline.timeline import Timeline

_NEIGHBOURS = 64
_MOST_BETWEEN = 512

Admit = Callable[[Transaction], Awaitable[Mapping[str, StoredObject]]]
"""Checks that a segment's objects may be used, and returns those that the flow has no record of."""


@dataclass(slots=True)
class Placed:
    written: int = 0
    repeats: list[Frame] = field(default_factory=list)
    """The frames that were already there, with the same bytes."""
    conflicts: list[tuple[Frame, Frame]] = field(default_factory=list)
    """Each refused frame, with the one in its way."""


def conflict_between(new: Frame, old: Frame) -> Conflict:
    return Conflict(
        f"The frame at {format_ns(new.timestamp)} overlaps a different one, at "
        f"{TimeRange.from_ns(old.timestamp, old.end)}. Delete that one first, or write at another time."
    )


class ObjectReleased(Exception):
    """The other frames of a shared object were placed and deleted first. This one needs a new object."""


class _Unproven(Exception):
    """Frames look like repeats. Their bytes are compared outside the commit, which others are waiting on."""

    def __init__(self, pairs: list[tuple[Frame, Frame]]) -> None:
        self.pairs = pairs


_Identity = tuple[int, str, int]


def _identity(new: Frame, old: Frame) -> _Identity:
    return new.timestamp, old.object.name, old.offset


class Placement:
    """Windows on their way onto a timeline, in one commit. If `whole`, a conflict refuses all of them.

    With `same_object_only`, equal bytes in another object are a conflict too. With `dry_run`, the windows
    are judged and nothing is placed.
    """

    def __init__(
        self,
        flow: Flow,
        windows: Sequence[tuple[Window, Admit]],
        *,
        whole: bool,
        same_object_only: bool = False,
        dry_run: bool = False,
    ) -> None:
        self._same_object_only = same_object_only
        self._flow = flow
        self._dry_run = dry_run
        self._windows = windows
        self._whole = whole
        self._same_bytes: dict[_Identity, bool] = {}
        # Queued at once, so that placements are judged in the order they were made.
        self._commit = self._attempt()

    def _attempt(self) -> Awaitable[Placed]:
        return self._check(self._flow.timeline) if self._dry_run else self._flow.change(self._change)

    async def finish(self, mender: Mender) -> Placed:
        for _ in range(8):
            try:
                return await self._commit
            except _Unproven as unproven:
                verdicts = await mender.compare(unproven.pairs, self._flow.head.container or "")
                self._same_bytes.update(zip((_identity(*p) for p in unproven.pairs), verdicts, strict=True))
                self._commit = self._attempt()
        raise Unavailable("These frames keep being deleted and written again. Try again.")

    async def _check(self, timeline: Timeline) -> Placed:
        async def judge(window: Window, _: Admit) -> Placed:
            return self._judge(await _Overlaps.on(timeline, window))

        return await self._each(judge)

    async def _change(self, transaction: Transaction) -> Placed:
        return await self._each(partial(self._place, transaction))

    async def _each(self, step: Callable[[Window, Admit], Awaitable[Placed]]) -> Placed:
        total, unproven = Placed(), []
        for window, admit in self._windows:
            try:
                outcome = await step(window, admit)
            except _Unproven as more:
                unproven += more.pairs
                continue
            total.written += outcome.written
            total.repeats += outcome.repeats
            total.conflicts += outcome.conflicts
        if unproven:
            raise _Unproven(unproven)
        return total

    async def _place(self, transaction: Transaction, window: Window, admit: Admit) -> Placed:
        timeline = Timeline(transaction)
        objects = await admit(transaction)
        totals = await timeline.totals()
        if window.segment.start >= totals.horizon:
            await edit_segments(transaction, totals, placed=[window.segment], objects=objects)
            return Placed(written=window.segment.count)

        overlaps = await _Overlaps.on(timeline, window)
        outcome = self._judge(overlaps)
        removed, kept, placed = overlaps.rearranged()
        if placed:
            await edit_segments(
                transaction, totals, removed=removed, kept=kept, placed=placed, objects=objects
            )
        return outcome

    def _judge(self, overlaps: "_Overlaps") -> Placed:
        outcome = Placed(written=len(overlaps.frames) - len(overlaps.clashes))
        unproven = []
        for at, old in sorted(overlaps.clashes.items()):
            new = overlaps.frames[at]
            same: bool | None = new.resembles(old)
            if same and (new.object.name, new.offset) != (old.object.name, old.offset):
                same = not self._same_object_only and self._same_bytes.get(_identity(new, old))
            if same is None:
                unproven.append((new, old))
            elif same:
                outcome.repeats.append(old)
            elif self._whole:
                raise conflict_between(new, old)
            else:
                outcome.conflicts.append((new, old))
        if unproven:
            raise _Unproven(unproven)
        return outcome


def place_new(flow: Flow, stored: StoredObject, *, whole: bool) -> Placement:
    """Place all the frames of an object that this process has just stored."""
    check_init_object(flow.head, stored)

    async def admit(_: Transaction) -> Mapping[str, StoredObject]:
        check_deadline(stored.name)
        return {stored.name: stored}

    return Placement(flow, [(Window.onto(stored, stored.start, stored.end), admit)], whole=whole)


def place_one(flow: Flow, window: Window) -> Placement:
    """Place one frame of such an object. Other requests may be placing the rest."""
    check_init_object(flow.head, stored := window.object)

    async def admit(transaction: Transaction) -> Mapping[str, StoredObject]:
        check_deadline(stored.name)
        if len(window.table) > 1:
            record, released = await transaction.get_many([record_key(stored.name), release_key(stored.name)])
            if record is not None:
                return {}
            # Race: `gc` may delete a released object even before its deadline.
            if released is not None:
                raise ObjectReleased
        return {stored.name: stored}

    return Placement(flow, [(window, admit)], whole=True)


async def place_if_free(flow: Flow, windows: Sequence[Window]) -> bool:
    """Place windows on one such object, given in time order, unless an old segment may be in their way."""
    check_init_object(flow.head, stored := windows[0].object)
    segments = [window.segment for window in windows]
    starts, ends = [segment.start for segment in segments], [segment.end for segment in segments]

    async def change(transaction: Transaction) -> bool:
        check_deadline(stored.name)
        timeline = Timeline(transaction)
        totals = await timeline.totals()
        if starts[0] < totals.horizon:
            found = await anext(timeline.segments(starts[0], ends[-1], page=_MOST_BETWEEN), None) or []
            if len(found) >= _MOST_BETWEEN or any(
                bisect_right(ends, old.start) < bisect_left(starts, old.end) for old in found
            ):
                return False
        await edit_segments(transaction, totals, placed=segments, objects={stored.name: stored})
        return True

    return await flow.change(change)


async def place_in_gaps(
    transaction: Transaction, window: Window, objects: Mapping[str, StoredObject]
) -> Placed:
    """Place those of a window's frames that overlap none. No bytes are compared, and nothing is refused."""
    timeline = Timeline(transaction)
    totals = await timeline.totals()
    if window.segment.start >= totals.horizon:
        await edit_segments(transaction, totals, placed=[window.segment], objects=objects)
        return Placed(written=window.segment.count)
    overlaps = await _Overlaps.on(timeline, window)
    outcome = Placed(written=len(overlaps.frames) - len(overlaps.clashes))
    for at, old in overlaps.clashes.items():
        if _identity(new := overlaps.frames[at], new) == _identity(old, old):
            outcome.repeats.append(old)
        else:
            outcome.conflicts.append((new, old))
    removed, kept, placed = overlaps.rearranged()
    if placed:
        await edit_segments(transaction, totals, removed=removed, kept=kept, placed=placed, objects=objects)
    return outcome


class _Overlaps:
    """How a new window's frames lie among those already there. Only frames clash: windows may have gaps."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self.frames = window.frames()
        self._starts = [frame.timestamp for frame in self.frames]
        self._ends = [frame.end for frame in self.frames]
        self.clashes: dict[int, Frame] = {}
        """The old frame that each new one overlaps, by the new one's place."""
        self._breaks: set[int] = set()
        """The new frames that have something old just before them."""
        self._touched: list[Window] = []

    @classmethod
    async def on(cls, timeline: Timeline, window: Window) -> "_Overlaps":
        overlaps = cls(window)
        async with aclosing(overlaps.neighbours(timeline)) as neighbours:
            async for neighbour in neighbours:
                overlaps.add(neighbour)
        return overlaps

    async def neighbours(self, timeline: Timeline) -> AsyncGenerator[Window]:
        """The old segments that overlap a new frame, skipping long stretches between new frames."""
        start, end = self._window.segment.start, self._window.segment.end
        while start < end and (page := await anext(timeline.segments(start, end, page=_NEIGHBOURS), None)):
            for segment in page:
                if (at := bisect_right(self._ends, segment.start)) < bisect_left(self._starts, segment.end):
                    yield (await timeline.open([segment]))[0]
                else:
                    self._breaks.add(at)
            at = bisect_right(self._ends, page[-1].end)
            # One clash decides a frame, however many more segments it covers.
            at += at in self.clashes
            if len(page) < _NEIGHBOURS or at == len(self.frames):
                return
            if self._starts[at] > page[-1].end:
                self._breaks.add(at)
            start = max(page[-1].end, self._starts[at])

    def add(self, neighbour: Window) -> None:
        self._touched.append(neighbour)
        for old in neighbour.within(self._window.segment.start, self._window.segment.end).frames():
            first = bisect_right(self._ends, old.timestamp)
            self._breaks.add(first)
            for at in range(first, bisect_left(self._starts, old.end)):
                self.clashes.setdefault(at, old)

    def rearranged(self) -> tuple[list[Segment], list[Segment], list[Segment]]:
        """The old segments to remove, their remains, and the new segments."""
        if not self._touched and not self._breaks:
            return [], [], [self._window.segment]
        runs: list[range] = []
        for at in range(len(self.frames)):
            if at in self.clashes:
                continue
            if runs and runs[-1].stop == at and at not in self._breaks:
                runs[-1] = range(runs[-1].start, at + 1)
            else:
                runs.append(range(at, at + 1))
        ranks = self._window.ranks
        placed = [self._window.narrowed(ranks[run.start : run.stop]).cut() for run in runs]
        starts, ends = [segment.start for segment in placed], [segment.end for segment in placed]
        removed, kept = [], []
        for old in self._touched:
            if bisect_right(ends, old.segment.start) < bisect_left(starts, old.segment.end):
                removed.append(old.segment)
                passed = 0
                for _, frames in groupby(old.frames(), lambda frame: bisect_left(starts, frame.timestamp)):
                    count = len(list(frames))
                    kept.append(old.narrowed(old.ranks[passed : passed + count]).cut())
                    passed += count
        return removed, kept, placed
