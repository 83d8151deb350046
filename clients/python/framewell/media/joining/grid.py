"""The times at which a track's pictures or samples start."""

import math
from fractions import Fraction
from typing import NamedTuple

from framewell import Flow, FrameInfo, TimeRange, Timestamp
from framewell.media import _tags
from framewell.model.rate import frame_near, frame_start_ns, nearest_frame
from framewell.model.time import SECOND

_SAME_NS = 1000


def source_start(track: Flow) -> int:
    return Timestamp(track.tags.get(_tags.START, "0:0")).ns


def end_of(info: FrameInfo) -> int:
    return info.timestamp.ns + max(info.duration.ns, 1)


def shown_extent(track: Flow, timerange: TimeRange) -> tuple[int, int] | None:
    """The start of the first frame in a range that is not pre-roll, and the end of the last."""
    with track.frames(timerange) as forwards, track.frames(timerange, reverse=True) as backwards:
        first, last = (
            next((info for info in way if not info.discard), None) for way in (forwards, backwards)
        )
    return (first.timestamp.ns, end_of(last)) if first and last else None


class Grid(NamedTuple):
    """Points `rate` to the second, one of them at `zero`."""

    rate: Fraction
    zero: int = 0

    @classmethod
    def of(cls, track: Flow, rate: Fraction) -> "Grid":
        return cls.through(source_start(track), rate)

    @classmethod
    def through(cls, start: int, rate: Fraction) -> "Grid":
        # Count from 0:0 where possible, as the service does. Otherwise points would differ by a nanosecond.
        return cls(rate) if abs(cls(rate).nearest(start) - start) <= _SAME_NS else cls(rate, start)

    def nearest(self, ns: int) -> int:
        return self.zero + frame_start_ns(nearest_frame(ns - self.zero, self.rate), self.rate)

    def snap(self, ns: int) -> int:
        """The point that a file's clock meant by `ns`, or else `ns`."""
        return ns if frame_near(ns - self.zero, self.rate) is None else self.nearest(ns)

    def not_before(self, ns: int) -> int:
        number = math.ceil((ns - self.zero - _SAME_NS) * self.rate / SECOND)
        return self.zero + frame_start_ns(number, self.rate)
