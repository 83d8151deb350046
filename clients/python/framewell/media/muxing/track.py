"""What the muxer needs to know of a track. The SDK and the service each supply it."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from framewell.model.time import MAX_NS, MIN_NS, TimeRange

Column = NDArray[np.int64]
Rows = NDArray[np.void]

FRAME = np.dtype(
    [
        *((name, "<i8") for name in ("pts", "dts", "duration", "offset", "size")),
        ("crc", "<u4"),
        ("object", "<u4"),
        ("flags", "u1"),
    ]
)
"""Times are nanoseconds on the flow's timeline, and the flags are the stream format's."""


class Table(NamedTuple):
    """Some frames of a track."""

    rows: Rows
    headers: Sequence[bytes]
    """The ftyp and moov boxes of each object, by the number in the rows."""


class Track(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The flow's document."""

    @property
    def rate(self) -> Fraction | None: ...

    def times(self, start: int, end: int, *, reverse: bool = False) -> Iterator[tuple[int, int]]:
        """The start and the end of each shown frame that overlaps a stretch."""

    def tables(self, start: int, end: int, *, decodable: bool) -> Iterator[Table]:
        """The frames that `Flow.read` would give. No table is empty.

        Their bytes, end to end, are the track's *stream*, and a movie's pieces are ranges of that. So the
        track must remember where the frames of the latest call lie.
        """


def tags_of(track: Track) -> Mapping[str, Any]:
    tags: Mapping[str, Any] = track.metadata.get("tags") or {}
    return tags


def kind_of(track: Track) -> str:
    return str(track.metadata["format"]).rpartition(":")[2]


def stretch(start: int, end: int) -> TimeRange:
    return TimeRange.from_ns(None if start <= MIN_NS else start, None if end > MAX_NS else end)


def run_starts(goes_on: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Where each run of items begins, given whether each item but the first goes on from the one before."""
    return np.flatnonzero(np.concatenate(([True], ~goes_on)))
