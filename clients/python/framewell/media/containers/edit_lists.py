"""Edit lists, which make an MP4 or QuickTime file show exactly the frames asked for.

FFmpeg can hide the start of a track, but not its end, nor frames in its middle. So they are written here.
"""

import math
import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from framewell.media.containers.boxes import (
    MEDIA_HEADER,
    SAMPLE_DESCRIPTION,
    box,
    boxes,
    file_boxes,
    find,
    rewrite,
    timescale_at,
)
from framewell.media.containers.sample_entry import entry_boxes, with_boxes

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


def finish_movie(path: Path, tracks: list[tuple[list[Edit], bytes]]) -> None:
    """Give the file's first tracks their edits. Each comes with the header that it was stored with."""
    with path.open("r+b") as file:
        *_, last = file_boxes(file)
        assert last.kind == b"moov"
        file.seek(last.body)
        moov = _edited(file.read(), tracks)
        file.seek(last.start)
        file.write(box(b"moov", moov))
        file.truncate()


def _edited(moov: bytes, tracks: list[tuple[list[Edit], bytes]]) -> bytes:
    headers = [find(moov[b.body : b.end], *MEDIA_HEADER) for b in boxes(moov) if b.kind == b"trak"]
    scales = [int.from_bytes(header[timescale_at(header)]) for header in headers][: len(tracks)]
    movie_scale = min(math.lcm(*scales), 1_000_000_000)
    lists = [_entries(edits, movie_scale, scale) for (edits, _), scale in zip(tracks, scales, strict=True)]
    total = max(sum(length for length, _ in entries) for entries in lists)
    coming = iter(zip(lists, (header for _, header in tracks), strict=True))

    def edit_track(trak: bytes) -> bytes:
        entries, header = next(coming, ([(total, 0)], b""))  # timecode, chapters and subtitles
        length = sum(length for length, _ in entries)
        trak = rewrite(trak, (b"edts",), lambda _: None)
        trak = rewrite(trak, (b"tkhd",), lambda body: _with_duration(body, 8, length))
        trak = rewrite(trak, SAMPLE_DESCRIPTION, lambda body: _with_stored_boxes(body, header))
        after = next(each.end for each in boxes(trak) if each.kind == b"tkhd")
        return trak[:after] + _edit_box(entries) + trak[after:]

    def edit_header(body: bytes) -> bytes:
        at = timescale_at(body)
        return _with_duration(body[: at.start] + movie_scale.to_bytes(4) + body[at.stop :], 4, total)

    return rewrite(rewrite(moov, (b"trak",), edit_track), (b"mvhd",), edit_header)


def _entries(edits: list[Edit], movie_scale: int, scale: int) -> list[tuple[int, int]]:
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


def _edit_box(entries: list[tuple[int, int]]) -> bytes:
    wide = any(max(entry) >= 1 << 31 for entry in entries)
    table = (struct.pack(">QqI" if wide else ">IiI", *entry, 1 << 16) for entry in entries)
    return box(b"edts", box(b"elst", struct.pack(">II", wide << 24, len(entries)), *table))


def _with_duration(body: bytes, between: int, duration: int) -> bytes:
    """`mvhd` and `tkhd` both have two dates, then `between` bytes, then the duration."""
    old = 8 if body[0] else 4
    new = 8 if body[0] or duration >= 1 << 31 else 4
    dates = b"".join(body[at : at + old].rjust(new, b"\0") for at in (4, 4 + old))
    at = 4 + 2 * old + between
    parts = (
        bytes([new == 8]),
        body[1:4],
        dates,
        body[at - between : at],
        duration.to_bytes(new),
        body[at + old :],
    )
    return b"".join(parts)


def _with_stored_boxes(description: bytes, header: bytes) -> bytes:
    stored = entry_boxes(find(header, b"moov", b"trak"))
    return with_boxes(description, stored) if stored else description
