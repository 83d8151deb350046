"""What is known of an object: one record, with the frame table that says where each frame lies."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import Annotated, Any, NamedTuple

import msgspec

from framewell.model.stream_format import GRADUAL, HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME
from framewell.model.time import format_ns
from framewell_service.errors import BadRequest, Conflict
from framewell_service.store import Stat

Crc = Annotated[int, msgspec.Meta(ge=0, le=0xFFFFFFFF)]
Row = tuple[int, int, int, int, int, int, int]
"""Timestamp, duration, decode timestamp, flags (as in the stream format), CRC, offset, size."""

_COLUMN_TYPES = "qqqBIqq"


class Timing(NamedTuple):
    """The start of a `Row`."""

    timestamp: int
    duration: int
    dts: int
    flags: int

    @property
    def end(self) -> int:
        return self.timestamp + (self.duration or 1)


class ObjectFields(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a TAMS client said of an object when it first registered it."""

    id: str | None = None
    """The id that the client chose, if any."""
    timerange: str | None = None
    """As the client wrote it, where `start` and `end` would be written otherwise."""
    key_frame_count: int | None = None
    init: str | None = None
    """The name of the initialisation object that decoding it needs."""
    is_init: bool = False
    elsewhere: bool = False
    """The client registered only URLs for it, so the store has none of its bytes."""


NO_OBJECT_FIELDS = ObjectFields()


class StoredObject(msgspec.Struct, omit_defaults=True, dict=True):
    """It never changes once it is registered. Every flow that refers to the object has a copy."""

    name: str
    size: int
    etag: str
    start: int
    end: int
    """With `start`, the times that it covers, in its own time."""
    columns: list[bytes] = []
    """Its frame table, as little-endian arrays. Without one it reads as a single frame."""
    tams: ObjectFields = msgspec.field(name="details", default=NO_OBJECT_FIELDS)
    in_order: bool = False
    """The table is known to be in time order, so loading it takes no pass over its rows."""
    crc32c: int | None = None
    """Of all its bytes as first written. None if its writer sent no checksum and the store keeps none."""
    generation: int = 0
    """Of the store whose ETag `etag` is. Set only where a client uploaded the object itself."""
    header_crc: int | None = None
    """Of a media segment's header, if its writer said. A file of many segments then reads only one."""

    @staticmethod
    def of(name: str, stat: Stat | None, crc: int | None = None) -> "StoredObject":
        """With no frames or times yet. Without `stat`, it has no bytes in the store."""
        if stat is None:
            return StoredObject(name, 0, "", 0, 0)
        return StoredObject(name, stat.size, stat.etag, 0, 0, crc32c=stat.crc32c if crc is None else crc)

    def described(self, fields: ObjectFields) -> "StoredObject":
        # Only the default instance itself is left out of the stored row.
        return self if fields == NO_OBJECT_FIELDS else msgspec.structs.replace(self, tams=fields)

    def with_frames(self, rows: Sequence[Row]) -> "StoredObject":
        """The rows are in decode order, and their times are already checked."""
        extents = sorted([(row[0], row[0] + (row[1] or 1)) for row in rows])
        for (start, end), (following, _) in pairwise(extents):
            if following < end:
                raise BadRequest(
                    f"The frames at {format_ns(start)} and {format_ns(following)} overlap. "
                    "Give each a duration that ends by the start of the next."
                )
        columns = [
            array(code, values) for code, values in zip(_COLUMN_TYPES, zip(*rows, strict=True), strict=True)
        ]
        if not any(flags & HAS_DTS for flags in set(columns[3])):
            del columns[2][:]
        return msgspec.structs.replace(
            self,
            start=extents[0][0],
            end=extents[-1][1],
            in_order=columns[0].tolist() == [start for start, _ in extents],
            columns=[_swapped(column).tobytes() for column in columns],
        )

    @property
    def id(self) -> str:
        """What clients call it."""
        return self.tams.id or self.name

    def whole(self) -> "Frame":
        """All its bytes, as a frame with no CRC."""
        return Frame(0, 0, 0, 0, 0, 0, self.size, self)

    def check_is_here(self) -> None:
        if self.tams.elsewhere:
            raise Conflict(
                f"Object {self.id[:80]!r} is not in this store. Fetch it by its segment's get_urls."
            )

    @cached_property
    def table(self) -> "FrameTable":
        columns = [_unpack(code, data) for code, data in zip(_COLUMN_TYPES, self.columns, strict=True)]
        return FrameTable(columns, in_order=self.in_order)


class Frame(msgspec.Struct, gc=False):
    """A frame in its flow's time."""

    timestamp: int
    duration: int
    dts: int
    flags: int
    crc: int
    offset: int
    size: int
    object: StoredObject

    @property
    def end(self) -> int:
        return self.timestamp + (self.duration or 1)

    def resembles(self, other: "Frame") -> bool:
        """Whether the two can be the same frame. Only their bytes can prove it."""
        return (
            (self.timestamp, self.end, self.size) == (other.timestamp, other.end, other.size)
            and not (self.flags ^ other.flags) & (KEYFRAME | HAS_DTS)
            and (self.dts == other.dts or not self.flags & HAS_DTS)
            and (self.crc == other.crc or not self.flags & other.flags & HAS_CRC)
        )


class FrameTable:
    """An object's frames. An index counts them in decode order, and a rank in time order."""

    def __init__(self, columns: Sequence[Sequence[int]], *, in_order: bool = False) -> None:
        self.timestamps, self.durations, dts, self.flags, self.crcs, self.offsets, self.sizes = columns
        self.dts = dts or self.timestamps
        self.has_dts = bool(dts)
        self.index_of: Sequence[int] = range(len(self.timestamps))
        self.starts = self.timestamps
        if not in_order:
            self.index_of = array("I", sorted(self.index_of, key=self.timestamps.__getitem__))
            self.starts = array("q", sorted(self.timestamps))

    @staticmethod
    def spanning(start: int, end: int, size: int, keyframe: bool) -> "FrameTable":
        flags = KEYFRAME * keyframe | HAS_DURATION
        row = (start, end - start if end - start > 1 else 0, 0, flags, 0, 0, size)
        return FrameTable([[value] for value in row], in_order=True)

    def __len__(self) -> int:
        return len(self.timestamps)

    def end_of(self, rank: int) -> int:
        return self.starts[rank] + (self.durations[self.index_of[rank]] or 1)

    def overlapping(self, start: int, end: int) -> range:
        """The ranks of the frames that overlap a stretch of the object's time."""
        first = bisect_right(self.starts, start)
        if first and self.end_of(first - 1) > start:
            first -= 1
        return range(first, bisect_left(self.starts, end) if start < end else first)

    def keyframe_for(self, rank: int, any_kind: bool = False) -> int | None:
        """The rank of the last keyframe that is not shown after this frame.

        If that is gradual, and not just `any_kind` will do, it is the one before.
        """
        for earlier in range(rank, -1, -1):
            if (flags := self.flags[self.index_of[earlier]]) & KEYFRAME:
                if any_kind or not flags & GRADUAL:
                    return earlier
                any_kind = True
        return None

    def bytes_in(self, ranks: range) -> int:
        return sum(map(self.sizes.__getitem__, self.index_of[ranks.start : ranks.stop]))

    def frame(self, at: int, ts_offset: int, stored: StoredObject) -> Frame:
        timestamp, dts = self.timestamps[at] + ts_offset, self.dts[at] + ts_offset
        return Frame(
            timestamp,
            self.durations[at],
            dts,
            self.flags[at],
            self.crcs[at],
            self.offsets[at],
            self.sizes[at],
            stored,
        )

    def frames(self, indexes: Sequence[int], ts_offset: int, stored: StoredObject) -> list[Frame]:
        if len(indexes) == 1:
            return [self.frame(indexes[0], ts_offset, stored)]
        columns = (self.timestamps, self.durations, self.dts, self.flags, self.crcs, self.offsets, self.sizes)
        picked: list[Any]
        if isinstance(indexes, range):
            picked = [column[indexes.start : indexes.stop] for column in columns]
        else:
            picked = [map(column.__getitem__, indexes) for column in columns]
        if ts_offset:
            picked[0], picked[2] = map(ts_offset.__add__, picked[0]), map(ts_offset.__add__, picked[2])
        return list(map(Frame, *picked, repeat(stored)))


def _unpack(code: str, data: bytes) -> Sequence[int]:
    if sys.byteorder == "big":
        return _swapped(array(code, data))
    return memoryview(data).cast(code)  # type: ignore[call-overload, no-any-return]


def _swapped(column: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        column.byteswap()
    return column
