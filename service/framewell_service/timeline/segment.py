"""Segments: windows on objects, placed on a flow's timeline."""

from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import msgspec

from framewell.model.time import SECOND, TimeRange
from framewell_service.errors import BadRequest
from framewell_service.objects.record import Frame, FrameTable, StoredObject
from framewell_service.timeline.grid import REACH_NS, can_snap, snap, snapped_table
from framewell_service.timeline.timing import check_times

SLIVER_NS = 1_000_000
"""Times that differ by no more than this were rounded by different clocks."""

Use = tuple[str, int]
"""An object's name and its `ts_offset`."""


class SegmentFields(msgspec.Struct, frozen=True, omit_defaults=True):
    """TAMS fields that are given back just as the client posted them."""

    last_duration: str | None = None
    sample_offset: int | None = None
    sample_count: int | None = None
    timerange: str | None = None
    ts_offset: str | None = None


NO_SEGMENT_FIELDS = SegmentFields()


class Segment(msgspec.Struct, array_like=True, omit_defaults=True):
    start: int
    end: int
    object: str
    ts_offset: int
    """Flow time minus object time."""
    first: int
    """The rank in the object of the first frame shown."""
    count: int
    size: int
    """The bytes of the frames shown."""
    rows: int
    """The length of the object's whole table, by which readers bound what they load at once."""
    position: int = 0
    """The log position at which its frames were placed. A split keeps it, so followers see them once."""
    lead: list[Use] = []
    """Objects off the timeline that decoding its first frames needs, as in a clip that starts mid-GOP."""
    tail: list[Use] = []
    """The same, for its last frames."""
    also: list[str] = []
    """Other objects that it keeps alive, such as an initialisation segment."""
    tams: SegmentFields = NO_SEGMENT_FIELDS
    """They describe the whole window, so a split drops them."""
    grid: str | None = None
    """The rate on whose grid its frames lie, if a move would otherwise leave them just off it."""

    @property
    def objects(self) -> set[str]:
        return {self.object, *self.also, *(name for name, _ in self.lead + self.tail)}

    def is_taken(self, only: str | None, newest: int | None) -> bool:
        """By a removal that may be of one object `only`, and may spare what was placed after `newest`."""
        return only in (None, self.object) and (newest is None or self.position <= newest)

    @property
    def timerange(self) -> TimeRange:
        return TimeRange.from_ns(self.start, self.end)


class Window(NamedTuple):
    """A segment with its object at hand, narrowed to the frames of interest."""

    segment: Segment
    object: StoredObject
    table: FrameTable
    ranks: range

    @staticmethod
    def of(segment: Segment, stored: StoredObject) -> "Window":
        if segment.grid and stored.columns:
            table = snapped_table(stored, segment.ts_offset, segment.grid)
        else:
            table = _table(stored, segment.start - segment.ts_offset, segment.end - segment.ts_offset)
        return Window(segment, stored, table, range(segment.first, segment.first + segment.count))

    @staticmethod
    def onto(stored: StoredObject, start: int, end: int, ts_offset: int = 0) -> "Window":
        """A new segment that shows the object from `start` to `end` of the flow's time."""
        low, high = start - ts_offset, end - ts_offset
        for time, duration in ((start, end - start), (low, end - start), (ts_offset, 0)):
            check_times(time, 0 if stored.columns else duration)
        check_times(end - 1)
        table = _table(stored, low, high)
        if ts_offset:
            # Frames outside the window still reach decoders, with their times moved.
            for time in (table.starts[0], table.starts[-1], min(table.dts), max(table.dts)):
                check_times(time + ts_offset)
        ranks = table.overlapping(low, high)
        # Times rounded by another clock must not bring in the edge of a neighbouring frame.
        if len(ranks) > 1 and _is_sliver(table, ranks[0], low, high):
            ranks = ranks[1:]
        if len(ranks) > 1 and _is_sliver(table, ranks[-1], low, high):
            ranks = ranks[:-1]
        if not ranks:
            raise BadRequest(
                f"The object has no frame in the timerange {TimeRange.from_ns(start, end)}. "
                "Check timerange and ts_offset."
            )
        size = table.bytes_in(ranks)
        segment = Segment(start, end, stored.name, ts_offset, ranks.start, len(ranks), size, len(table))
        return Window(segment, stored, table, ranks)

    @staticmethod
    def onto_frame(stored: StoredObject, rank: int) -> "Window":
        """A new segment that shows one frame of the object, at its own time."""
        table = stored.table
        start, end, size = table.starts[rank], table.end_of(rank), table.sizes[table.index_of[rank]]
        segment = Segment(start, end, stored.name, 0, rank, 1, size, len(table))
        return Window(segment, stored, table, range(rank, rank + 1))

    def on_grid(self, rate: Fraction) -> "Window":
        """A new segment's window, with each edge that is next to a grid point moved onto it."""
        segment = self.segment
        start, end = snap(segment.start, rate), snap(segment.end, rate)
        whole_ns = (SECOND / rate).denominator == 1
        if whole_ns or not can_snap(self.table) or end - start <= 2 * REACH_NS:
            return self
        return Window.of(msgspec.structs.replace(segment, start=start, end=end, grid=str(rate)), self.object)

    def within(self, start: int, end: int) -> "Window":
        """Narrowed to the frames that overlap a stretch of the flow's time."""
        segment = self.segment
        if start <= segment.start and segment.end <= end:
            return self
        found = self.table.overlapping(
            max(start, segment.start) - segment.ts_offset, min(end, segment.end) - segment.ts_offset
        )
        return self.narrowed(range(max(found.start, self.ranks.start), min(found.stop, self.ranks.stop)))

    def narrowed(self, ranks: range) -> "Window":
        return Window(self.segment, self.object, self.table, ranks)

    def frames(self) -> list[Frame]:
        """In time order. A frame that crosses the segment's edge is shortened, so that none overlap."""
        if not self.ranks:
            return []
        segment = self.segment
        indexes = self.table.index_of[self.ranks.start : self.ranks.stop]
        frames = self.table.frames(indexes, segment.ts_offset, self.object)
        self._shorten(frames[0], frames[-1])
        return frames

    def covering(self, time: int) -> Frame | None:
        segment, table = self.segment, self.table
        rank = bisect_right(table.starts, time - segment.ts_offset) - 1
        if not (segment.start <= time < segment.end and rank in self.ranks):
            return None
        frame = table.frame(table.index_of[rank], segment.ts_offset, self.object)
        if frame.end <= time:
            return None
        self._shorten(frame, frame)
        return frame

    def _shorten(self, first: Frame, last: Frame) -> None:
        segment = self.segment
        if first.timestamp < segment.start:
            first.timestamp, first.duration = segment.start, first.end - segment.start
        if last.end > segment.end:
            last.duration = segment.end - last.timestamp

    def slices(self, length: int) -> Iterator["Window"]:
        for at in range(0, len(self.ranks), length):
            yield self.narrowed(self.ranks[at : at + length])

    def cut(self) -> Segment:
        """A segment that shows just these frames."""
        segment, ranks = self.segment, self.ranks
        return msgspec.structs.replace(
            segment,
            start=max(segment.start, self.table.starts[ranks[0]] + segment.ts_offset),
            end=min(segment.end, self.table.end_of(ranks[-1]) + segment.ts_offset),
            first=ranks.start,
            count=len(ranks),
            size=self.table.bytes_in(ranks),
            tams=NO_SEGMENT_FIELDS,
        )


def _table(stored: StoredObject, start: int, end: int) -> FrameTable:
    if stored.columns:
        return stored.table
    return FrameTable.spanning(start, end, stored.size, stored.tams.key_frame_count != 0)


def _is_sliver(table: FrameTable, rank: int, start: int, end: int) -> bool:
    shown = min(table.end_of(rank), end) - max(table.starts[rank], start)
    return shown <= SLIVER_NS and 4 * shown <= table.end_of(rank) - table.starts[rank]
