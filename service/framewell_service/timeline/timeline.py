"""Searching one flow's segments and frames."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from framewell.model.time import MAX_NS, MIN_NS, TimeRange
from framewell_service.index import Query, Reader, Transaction
from framewell_service.index.page_cache import is_passing
from framewell_service.index.state import State
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.rows import decode_record, record_key
from framewell_service.timeline import rows
from framewell_service.timeline.segment import Segment, Window

END_OF_TIME = MAX_NS + 1
_ROWS_AT_ONCE = 4096
_FRAMES_AT_ONCE = 1024
_MANY_RECORDS = 256


def _weight(stored: StoredObject, encoded: int) -> int:
    """A table that is out of order also keeps its order."""
    return 3000 + encoded + (0 if stored.in_order else encoded // 3)


# A name is never used again and its record never changes, so one cache serves every flow.
_objects: LRUCache[str, tuple[StoredObject, int]] = LRUCache(48 << 20, lambda kept: _weight(*kept))


def _decoded(name: str, value: bytes, *, is_kept: bool) -> StoredObject:
    stored = decode_record(value)
    if is_kept and len(value) < _objects.maxsize // 4:
        _objects[name] = (stored, len(value))
    return stored


def frame_at_hand(state: State, time: int) -> Frame | None:
    """The frame that covers `time`. Also None if a page would have to be fetched."""
    if not (MIN_NS <= time <= MAX_NS and (value := state.first_at_hand(rows.starting_before(time + 1, 1)))):
        return None
    segment = rows.decode_segment(value)
    if kept := _objects.get(name := segment.object):
        return Window.of(segment, kept[0]).covering(time)
    value = state.first_at_hand(Query.exact(record_key(name)))
    return Window.of(segment, _decoded(name, value, is_kept=True)).covering(time) if value else None


class Newest(NamedTuple):
    """The last that is to be seen of a flow that may since have grown."""

    position: int
    """Segments placed by later log entries are hidden."""
    end: int
    """No other segment ends after this time, so a search need not pass over all that has been added."""


class Timeline:
    """Times are nanoseconds, and a stretch includes its start but not its end."""

    def __init__(self, reader: Reader, newest: Newest | None = None) -> None:
        self.reader = reader
        self.newest = newest

    async def head(self) -> rows.Head | None:
        value = await self.reader.get(rows.HEAD)
        return None if value is None else rows.decode_head(value)

    async def totals(self) -> rows.Totals:
        value = await self.reader.get(rows.TOTALS)
        return rows.Totals() if value is None else rows.decode_totals(value)

    async def extent(self) -> TimeRange:
        if self.newest:
            head, tail = [await anext(self.segments(reverse=back, page=8), []) for back in (False, True)]
            return TimeRange.from_ns(head[0].start, tail[0].end) if head and tail else TimeRange.from_ns(0, 0)
        first, last = await self.reader.read([rows.every(rows.SEGMENTS, 1, back) for back in (False, True)])
        if not first:
            return TimeRange.from_ns(0, 0)
        return TimeRange.from_ns(rows.decode_segment(first[0][1]).start, rows.decode_segment(last[0][1]).end)

    async def segments(
        self, start: int = MIN_NS, end: int = END_OF_TIME, *, reverse: bool = False, page: int = 256
    ) -> AsyncIterator[list[Segment]]:
        """Pages of the segments that overlap a stretch.

        Each page resumes by time, so a segment that is split meanwhile hides none of its frames.
        """
        if newest := self.newest:
            end = min(end, newest.end)
        while start < end:
            if reverse:
                found = await self.reader.scan(rows.starting_before(end, page))
                more = len(found) == page
            else:
                before, within = await self.reader.read(
                    [rows.starting_before(start, 1), rows.starting_within(start, end, page)]
                )
                found, more = before + within, len(within) == page
            segments = [s for _, value in found if (s := rows.decode_segment(value)).end > start]
            if shown := [s for s in segments if s.position <= newest.position] if newest else segments:
                yield shown
            if not (more and segments):
                return
            start, end = (start, segments[-1].start) if reverse else (segments[-1].end, end)

    async def segments_on(
        self, name: str, start: int, end: int, limit: int, *, reverse: bool = False
    ) -> list[Segment]:
        """The first segments in a stretch that are windows on one object."""
        found: list[Segment] = []
        if start < end and (first := await anext(self.segments(start, end, page=1), None)):
            async for uses in self.reader.pages(rows.uses_within(name, first[0].start, end, limit, reverse)):
                values = await self.reader.get_many([rows.segment_key_of_use(key) for key, _ in uses])
                found += [s for value in values if value and (s := rows.decode_segment(value)).object == name]
                if len(found) >= limit:
                    break
        return found[:limit]

    async def objects(self, names: Collection[str]) -> dict[str, StoredObject]:
        """The records of objects that segments name. One that has just been released may be left out."""
        found = {name: kept[0] for name in names if (kept := _objects.get(name))}
        if unknown := [name for name in names if name not in found]:
            values = await self._records([record_key(name) for name in unknown])
            for name, value in zip(unknown, values, strict=True):
                if value is not None:
                    # A transaction may hold a record that never commits.
                    is_kept = not (isinstance(self.reader, Transaction) or is_passing.get())
                    found[name] = _decoded(name, value, is_kept=is_kept)
        return found

    async def _records(self, keys: list[bytes]) -> list[bytes | None]:
        if len(keys) <= _MANY_RECORDS:
            return await self.reader.get_many(keys)
        # Names sort by when they were made, so a recording's lie together, and one scan fetches all their
        # pages side by side.
        found: dict[bytes, bytes | None] = dict(
            await self.reader.scan(Query(min(keys), max(keys) + b"\x01", 2 * len(keys)))
        )
        others = [key for key in keys if key not in found]
        found.update(zip(others, await self.reader.get_many(others) if others else (), strict=True))
        return [found[key] for key in keys]

    async def open(self, segments: Sequence[Segment]) -> list[Window]:
        objects = await self.objects({segment.object for segment in segments})
        return [Window.of(s, objects[s.object]) for s in segments if s.object in objects]

    async def covering(self, segment: Segment | None, time: int) -> Frame | None:
        """The frame that covers `time`, given the last segment that starts by then."""
        if segment and segment.start <= time < segment.end:
            for window in await self.open([segment]):
                return window.covering(time)
        return None

    async def windows(
        self, start: int = MIN_NS, end: int = END_OF_TIME, *, reverse: bool = False, page: int = 256
    ) -> AsyncIterator[Window]:
        """Each segment that has frames in a stretch, narrowed to them."""
        async for segments in self.segments(start, end, reverse=reverse, page=page):
            for group in in_groups(segments):
                for window in await self.open(group):
                    if (window := window.within(start, end)).ranks:
                        yield window
            # What is left of the stretch, should a page repeat part of a segment that was rewritten.
            start, end = (start, segments[-1].start) if reverse else (segments[-1].end, end)

    async def frames(self, start: int = MIN_NS, end: int = END_OF_TIME) -> AsyncIterator[list[Frame]]:
        async for window in self.windows(start, end):
            for part in window.slices(_FRAMES_AT_ONCE):
                yield part.frames()

    async def first_frames(self, start: int, end: int, limit: int, *, reverse: bool = False) -> list[Frame]:
        frames: list[Frame] = []
        async for window in self.windows(start, end, reverse=reverse, page=min(limit, 256)):
            wanted = limit - len(frames)
            found = window.narrowed(window.ranks[-wanted:] if reverse else window.ranks[:wanted]).frames()
            frames += reversed(found) if reverse else found
            if len(frames) == limit:
                break
        return frames


def in_groups(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    """Runs of segments whose frame tables are small enough to load together."""
    group: list[Segment] = []
    weight = 0
    for segment in segments:
        if group and weight + segment.rows > _ROWS_AT_ONCE:
            yield group
            group, weight = [], 0
        group.append(segment)
        weight += segment.rows + 32
    if group:
        yield group
