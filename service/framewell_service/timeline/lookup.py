"""Finding single frames, by time or by number."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from framewell.model.rate import frame_near, frame_start_ns
from framewell.model.time import MAX_NS, MIN_NS
from framewell_service.index.rows import Pair
from framewell_service.index.state import State
from framewell_service.objects.record import Frame
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import END_OF_TIME, frame_at_hand

Match = Literal["exact", "before", "after", "nearest"]

_BATCH = 64
_LOCATED_AT_ONCE = 256
_SMALL_TABLE = 256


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
    frame = await flow.timeline.covering(segment, time)
    if frame and frame.timestamp == time:
        return frame
    if (point := _grid_point(time, flow.head.rate)) is not None:
        if segment is None or not segment.start <= point < segment.end:
            nearby = await flow.view.scan(rows.starting_before(clamp(point) + 1, 1))
            segment = rows.decode_segment(nearby[0][1]) if nearby else None
        meant = await flow.timeline.covering(segment, point)
        if meant and meant.timestamp == point:
            return meant
        if frame and frame.end == point:
            # The frame meant was dropped, and the one before it must not stand in.
            return None
    return None if match else frame


def at_hand(state: State, rate: Fraction | None, time: int) -> Frame | None:
    """`resolve`, where that takes no wait and no look at the grid. Otherwise None."""
    frame = frame_at_hand(state, time)
    return frame if frame and (frame.timestamp == time or _grid_point(time, rate) is None) else None


async def nth(flow: Flow, indexes: Sequence[int]) -> list[Frame | None]:
    """Frames by their place in time order. A negative index counts from the end."""
    total = (await flow.timeline.totals()).frames
    found: dict[int, Frame] = {}
    wanted = sorted({index % total for index in indexes if -total <= index < total})
    for at in range(0, len(wanted), _LOCATED_AT_ONCE):
        some = wanted[at : at + _LOCATED_AT_ONCE]
        # Frames deleted since they were counted leave the last indexes without a row.
        located = [(rows.decode_segment(value), rank) for value, rank in await flow.view.locate(some)]
        await _load_small_objects(flow, [segment for segment, _ in located])
        for index, (segment, rank) in zip(some, located, strict=False):
            for window in await flow.timeline.open([segment]):
                (found[index],) = window.narrowed(window.ranks[rank:][:1]).frames()
    return [found.get(index % total) if -total <= index < total else None for index in indexes]


async def _load_small_objects(flow: Flow, segments: Sequence[Segment]) -> None:
    """Fetch their records side by side, into the cache that `Timeline.open` then finds them in."""
    await flow.timeline.objects({segment.object for segment in segments if segment.rows <= _SMALL_TABLE})


def _grid_point(time: int, rate: Fraction | None) -> int | None:
    if rate is None or (number := frame_near(time, rate)) is None:
        return None
    point = frame_start_ns(number, rate)
    return None if point == time else point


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
