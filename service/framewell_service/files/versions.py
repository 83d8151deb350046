"""What a stretch of a flow held at one moment, so that a link shows the same frames while it lasts."""

from dataclasses import replace

import msgspec
from cachetools import LRUCache

from framewell_service.timeline.flow import Flow
from framewell_service.timeline.timeline import Newest, Timeline

# A player makes many requests, and a count costs as much as the stretch is long.
_counts: LRUCache[tuple[object, ...], int] = LRUCache(4096)


class Version(msgspec.Struct, array_like=True):
    incarnation: str
    newest: Newest
    frames: int


async def take_version(flow: Flow, start: int, end: int) -> tuple[Flow, Version]:
    """With the flow as that version shows it."""
    newest = Newest(flow.view.position, (await flow.timeline.totals()).horizon)
    flow = replace(flow, newest=newest)
    return flow, Version(flow.incarnation, newest, await _count(flow, start, end))


async def at_version(flow: Flow, version: Version, start: int, end: int) -> Flow | None:
    """The flow without what has been written since. None if it has lost any frame of the stretch."""
    flow = replace(flow, newest=version.newest)
    # Frames that are written again, or put back, are newer. So the count can only fall.
    return flow if await _count(flow, start, end) == version.frames else None


async def _count(flow: Flow, start: int, end: int) -> int:
    key = flow.id, flow.incarnation, flow.newest, start, end, (await flow.timeline.totals()).removals
    if (count := _counts.get(key)) is None:
        count = _counts[key] = await _frames_in(flow.timeline, start, end)
    return count


async def _frames_in(timeline: Timeline, start: int, end: int) -> int:
    count = 0
    async for segments in timeline.segments(start, end, page=1024):
        count += sum(one.count for one in segments if start <= one.start and one.end <= end)
        cut = await timeline.open([one for one in segments if one.start < start or end < one.end])
        count += sum(len(window.within(start, end).ranks) for window in cut)
    return count
