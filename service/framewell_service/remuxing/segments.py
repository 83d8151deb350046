"""A stock flow's segments: their neighbours, and the remux of their objects."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from framewell.model.time import MIN_NS, TimeRange
from framewell_service.errors import Conflict, Damaged, Undecodable
from framewell_service.objects.record import StoredObject
from framewell_service.objects.remux_names import RemuxName
from framewell_service.remuxing.result import Result
from framewell_service.remuxing.results import Results
from framewell_service.timeline.segment import SLIVER_NS, Segment, Use
from framewell_service.timeline.timeline import END_OF_TIME, Timeline

UNREADABLE = (Conflict, Damaged, Undecodable)
"""A segment's own trouble, which must not spread to its neighbours. A `Conflict` is held elsewhere."""
_LONGEST_GOP = 64
"""How many segments back a keyframe and its parameters are looked for."""
_ENDS_TRIED = 4


def is_whole_file(stored: StoredObject) -> bool:
    """It has no frame table, or was written as one frame."""
    return not stored.columns or (len(stored.table) == 1 and stored.table.sizes[0] == stored.size)


@dataclass(frozen=True)
class StockSegments:
    flow_id: str
    timeline: Timeline
    results: Results

    async def whole_file_of(self, segment: Segment) -> StoredObject | None:
        if segment.rows > 1:
            return None
        stored = (await self.timeline.objects([segment.object])).get(segment.object)
        return stored if stored and is_whole_file(stored) else None

    async def at_the_ends(self, only_last: bool) -> list[Result]:
        """The first and the last that can be remuxed, which say what tracks the flow has."""
        found, failures, has_tables = [], [], False
        for reverse in (True,) if only_last else (False, True):
            for segment in await anext(self.timeline.segments(reverse=reverse, page=_ENDS_TRIED), []):
                try:
                    if (result := await self.result_of(segment)) is None:
                        has_tables = True
                        break
                except UNREADABLE as error:
                    failures.append(error)
                    continue
                if result.tracks:
                    found.append(result)
                    break
        if failures and not found and not has_tables:
            raise failures[0]
        return found

    async def result_of(self, segment: Segment) -> Result | None:
        """None if it has a frame table."""
        stored = await self.whole_file_of(segment)
        return await self.result(stored, segment.ts_offset, segment) if stored else None

    async def result(self, stored: StoredObject, ts_offset: int, near: Segment) -> Result:
        """Video that lacks its parameters takes them from the segment `near`, or one before that."""
        result = await self.remux(stored, ts_offset)
        if not result.tracks:
            async for name, offset in self.backwards_from(near):
                with suppress(*UNREADABLE):
                    other = (await self.timeline.objects([name])).get(name)
                    if other and is_whole_file(other):
                        tracks = (await self.remux(other, offset)).tracks
                        if tracks and not RemuxName.parse(tracks[0].object.name).prefix:
                            return await self.remux(stored, ts_offset, other)
        return result

    async def backwards_from(self, segment: Segment) -> AsyncIterator[Use]:
        """Its own object, and those before it. A clip's first segment names those in its `lead`."""
        count = 0
        async for segments in self.timeline.segments(MIN_NS, segment.end, reverse=True, page=8):
            for one in segments:
                for use in ((one.object, one.ts_offset), *reversed(one.lead)):
                    yield use
                if one.lead or (count := count + 1) == _LONGEST_GOP:
                    return

    async def beside(self, segment: Segment, later: bool, within: int) -> Segment | None:
        """The next or the previous segment, if it is less than `within` away."""
        start, end = (segment.end, segment.end + within) if later else (segment.start - within, segment.start)
        found = self.timeline.segments(max(start, MIN_NS), min(end, END_OF_TIME), reverse=not later, page=1)
        return next(iter(await anext(found, [])), None)

    async def adjoining(self, segment: Segment, later: bool) -> Use | None:
        """The object whose frames may run over into this segment. Never one whose end was cut off."""
        if context := segment.tail[:1] if later else segment.lead[-1:]:
            return context[0]
        if (other := await self.beside(segment, later, SLIVER_NS)) and (
            stored := await self.whole_file_of(other)
        ):
            shown, whole = (other.start, stored.start) if later else (other.end, stored.end)
            if abs(shown - other.ts_offset - whole) <= SLIVER_NS:
                return other.object, other.ts_offset
        return None

    async def remux(self, stored: StoredObject, ts_offset: int, prefix: StoredObject | None = None) -> Result:
        stored.check_is_here()
        if init := stored.tams.init:
            prefix = (await self.timeline.objects([init])).get(init)
        extent = TimeRange.from_ns(stored.start + ts_offset, stored.end + ts_offset)
        return await self.results.of(stored, prefix, f"The segment at {extent} of flow {self.flow_id}")
