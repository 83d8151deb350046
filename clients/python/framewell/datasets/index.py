"""An index in memory: its flows, and finding their frames by number and by time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

import msgspec
import numpy as np

from framewell.media.index_format import Block, Frames, Head, IndexedObject, unpack
from framewell.media.muxing.track import Column
from framewell.model.stream_format import DISCARD, GRADUAL, KEYFRAME
from framewell.model.time import SECOND

SLACK = SECOND // 1000
"""Times this close count as equal, since Matroska rounds them to milliseconds."""
_BLOCKS_BACK = 20
"""How far a keyframe is looked for."""


def slack_for(spacing: int) -> int:
    """Among frames this far apart. It must stay well under a frame, or fast tracks would run ahead."""
    return min(SLACK, spacing // 4)


class Placed(msgspec.Struct, frozen=True, gc=False):
    """A frame, and where its bytes are."""

    pts: int
    duration: int
    offset: int
    size: int
    crc: int
    flags: int
    object: IndexedObject
    header: bytes


class Run(NamedTuple):
    """Frames that one decoder takes, in order."""

    frames: list[Placed]
    wanted: dict[int, int]
    """The number in the track of each wanted frame, by its place in `frames`."""


class _Unpacked(NamedTuple):
    frames: Frames
    places: Column
    """The row of each shown frame, in time order."""
    starts: Column
    keyframes: list[int]

    def placed(self, first: int, stop: int) -> list[Placed]:
        rows, objects, headers = self.frames
        return [
            Placed(pts, duration, offset, size, crc, flags, objects[at], headers[objects[at].header])
            for pts, _, duration, offset, size, crc, at, flags in rows[first:stop].tolist()
        ]


@lru_cache(64)
def _unpacked(block: Block) -> _Unpacked:
    rows = (frames := unpack(block.packed)).rows
    shown = np.flatnonzero(rows["flags"] & DISCARD == 0)
    places = shown[np.argsort(rows["pts"][shown], kind="stable")]
    return _Unpacked(frames, places, rows["pts"][places], np.flatnonzero(rows["flags"] & KEYFRAME).tolist())


class Track:
    """A flow of the index. Its shown frames are numbered from 0 in time order, passing over holes."""

    __slots__ = ("_blocks", "_firsts", "count", "head", "members")

    def __init__(self, head: Head, blocks: list[Block]) -> None:
        self.head, self._blocks = head, blocks
        *self._firsts, self.count = accumulate((block.shown for block in blocks), initial=0)
        self.members: list[tuple[str, Track]] = []

    def __str__(self) -> str:
        return f"flow {self.head.original_id}" + (f" ({self.head.label!r})" if self.head.label else "")

    @property
    def has_pictures(self) -> bool:
        return self.head.content in ("video", "stills")

    @property
    def start(self) -> int:
        return self._blocks[0].start

    @property
    def end(self) -> int:
        return self._blocks[-1].end

    def paths(self, above: tuple[Track, ...] = ()) -> Iterator[tuple[Track, ...]]:
        """For itself and each flow under it, in order, the flows that lead there."""
        yield (path := (*above, self))
        for _, member in self.members:
            if member not in path:
                yield from member.paths(path)

    def times(self) -> Iterator[tuple[Column, Column]]:
        """The starts and the ends of all its frames, a block at a time."""
        for block in map(_unpacked, self._blocks):
            yield block.starts, block.starts + block.frames.rows["duration"][block.places]

    def time_of(self, number: int) -> int:
        at = bisect_right(self._firsts, number) - 1
        return int(_unpacked(self._blocks[at]).starts[number - self._firsts[at]])

    def number_at(self, time: int) -> int:
        """That of the last frame that starts by then, give or take rounding, or -1."""
        number = self._last_started(time)
        if number + 1 == self.count:
            return number
        earlier = max(number, 0)
        slack = slack_for(self.time_of(earlier + 1) - self.time_of(earlier)) if self.count > 1 else SLACK
        return number + (self.time_of(number + 1) <= time + slack)

    def _last_started(self, time: int) -> int:
        if (at := bisect_right(self._blocks, time, key=lambda block: block.start) - 1) < 0:
            return -1
        return self._firsts[at] + bisect_right(_unpacked(self._blocks[at]).starts, time) - 1

    def overlapping(self, start: int, end: int) -> list[Placed]:
        """For sound, whose rows are in time order. Hidden frames come too."""
        first = bisect_left(self._blocks, start, key=lambda block: block.end)
        stop = bisect_left(self._blocks, end, key=lambda block: block.start)
        found: list[Placed] = []
        for block in map(_unpacked, self._blocks[first:stop]):
            rows = block.frames.rows
            if len(inside := np.flatnonzero((rows["pts"] < end) & (rows["pts"] + rows["duration"] > start))):
                found += block.placed(inside[0], inside[-1] + 1)
        return found

    def runs(self, numbers: Iterable[int]) -> Iterator[Run]:
        """What it takes to decode these frames. Only video needs any but the frames themselves."""
        for at, some in groupby(sorted(set(numbers)), lambda number: bisect_right(self._firsts, number) - 1):
            block = _unpacked(self._blocks[at])
            by_start: dict[tuple[int, int], dict[int, int]] = {}
            for number in some:
                place = int(block.places[number - self._firsts[at]])
                start = self._keyframe_for(at, place) if self.head.content == "video" else (at, place)
                by_start.setdefault(start, {})[place] = number
            for (first_block, first), wanted in by_start.items():
                frames: list[Placed] = []
                for earlier in map(_unpacked, self._blocks[first_block:at]):
                    frames, first = frames + earlier.placed(first, len(earlier.frames.rows)), 0
                shift = len(frames) - first
                frames += block.placed(first, max(wanted) + 1)
                yield Run(frames, {place + shift: number for place, number in wanted.items()})

    def _keyframe_for(self, at: int, place: int) -> tuple[int, int]:
        """The block and the row of the last keyframe that is not shown later. If gradual, the one before."""
        time, gradual = _unpacked(self._blocks[at]).frames.rows["pts"][place], None
        for number in range(at, max(at - _BLOCKS_BACK, -1), -1):
            block = _unpacked(self._blocks[number])
            rows, keys = block.frames.rows, block.keyframes
            for key in reversed(keys[: bisect_right(keys, place)] if number == at else keys):
                if rows["pts"][key] <= time:
                    if gradual or not rows["flags"][key] & GRADUAL:
                        return number, key
                    gradual = number, key
        return gradual or (number, 0)


def top_level(tracks: list[Track]) -> list[Track]:
    """Give multi flows their members, and return the flows that are no member of another."""
    by_id = {track.head.id: track for track in tracks}
    for track in tracks:
        track.members = [(role, by_id[id]) for role, id in track.head.members if id in by_id]
    members = {member for track in tracks for _, member in track.members if member is not track}
    return [track for track in by_id.values() if track not in members and track.head.content != "other"]
