"""Finding single frames, by time or by number."""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from cachetools import LRUCache

from framewell.model.rate import frame_near, frame_start_ns
from framewell.model.time import MAX_NS, MIN_NS
from framewell_service.index.rows import Pair
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.frame import Frame
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import END_OF_TIME, Timeline

Match = Literal["exact", "before", "after", "nearest"]

_BATCH = 64
_MARK_EVERY = 256

_Marks = tuple[list[int], list[int], int]
"""For every 256th segment, the frames before it and its start. Then the flow's frame count."""
_marks: LRUCache[tuple[str, float | None], _Marks] = LRUCache(1 << 18, lambda marks: 64 + len(marks[0]))


def clamp(time: int) -> int:
    return min(max(time, MIN_NS), MAX_NS)


async def find(flow: Flow, times: Sequence[int], match: Match | None = None) -> list[Frame | None]:
    if match in ("before", "after", "nearest"):
        return [await _neighbour(flow, time, match) for time in times]
    found: list[Frame | None] = []
    for at in range(0, len(times), _BATCH):
        batch = times[at : at + _BATCH]
        candidates = await flow.view.read([rows.starting_before(clamp(time) + 1, 1) for time in batch])
        await flow.timeline.objects({rows.decode_segment(row[0][1]).object for row in candidates if row})
        found += [await resolve(flow, *asked, match) for asked in zip(batch, candidates, strict=True)]
    return found


async def resolve(flow: Flow, time: int, candidate: list[Pair], match: Match | None = None) -> Frame | None:
    """The frame that covers `time`, given the row of the last segment that starts by then."""
    segment = rows.decode_segment(candidate[0][1]) if candidate else None
    frame = await _covering(flow.timeline, segment, time)
    if frame and frame.timestamp == time:
        return frame
    if (point := _grid_point(time, flow.head.rate)) is not None:
        if segment is None or not segment.start <= point < segment.end:
            nearby = await flow.view.scan(rows.starting_before(clamp(point) + 1, 1))
            segment = rows.decode_segment(nearby[0][1]) if nearby else None
        meant = await _covering(flow.timeline, segment, point)
        if meant and meant.timestamp == point:
            return meant
        if frame and frame.end == point:
            # The frame meant was dropped, and the one before it must not stand in.
            return None
    return None if match else frame


async def nth(flow: Flow, indexes: Sequence[int]) -> list[Frame | None]:
    """Frames by their place in time order. A negative index counts from the end."""
    counts, starts, total = await _marks_of(flow)
    found: dict[int, Frame] = {}
    wanted = sorted({index % total for index in indexes if -total <= index < total}, reverse=True)
    while wanted:
        mark = bisect_right(counts, wanted[-1]) - 1
        passed, left = counts[mark], len(wanted)
        for _, value in await flow.view.scan(
            rows.starting_within(starts[mark], END_OF_TIME, _MARK_EVERY + 1)
        ):
            segment = rows.decode_segment(value)
            while wanted and wanted[-1] < passed + segment.count:
                index = wanted.pop()
                for window in await flow.timeline.open([segment]):
                    (found[index],) = window.narrowed(window.ranks[index - passed :][:1]).frames()
            passed += segment.count
        if len(wanted) == left:
            # Deleted since it was counted.
            wanted.pop()
    return [found.get(index % total) if -total <= index < total else None for index in indexes]


async def _marks_of(flow: Flow) -> _Marks:
    key = (flow.incarnation, (await flow.timeline.totals()).updated)
    if (marks := _marks.get(key)) is None:
        counts, starts, total = [], [], 0
        async for segments in flow.timeline.segments(page=_MARK_EVERY):
            counts.append(total)
            starts.append(segments[0].start)
            total += sum(segment.count for segment in segments)
        marks = _marks[key] = (counts, starts, total)
    return marks


def _grid_point(time: int, rate: Fraction | None) -> int | None:
    if rate is None or (number := frame_near(time, rate)) is None:
        return None
    point = frame_start_ns(number, rate)
    return None if point == time else point


async def _covering(timeline: Timeline, segment: Segment | None, time: int) -> Frame | None:
    if segment and segment.start <= time < segment.end:
        for window in await timeline.open([segment]):
            return next(iter(window.within(time, time + 1).frames()), None)
    return None


async def _neighbour(flow: Flow, time: int, match: Match) -> Frame | None:
    (exact,) = await find(flow, [time], "exact")
    if exact:
        return exact
    bound = min(max(time, MIN_NS), END_OF_TIME)
    candidates: list[Frame] = []
    if match != "after":
        candidates += await flow.timeline.first_frames(MIN_NS, bound, 1, reverse=True)
    if match != "before":
        later = await flow.timeline.first_frames(bound, END_OF_TIME, 2)
        candidates += [frame for frame in later if frame.timestamp >= time][:1]
    return min(candidates, key=lambda frame: abs(frame.timestamp - time), default=None)
