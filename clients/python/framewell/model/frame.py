"""Frames and their descriptions. Times become Timestamp objects only when asked for: most never are."""

from dataclasses import dataclass
from typing import Any

import msgspec

from framewell.model.time import Time, TimeRange, Timestamp, parse_ns


def _stamp(time: int | str) -> Timestamp:
    return Timestamp.from_ns(time if isinstance(time, int) else parse_ns(time))


class Frame(msgspec.Struct, eq=False, gc=False):
    """A frame that has passed its CRC. `data` may share memory with its neighbours: bytes(data) does not."""

    _timestamp: int | str
    _duration: int | str
    _dts: int | str | None
    keyframe: bool
    discard: bool
    """Decode this frame, but do not show it."""
    data: memoryview

    @property
    def timestamp(self) -> Timestamp:
        return _stamp(self._timestamp)

    @property
    def duration(self) -> Timestamp:
        return _stamp(self._duration)

    @property
    def dts(self) -> Timestamp | None:
        return None if self._dts is None else _stamp(self._dts)

    def _facts(self) -> tuple[Any, ...]:
        return self.timestamp, self.duration, self.dts, self.keyframe, self.discard, self.data

    def __eq__(self, other: object) -> bool:
        return self._facts() == other._facts() if isinstance(other, Frame) else NotImplemented

    def __repr__(self) -> str:
        return f"<Frame at {self.timestamp}, {len(self.data)} bytes>"

    def __reduce__(self) -> tuple[Any, ...]:
        times = self._timestamp, self._duration, self._dts
        return _unpickle_frame, (*times, self.keyframe, self.discard, bytes(self.data))


def _unpickle_frame(
    timestamp: int | str, duration: int | str, dts: int | str | None, key: bool, discard: bool, data: bytes
) -> Frame:
    return Frame(timestamp, duration, dts, key, discard, memoryview(data))


class FrameInfo(msgspec.Struct, gc=False):
    """A frame without its bytes, which are `size` bytes at `offset` of an object."""

    _timestamp: str = msgspec.field(name="timestamp")
    _duration: str = msgspec.field(name="duration")
    size: int
    object_id: str
    keyframe: bool = True
    crc32c: int | None = None
    discard: bool = False
    offset: int = 0
    _dts: str | None = msgspec.field(name="dts", default=None)
    _url: str = msgspec.field(name="url", default="")
    _etag: str = msgspec.field(name="etag", default="")
    _needed_by: str | None = None
    """The timestamp of the frame whose decoding needs this one. This one may be off the timeline, so a new
    URL for it is asked for by that timestamp."""
    elsewhere: bool = False
    """A TAMS client registered only URLs for its object. The store has no bytes, and does not know `size`."""

    @property
    def timestamp(self) -> Timestamp:
        return _stamp(self._timestamp)

    @property
    def duration(self) -> Timestamp:
        return _stamp(self._duration)

    @property
    def dts(self) -> Timestamp | None:
        return None if self._dts is None else _stamp(self._dts)

    def __repr__(self) -> str:
        return f"<FrameInfo at {self._timestamp}, {self.size} bytes>"


@dataclass(frozen=True, slots=True)
class FrameRow:
    """Where a frame lies in an object that is being written, in the object's own time."""

    timestamp: Time
    offset: int
    size: int
    duration: str | Timestamp | None = None
    keyframe: bool = True
    dts: Time | None = None
    discard: bool = False
    gradual: bool = False
    """A keyframe of intra refresh: the frames from here to the next also need the keyframe before."""


@dataclass(frozen=True, slots=True)
class FlowSummary:
    frames: int
    bytes: int
    timerange: TimeRange
