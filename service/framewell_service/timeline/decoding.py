"""Which frames a decoder needs in order to show a stretch of time, and in what order."""

import heapq
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import count

from framewell.model.stream_format import DISCARD, HAS_DTS
from framewell.model.time import MIN_NS
from framewell_service.objects.record import Frame, FrameTable, StoredObject
from framewell_service.timeline.segment import Use, Window
from framewell_service.timeline.timeline import END_OF_TIME, Timeline

_REORDER_DEPTH = 32
"""More frames than any codec holds back."""
_LONGEST_GOP = 4096
"""How many segments back a keyframe is looked for."""


async def decode_order(timeline: Timeline, start: int, end: int) -> AsyncIterator[list[Frame]]:
    """The stretch's frames, with those that are needed but not to be shown flagged discard."""
    order, last = _Order(), None
    async for window in timeline.windows(start, end, page=16 if end - start == 1 else 256):
        if _starts_alone(window):
            if not (last and order.runs_into(last, window)):
                yield order.finish()
        elif last is None or (window.segment.lead and _use(window) != _use(last)):
            yield order.finish()
            await _add_context(timeline, order, await lead_of(timeline, window), window)
        else:
            order.complete()
        order.add(window)
        await _add_context(timeline, order, window.segment.tail, None)
        yield order.ready(window.segment.start)
        last = window
    if last:
        await _add_context(timeline, order, await tail_of(timeline, last), None)
    yield order.finish()


async def lead_of(timeline: Timeline, window: Window) -> list[Use]:
    """The objects, earliest first, that come between a window's first frame and its keyframe."""
    if _starts_alone(window):
        return []
    if window.segment.lead:
        return window.segment.lead
    uses: list[Use] = []
    any_kind = _has_keyframe(window, window.ranks[0])
    async for earlier in timeline.windows(MIN_NS, window.segment.start, reverse=True, page=8):
        uses.append(_use(earlier))
        if earlier.table.keyframe_for(earlier.ranks[-1], any_kind) is not None:
            return list(dict.fromkeys(reversed(uses)))
        any_kind |= _has_keyframe(earlier, earlier.ranks[-1])
        if earlier.segment.lead:
            return list(dict.fromkeys([*earlier.segment.lead, *reversed(uses)]))
        if len(uses) == _LONGEST_GOP:
            break
    return []


async def tail_of(timeline: Timeline, window: Window) -> list[Use]:
    """The objects shown later that are decoded before a window's frames, as with B-frames stored singly."""
    table, segment = window.table, window.segment
    if not table.has_dts or _has_keyframe(window, window.ranks[-1]):
        return []
    latest = max(table.dts[table.index_of[rank]] for rank in window.ranks) + segment.ts_offset
    uses, seen = list(segment.tail), 0
    async for later in timeline.windows(segment.end, END_OF_TIME, page=_REORDER_DEPTH):
        if later.table.has_dts and later.table.dts[0] + later.segment.ts_offset < latest:
            uses.append(_use(later))
        uses += later.segment.tail
        if (seen := seen + len(later.ranks)) >= _REORDER_DEPTH:
            break
    return list(dict.fromkeys(uses))


def _starts_alone(window: Window) -> bool:
    return window.table.keyframe_for(window.ranks[0]) is not None


def _has_keyframe(window: Window, rank: int) -> bool:
    """Of any kind. If it is gradual, then any earlier one will do to start from."""
    return window.table.keyframe_for(rank, any_kind=True) is not None


def _use(window: Window) -> Use:
    return window.object.name, window.segment.ts_offset


async def _add_context(timeline: Timeline, order: "_Order", uses: list[Use], before: Window | None) -> None:
    objects = await timeline.objects({name for name, _ in uses})
    for name, ts_offset in uses:
        if (stored := objects.get(name)) and stored.columns:
            begin = 0
            if before:
                shown = before.table.starts[before.ranks[0]] + before.segment.ts_offset - ts_offset
                last = stored.table.overlapping(MIN_NS, shown + 1).stop - 1
                rank = stored.table.keyframe_for(last, _has_keyframe(before, before.ranks[0]))
                begin = 0 if rank is None else stored.table.index_of[rank]
            order.push((name, ts_offset), stored, stored.table, begin, len(stored.table))


@dataclass(slots=True)
class _Source:
    object: StoredObject
    table: FrameTable
    pushed: int = 0
    """How far into the object's decode order its frames are queued."""
    key: int = 2 * MIN_NS


class _Order:
    """Merges objects' frames by decode time, since an object may be cut anywhere in a GOP."""

    def __init__(self) -> None:
        self._sources: dict[Use, _Source] = {}
        self._queue: list[tuple[int, int, tuple[Use, int], Frame]] = []
        self._wanted: dict[tuple[Use, int], Frame] = {}
        self._unneeded: list[Frame] = []
        """Frames that matter only if a wanted one is decoded after them."""
        self._arrival = count()
        self._latest_dts = MIN_NS

    def runs_into(self, last: Window, window: Window) -> bool:
        """Whether a window's keyframe belongs among the frames so far, and is no new start."""
        if _use(window) in self._sources:
            return True
        table, offset = window.table, window.segment.ts_offset
        return (
            not _starts_alone(last)
            and not last.segment.tail
            and table.has_dts
            and offset == last.segment.ts_offset
            and table.dts[table.index_of[window.ranks[0]]] + offset < self._latest_dts
        )

    def add(self, window: Window) -> None:
        use, table = _use(window), window.table
        indexes = table.index_of[window.ranks.start : window.ranks.stop]
        for index, frame in zip(indexes, window.frames(), strict=True):
            self._wanted[use, index] = frame
            if frame.flags & HAS_DTS:
                self._latest_dts = max(self._latest_dts, frame.dts)
        keyframe = table.keyframe_for(window.ranks[0])
        begin = 0 if keyframe is None else min(table.index_of[keyframe], *indexes)
        if not window.object.columns:
            # Each window on such an object is a frame of its own.
            self._sources.pop(use, None)
        self.push(use, window.object, table, begin, max(indexes) + 1)

    def push(self, use: Use, stored: StoredObject, table: FrameTable, begin: int, stop: int) -> None:
        source = self._sources.setdefault(use, _Source(stored, table))
        indexes = range(max(begin, source.pushed), stop)
        for index, frame in zip(indexes, table.frames(indexes, use[1], stored), strict=True):
            if frame.flags & HAS_DTS:
                source.key = max(source.key, frame.dts)
            elif not table.has_dts or index == indexes.start:
                source.key = max(source.key, frame.timestamp)
            heapq.heappush(self._queue, (source.key, next(self._arrival), (use, index), frame))
        source.pushed = max(source.pushed, stop)

    def complete(self) -> None:
        """Queue the rest of the objects so far: the next window's GOP began in them."""
        for use, source in list(self._sources.items()):
            if source.pushed < len(source.table):
                self.push(use, source.object, source.table, 0, len(source.table))

    def ready(self, decided: int) -> list[Frame]:
        """The frames that nothing can now precede. Whether those before `decided` are wanted is known."""
        frames: list[Frame] = []
        while len(self._queue) > _REORDER_DEPTH and self._queue[0][3].timestamp < decided:
            self._pop(frames)
        for use in list(self._sources)[: -2 * _REORDER_DEPTH]:
            source = self._sources[use]
            if source.pushed == len(source.table) and source.object.end + use[1] < decided:
                del self._sources[use]
        return frames

    def finish(self) -> list[Frame]:
        frames: list[Frame] = []
        while self._wanted and self._queue:
            self._pop(frames)
        self._sources, self._queue, self._wanted, self._unneeded = {}, [], {}, []
        self._latest_dts = MIN_NS
        return frames

    def _pop(self, frames: list[Frame]) -> None:
        _, _, identity, frame = heapq.heappop(self._queue)
        if wanted := self._wanted.pop(identity, None):
            frames += self._unneeded
            frames.append(wanted)
            self._unneeded = []
        else:
            frame.flags |= DISCARD
            self._unneeded.append(frame)
