"""Edit lists, which make an MP4 or QuickTime file show exactly the frames asked for."""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from framewell.media.containers.boxes import box

_NOTHING = -1


class Edit(NamedTuple):
    """The movie from `start` to `end` shows the track's media from `media`. All are in the track's ticks."""

    start: int
    end: int
    media: int


@dataclass(slots=True)
class Run:
    """Frames whose media time is their time in the movie plus `shift`."""

    shift: int
    starts: "array[int]" = field(default_factory=lambda: array("q"))
    ends: "array[int]" = field(default_factory=lambda: array("q"))
    hidden: list[int] = field(default_factory=list)

    def edits(self) -> Iterator[Edit]:
        hidden, first, last = sorted(self.hidden), None, 0
        for start, end in sorted(zip(self.starts, self.ends, strict=True)):
            if first is not None and bisect_left(hidden, last) != bisect_left(hidden, start):
                yield Edit(first, last, first + self.shift)
                first = None
            first, last = start if first is None else first, end
        if first is not None:
            yield Edit(first, last, first + self.shift)


def edit_entries(edits: list[Edit], movie_scale: int, scale: int) -> list[tuple[int, int]]:
    """Each entry's length in the movie's ticks, and its start in the media."""
    entries: list[tuple[int, int]] = []
    at, beyond = 0, max((edit.media + edit.end - edit.start for edit in edits), default=0) + 60 * scale
    for edit in edits:
        start, end = (max((2 * ticks * movie_scale + scale) // (2 * scale), at) for ticks in edit[:2])
        if start > at:
            # A gap. FFmpeg plays the media's start for an empty edit that is not the first,
            # so later gaps point past the media's end.
            entries.append((start - at, beyond if entries else _NOTHING))
        entries.append((end - start, edit.media))
        at = end
    return entries


def edit_box(entries: list[tuple[int, int]]) -> bytes:
    wide = any(max(entry) >= 1 << 31 for entry in entries)
    table = (struct.pack(">QqI" if wide else ">IiI", *entry, 1 << 16) for entry in entries)
    return box(b"edts", box(b"elst", struct.pack(">II", wide << 24, len(entries)), *table))
