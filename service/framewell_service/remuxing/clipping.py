"""Clips of stock segments that hold the same frames as a clip of ingested media would."""

from collections.abc import Sequence
from typing import NamedTuple

from framewell.model.containers import is_media_file
from framewell.model.time import TimeRange
from framewell_service.objects.remux_names import RemuxName, is_remuxed
from framewell_service.remuxing.results import Results
from framewell_service.remuxing.segments import UNREADABLE, StockSegments
from framewell_service.remuxing.timeline import RemuxedTimeline
from framewell_service.timeline.clipping import Context, Origin, add_clip
from framewell_service.timeline.decoding import lead_of
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.registering import Registrar
from framewell_service.timeline.segment import Segment, Use


class _Stretch(NamedTuple):
    start: int
    end: int
    trim: bool


class _Edge(NamedTuple):
    time: int
    context: Sequence[Use] = ()


async def add_exact_clip(
    results: Results,
    registrar: Registrar,
    flow: Flow,
    origin: Origin,
    start: int,
    end: int,
    shift: int,
    trim: bool = False,
) -> tuple[int, TimeRange]:
    """`add_clip`, but a stock segment at either end is cut: between pictures, or with `trim` anywhere.

    The clip also keeps the objects that hold its first and last sound, and its first keyframe. A segment that
    cannot be remuxed is cut at the very time.
    """
    context = None
    if is_media_file(origin.head.container):
        stock, wanted = (
            StockSegments(origin.head.flow_id, origin.timeline, results),
            _Stretch(start, end, trim),
        )
        first, last = await _edge(stock, wanted, later=False), await _edge(stock, wanted, later=True)
        if first or last:
            (start, lead), (end, tail) = first or _Edge(start), last or _Edge(end)
            trim, context = True, Context(lead, tail)
    return await add_clip(registrar, flow, origin, start, end, shift, trim, context)


async def _edge(stock: StockSegments, wanted: _Stretch, later: bool) -> _Edge | None:
    """None where the segment has a frame table."""
    segments = await anext(stock.timeline.segments(wanted.start, wanted.end, reverse=later, page=1), None)
    if not segments or not (stored := await stock.whole_file_of(segment := segments[0])):
        return None
    time, needed = wanted.end if later else wanted.start, set[str]()
    start, end = max(wanted.start, segment.start), min(wanted.end, segment.end)
    try:
        result = await stock.result_of(segment)
        for at, track in enumerate(result.tracks if result else ()):
            timeline = RemuxedTimeline(stock, track.name, None, False)
            windows = [window async for window in timeline.windows(start, end)]
            needed |= {window.object.name for window in windows}
            if windows and track.is_video and not later:
                needed |= {name for name, _ in await lead_of(timeline, windows[0])}
            if windows and not at and not wanted.trim:
                if later:
                    time = max(time, min(windows[-1].frames()[-1].end, segment.end))
                else:
                    time = min(time, max(windows[0].frames()[0].timestamp, segment.start))
    except UNREADABLE:
        if stored.columns:  # It was written as one frame, and goes whole as any frame does.
            return None
    names = [RemuxName.parse(name) for name in needed if is_remuxed(name)]
    sources = {one for name in names for one in (name.source, name.prefix)} - {
        "",
        segment.object,
        *segment.also,
    }
    return _Edge(time, await _context(stock, segment, sources, later))


async def _context(stock: StockSegments, segment: Segment, needed: set[str], later: bool) -> list[Use]:
    """Those of the objects that lie on one side of a segment, and any between, in time order."""
    if not needed:
        return []
    if later:
        following = await stock.adjoining(segment, True)
        uses = [following] if following and following[0] in needed else []
    else:
        uses = [use async for use in stock.backwards_from(segment)][:0:-1]
        uses = uses[next((at for at, (name, _) in enumerate(uses) if name in needed), len(uses)) :]
    # An object goes nowhere without its initialisation object, and the clip keeps only its segment's.
    objects = await stock.timeline.objects({name for name, _ in uses})
    return uses if all(one.tams.init in (None, *segment.also) for one in objects.values()) else []
