"""One track of a stock flow, as a timeline of ordinary segments on remuxed objects.

A stock segment's timerange says which time it fills. Its own frames come first. A muxer cuts sound a little
before or after the pictures, so a hole that they leave at an edge is filled from the neighbour's object.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from cachetools import LRUCache

from framewell.model.time import MIN_NS, SECOND, TimeRange
from framewell_service.errors import Conflict
from framewell_service.index.background import start_task
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.remux_names import RemuxName, is_remuxed
from framewell_service.remuxing.alignment import shift_of
from framewell_service.remuxing.result import Track
from framewell_service.remuxing.segments import UNREADABLE, StockSegments, is_whole_file
from framewell_service.timeline.segment import SLIVER_NS, Segment, Use, Window
from framewell_service.timeline.timeline import END_OF_TIME, Timeline

JUST_BEFORE = 1000
"""A frame of sound that is heard this long before a segment begins comes with it."""
_REACH = SECOND
"""How far past its object's timerange a track's frames are looked for."""
_SPARE_SOUND = SECOND // 10
"""Where no segment is near, this much sound outside the timerange is kept: a codec's priming, or the rest of
the last frame."""
_MOST_AHEAD = 16

_prefetching: set["asyncio.Task[object]"] = set()


class _Placed(NamedTuple):
    track: Track
    offset: int

    @property
    def use(self) -> Use:
        return self.track.object.name, self.offset

    def windows(self, start: int, end: int) -> Iterator[Window]:
        for first, last in self.track.runs:
            low, high = max(first + self.offset, start), min(last + self.offset, end)
            if high - low > SLIVER_NS:
                yield Window.onto(self.track.object, low, high, self.offset)


class RemuxedTimeline(Timeline):
    """Its extent, its totals and the rows of its `reader` are the stock flow's."""

    def __init__(self, stock: StockSegments, track: str, rate: Fraction | None, is_main: bool) -> None:
        """The `is_main` track also shows any segments that have frame tables of their own."""
        super().__init__(stock.timeline.reader)
        self._stock = stock
        self._track = track
        self._rate = rate
        self._is_main = is_main
        self._margin = 0 if track.startswith("v") else _SPARE_SOUND
        self._filled: LRUCache[int, list[Window]] = LRUCache(4)

    async def extent(self) -> TimeRange:
        return await self._stock.timeline.extent()

    async def objects(self, names: Collection[str]) -> dict[str, StoredObject]:
        found = await self._stock.timeline.objects([name for name in names if not is_remuxed(name)])
        remuxed = [RemuxName.parse(name) for name in names if is_remuxed(name)]
        for at in range(0, len(remuxed), _MOST_AHEAD):
            tracks = await asyncio.gather(*map(self._stock.results.track, remuxed[at : at + _MOST_AHEAD]))
            found |= {track.object.name: track.object for _, track in tracks}
        return found

    async def covering(self, segment: Segment | None, time: int) -> Frame | None:
        return next(iter(await self.first_frames(time, time + 1, 1)), None)

    async def segments(
        self, start: int = MIN_NS, end: int = END_OF_TIME, *, reverse: bool = False, page: int = 256
    ) -> AsyncIterator[list[Segment]]:
        found: list[Segment] = []
        async for window in self._whole_windows(start, end, reverse):
            found.append(window.segment)
            if len(found) == page:
                yield found
                found = []
        if found:
            yield found

    async def windows(
        self, start: int = MIN_NS, end: int = END_OF_TIME, *, reverse: bool = False, page: int = 256
    ) -> AsyncIterator[Window]:
        async for window in self._whole_windows(start, end, reverse):
            if (window := window.within(start, end)).ranks:
                yield window

    async def _whole_windows(self, start: int, end: int, reverse: bool) -> AsyncIterator[Window]:
        if start >= end:
            return
        last = None
        wider = max(start - self._margin, MIN_NS), min(end + self._margin, END_OF_TIME)
        async for segment in self._remuxing_ahead(*wider, reverse):
            try:
                windows = await self._windows_of(segment)
            except UNREADABLE as error:
                # One that is held elsewhere is a gap, unless it is all that was asked for.
                if segment.start <= start and end <= segment.end:
                    raise
                if start < segment.end and segment.start < end and not isinstance(error, Conflict):
                    raise
                continue
            for window in reversed(windows) if reverse else windows:
                # A frame that crosses from one segment to the next comes with both.
                if start < window.segment.end and window.segment.start < end and window.segment.start != last:
                    last = window.segment.start
                    yield window

    async def _remuxing_ahead(self, start: int, end: int, reverse: bool) -> AsyncIterator[Segment]:
        """The further a reader has come, the more segments are remuxed before it needs them."""
        waiting: deque[Segment] = deque()
        taken = 0
        async for segments in self._stock.timeline.segments(start, end, reverse=reverse, page=32):
            for segment in segments:
                if waiting:
                    _prefetching.add(task := start_task(self._stock.result_of(segment)))
                    task.add_done_callback(_prefetching.discard)
                waiting.append(segment)
                if len(waiting) > min(taken // 2, _MOST_AHEAD):
                    taken += 1
                    yield waiting.popleft()
        for segment in waiting:
            yield segment

    async def _windows_of(self, segment: Segment) -> list[Window]:
        """A frame that crosses into a neighbour's time is whole, in a window that is the same from both."""
        windows = list(await self._fill(segment))
        if windows and is_remuxed(windows[0].object.name):
            if _starts_inside_a_frame(windows[0]) and (beyond := await self._continuation(segment, False)):
                windows[:1] = _joined(beyond, windows[0], later=True)
            if _ends_inside_a_frame(windows[-1]) and (beyond := await self._continuation(segment, True)):
                windows[-1:] = _joined(windows[-1], beyond, later=False)
            if self._rate:
                windows = [window.on_grid(self._rate) for window in windows]
        return windows

    async def _continuation(self, segment: Segment, later: bool) -> Window | None:
        """The neighbour's window that goes on with the frame at this segment's edge."""
        own = (await self._fill(segment))[-1 if later else 0].segment
        with suppress(*UNREADABLE):
            if (neighbour := await self._stock.beside(segment, later, 1)) and (
                windows := await self._fill(neighbour)
            ):
                theirs = (window := windows[0 if later else -1]).segment
                touches = theirs.start == own.end if later else theirs.end == own.start
                if touches and (theirs.object, theirs.ts_offset) == (own.object, own.ts_offset):
                    return window
        return None

    async def _fill(self, segment: Segment) -> list[Window]:
        """The windows that fill a segment's time, in order."""
        if (windows := self._filled.get(segment.start)) is None:
            windows = self._filled[segment.start] = await self._find_windows(segment)
        return windows

    async def _find_windows(self, segment: Segment) -> list[Window]:
        stored = (await self.objects([segment.object])).get(segment.object)
        if stored is None or not is_whole_file(stored):
            return await self.open([segment]) if self._is_main else []
        own = await self._place((segment.object, segment.ts_offset), segment)
        windows = list(own.windows(*await self._bounds(segment, stored, own))) if own else []
        for later in (False, True):
            edge = (stored.end if later else stored.start) + segment.ts_offset
            holes = _holes(windows, max(segment.start, edge - _REACH), min(segment.end, edge + _REACH))
            if holes and (use := await self._stock.adjoining(segment, later)):
                with suppress(*UNREADABLE):
                    if neighbour := await self._place(use, segment):
                        windows += [window for hole in holes for window in neighbour.windows(*hole)]
                        windows.sort(key=lambda window: window.segment.start)
        for window in windows:
            window.segment.position = segment.position
        for use in segment.lead if windows and self._track.startswith("v") else ():
            with suppress(*UNREADABLE):
                if (earlier := await self._place(use, segment)) and earlier.use[0] != windows[0].object.name:
                    windows[0].segment.lead.append(earlier.use)
        return windows

    async def _place(self, use: Use, near: Segment) -> _Placed | None:
        name, ts_offset = use
        stored = (await self.objects([name])).get(name)
        if stored and is_whole_file(stored):
            result = await self._stock.result(stored, ts_offset, near)
            if track := result.track(self._track):
                return _Placed(track, ts_offset + shift_of(result, stored.start, stored.end))
        return None

    async def _bounds(self, segment: Segment, stored: StoredObject, own: _Placed) -> tuple[int, int]:
        """The segment's, and a little more for sound where no neighbour has that time."""
        start, end, table = segment.start, segment.end, own.track.object.table
        if self._margin:
            # A frame that is given a later start would be heard late, and the first needs the one before.
            before = table.overlapping(start - own.offset - JUST_BEFORE, start - own.offset)
            first = table.starts[before[0]] + own.offset if before else start
            last = own.track.object.end + own.offset
            if 0 < start - first <= self._margin and await self._is_clear(segment, later=False):
                start = first
            is_whole = end == stored.end + segment.ts_offset
            if is_whole and 0 < last - end <= self._margin and await self._is_clear(segment, later=True):
                end = last
        return start, end

    async def _is_clear(self, segment: Segment, later: bool) -> bool:
        return await self._stock.beside(segment, later, 2 * self._margin) is None


def _holes(windows: list[Window], start: int, end: int) -> list[tuple[int, int]]:
    starts = [start, *(max(window.segment.end, start) for window in windows)]
    ends = [*(min(window.segment.start, end) for window in windows), end]
    return [(low, high) for low, high in zip(starts, ends, strict=True) if high - low > SLIVER_NS]


def _starts_inside_a_frame(window: Window) -> bool:
    return window.table.starts[window.ranks[0]] + window.segment.ts_offset < window.segment.start - SLIVER_NS


def _ends_inside_a_frame(window: Window) -> bool:
    return window.table.end_of(window.ranks[-1]) + window.segment.ts_offset > window.segment.end + SLIVER_NS


def _joined(first: Window, second: Window, later: bool) -> list[Window]:
    """The frame that two windows share, and the rest of the `later` one, or else of the earlier."""
    shared = first.narrowed(first.ranks[-1:]), second.narrowed(second.ranks[:1])
    crossing = Window.onto(first.object, shared[0].cut().start, shared[1].cut().end, first.segment.ts_offset)
    crossing.segment.position = max(first.segment.position, second.segment.position)
    rest = second.narrowed(second.ranks[1:]) if later else first.narrowed(first.ranks[:-1])
    others = [rest._replace(segment=rest.cut())] if rest.ranks else []
    return [crossing, *others] if later else [*others, crossing]
