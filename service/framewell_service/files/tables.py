"""The frames of a long stretch, as arrays. This is the one place where a file's frames are listed."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from framewell.media.muxing.track import FRAME, Rows
from framewell.model.stream_format import HAS_DTS, KEYFRAME
from framewell_service.files.headers import read_header
from framewell_service.index.background import start_task
from framewell_service.index.page_cache import passing_through
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.flow import Document
from framewell_service.timeline.rows import starting_within
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import Timeline

Placed = tuple[Segment, StoredObject]

_SEGMENTS_AT_ONCE = 1024
_SEGMENTS_CACHED = 4096
"""A longer range passes the caches by, or it would push all else out of them."""
_ROWS_AT_ONCE = 1 << 15
_BATCHES_AHEAD, _BATCHES_AHEAD_IF_CACHED = 2, 8
_TABLE_ROWS = 1 << 14
_HEADERS_AT_ONCE = 32
_COLUMNS = {
    "pts": "<i8",
    "duration": "<i8",
    "dts": "<i8",
    "flags": "u1",
    "crc": "<u4",
    "offset": "<i8",
    "size": "<i8",
}

_headers: LRUCache[str, bytes] = LRUCache(4 << 20, len)
"""By object."""


class Listed(NamedTuple):
    rows: Rows
    objects: list[StoredObject]
    """By the numbers in the rows."""


async def placed_objects(timeline: Timeline, start: int, end: int) -> AsyncGenerator[list[Placed]]:
    """The segments that overlap a stretch, each with its object's record. Records are fetched ahead."""
    is_long = (
        len(await timeline.reader.scan(starting_within(start, end, _SEGMENTS_CACHED))) == _SEGMENTS_CACHED
    )

    async def placed(segments: list[Segment]) -> list[Placed]:
        with passing_through(is_long):
            objects = await timeline.objects({segment.object for segment in segments})
        return [(segment, objects[segment.object]) for segment in segments if segment.object in objects]

    async def next_page() -> list[Segment] | None:
        with passing_through(is_long):
            return await anext(pages, None)

    pages = timeline.segments(start, end, page=_SEGMENTS_AT_ONCE)
    ahead: deque[asyncio.Task[list[Placed]]] = deque()
    try:
        while page := await next_page():
            parts = -(-sum(segment.rows for segment in page) // _ROWS_AT_ONCE) or 1
            for part in range(parts):
                ahead.append(
                    start_task(placed(page[len(page) * part // parts : len(page) * (part + 1) // parts]))
                )
                if len(ahead) > (_BATCHES_AHEAD if is_long else _BATCHES_AHEAD_IF_CACHED):
                    yield await ahead.popleft()
        while ahead:
            yield await ahead.popleft()
    finally:
        for task in ahead:
            task.cancel()


async def frame_tables(
    timeline: Timeline, start: int, end: int, *, decodable: bool
) -> AsyncGenerator[Listed]:
    """What `decode_order` gives, or else `Timeline.frames`.

    Those take microseconds for each frame, so they list only the stretches around cuts. In between,
    whole objects follow each other, and their tables are laid end to end.
    """
    whole: list[Placed] = []
    rows = 0
    last: Placed | None = None
    last_follows = False
    cut_from, first_decoded = start, None
    async for batch in placed_objects(timeline, start, end):
        for placed in batch:
            follows = last is not None and _follows(last, placed, start, end, decodable)
            if last and last_follows and follows:
                if cut_from < last[0].start:
                    async for table in _one_by_one(
                        timeline, cut_from, last[0].start, decodable, first_decoded
                    ):
                        yield table
                whole.append(last)
                rows += last[0].count
                cut_from, first_decoded = placed[0].start, _first(placed, 0)
            if whole and (not follows or rows >= _TABLE_ROWS):
                yield _end_to_end(whole)
                whole, rows = [], 0
            last, last_follows = placed, follows
    if whole:
        yield _end_to_end(whole)
    async for table in _one_by_one(timeline, cut_from, end, decodable, first_decoded):
        yield table


def _first(placed: Placed, column: int) -> int:
    columns = placed[1].columns
    return int.from_bytes((columns[column] or columns[0])[:8], "little", signed=True) + placed[0].ts_offset


def _is_whole(placed: Placed) -> bool:
    segment, stored = placed
    return (
        bool(stored.columns)
        and segment.count == segment.rows
        and segment.start <= stored.start + segment.ts_offset
        and stored.end + segment.ts_offset <= segment.end
        and not (segment.lead or segment.tail or segment.grid)
    )


def _follows(last: Placed, placed: Placed, start: int, end: int, decodable: bool) -> bool:
    """Whether both are wanted whole, and all of the first is listed before any of the second."""
    if not (start <= last[0].start and placed[0].end <= end and _is_whole(last) and _is_whole(placed)):
        return False
    if not decodable:
        return last[1].in_order and placed[1].in_order
    columns = last[1].columns
    last_dts = int.from_bytes((columns[2] or columns[0])[-8:], "little", signed=True) + last[0].ts_offset
    return bool(placed[1].columns[3][0] & KEYFRAME) and last_dts < _first(placed, 2)


def _end_to_end(whole: list[Placed]) -> Listed:
    objects, counts = [stored for _, stored in whole], [segment.count for segment, _ in whole]
    rows = np.empty(sum(counts), FRAME)
    for column, (name, kind) in enumerate(_COLUMNS.items()):
        rows[name] = np.frombuffer(b"".join([one.columns[column] or one.columns[0] for one in objects]), kind)
    offsets = np.repeat([segment.ts_offset for segment, _ in whole], counts)
    rows["pts"] += offsets
    rows["dts"] = np.where(rows["flags"] & HAS_DTS, rows["dts"] + offsets, rows["pts"])
    rows["object"] = np.repeat(np.arange(len(whole)), counts)
    return Listed(rows, objects)


async def _one_by_one(
    timeline: Timeline, start: int, end: int, decodable: bool, first_decoded: int | None
) -> AsyncGenerator[Listed]:
    """Frames before the one at `first_decoded` have been listed already, as an open GOP's lead has."""
    frames: list[Frame] = []
    async for some in decode_order(timeline, start, end) if decodable else timeline.frames(start, end):
        for frame in some:
            if first_decoded in (None, frame.timestamp):
                first_decoded = None
                frames.append(frame)
        if len(frames) >= _TABLE_ROWS // 4:
            yield as_table(frames)
            frames = []
            await asyncio.sleep(0)
    if frames:
        yield as_table(frames)


def as_table(frames: Sequence[Frame]) -> Listed:
    objects = {frame.object.name: frame.object for frame in frames}
    numbers = {name: number for number, name in enumerate(objects)}
    rows = [
        (
            f.timestamp,
            f.dts if f.flags & HAS_DTS else f.timestamp,
            f.duration,
            f.offset,
            f.size,
            f.crc,
            numbers[f.object.name],
            f.flags,
        )
        for f in frames
    ]
    return Listed(np.array(rows, FRAME), list(objects.values()))


class Headers:
    """The headers of one track's objects. Of those whose records state the same CRC, only one is read."""

    def __init__(self, reader: FrameReader, document: Document) -> None:
        self._reader, self._has_none = reader, document["format"].endswith(":data")
        self._by_crc: dict[int | None, bytes] = {}
        self._same: dict[bytes, bytes] = {}

    async def of(self, objects: Sequence[StoredObject]) -> list[bytes]:
        def key(stored: StoredObject) -> int | str:
            return stored.name if stored.header_crc is None else stored.header_crc

        if self._has_none:
            return [b""] * len(objects)
        unknown = list({key(one): one for one in objects if one.header_crc not in self._by_crc}.values())
        found: dict[int | str, bytes] = {}
        for at in range(0, len(unknown), _HEADERS_AT_ONCE):
            some = unknown[at : at + _HEADERS_AT_ONCE]
            found.update(zip(map(key, some), await asyncio.gather(*map(self._read, some)), strict=True))
        self._by_crc.update((crc, header) for crc, header in found.items() if isinstance(crc, int))
        return [self._by_crc.get(one.header_crc) or found[one.name] for one in objects]

    async def _read(self, stored: StoredObject) -> bytes:
        if (header := _headers.get(stored.name)) is None:
            first = stored.table.frames(range(1), 0, stored)[0] if stored.columns else stored.whole()
            header = await read_header(self._reader, first)
        header = self._same.setdefault(header, header)
        if len(header) < _headers.maxsize:
            _headers[stored.name] = header
        return header
