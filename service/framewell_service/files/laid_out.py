"""A file that the muxer has laid out, with its pieces traced back to frames in the store."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from framewell.media.muxing.layout import Layout, Rewritten
from framewell.media.muxing.layout import Piece as PlannedPiece
from framewell.media.muxing.track import run_starts
from framewell.model.pieces import Pieces, Stored
from framewell_service.errors import Gone
from framewell_service.files.reading import Piece
from framewell_service.files.tables import Listed
from framewell_service.index.page_cache import passing_through
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.timeline.timeline import Timeline

_PIECES_AT_ONCE = 32
_LONG_LITERAL = 4096


class StreamIndex:
    """Where a track's stream lies: a row for each run of frames that are neighbours in an object.

    The frames themselves are looked up again when they are read, so a day of them takes a few megabytes.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._size = 0

    def add(self, listed: Listed) -> None:
        rows = listed.rows
        objects, offsets, sizes = rows["object"], rows["offset"], rows["size"]
        firsts = run_starts((objects[1:] == objects[:-1]) & (offsets[1:] == offsets[:-1] + sizes[:-1]))
        ends = self._size + np.cumsum(np.add.reduceat(sizes, firsts))
        names = np.array([stored.name.encode() for stored in listed.objects])
        self._parts.append((ends, names[objects[firsts]], offsets[firsts], rows["pts"][firsts]))
        self._size = int(ends[-1])

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        parts, self._parts = self._parts, []
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    @property
    def memory(self) -> int:
        return sum(column.nbytes for column in self._columns)

    def runs(self, piece: Stored[int]) -> range:
        first, last = np.searchsorted(
            self._columns[0], (piece.offset, piece.offset + piece.size - 1), "right"
        )
        return range(first, last + 1) if piece.size else range(0)

    def name(self, run: int) -> str:
        return bytes(self._columns[1][run]).decode()

    def frames(self, run: int, stored: StoredObject) -> tuple[int, Pieces[Frame]]:
        """A run's offset in the stream, and its frames."""
        ends, _, offsets, times = self._columns
        start, table = int(ends[run - 1]) if run else 0, stored.table
        by_offset = {offset: index for index, offset in enumerate(table.offsets) if table.sizes[index]}
        indexes, at = [], int(offsets[run])
        while at < offsets[run] + ends[run] - start:
            indexes.append(by_offset[at])
            at += table.sizes[indexes[-1]]
        ts_offset = int(times[run]) - table.timestamps[indexes[0]] if indexes else 0
        return start, Pieces(
            [Stored(frame, 0, frame.size) for frame in table.frames(indexes, ts_offset, stored)]
        )


@dataclass(frozen=True)
class LaidOut:
    reader: FrameReader
    layout: Layout
    streams: Sequence[tuple[Timeline, StreamIndex]]
    """By the numbers in the layout's pieces."""

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def etag(self) -> str:
        return self.layout.digest

    async def pieces(self, start: int, end: int) -> AsyncIterator[Sequence[Piece]]:
        for batch in _batches(self.layout.pieces(start, end)):
            runs = await self._runs(batch)
            located: list[Piece] = []
            for piece in batch:
                if isinstance(piece, bytes):
                    located.append(piece)
                    continue
                stored = piece.stored if isinstance(piece, Rewritten) else piece
                found: list[Piece] = []
                for run in self.streams[stored.frame][1].runs(stored):
                    begins, frames = runs[stored.frame, run]
                    found += frames.within(stored.offset - begins, stored.offset + stored.size - begins)
                if isinstance(piece, Rewritten):
                    data = await self.reader.load([one.frame for one in found if isinstance(one, Stored)])
                    yield [*located, piece.of(b"".join(data))]
                    located = []
                else:
                    located += found
            yield located

    async def _runs(self, batch: list[PlannedPiece]) -> dict[tuple[int, int], tuple[int, Pieces[Frame]]]:
        wanted: dict[int, dict[int, str]] = {}
        for piece in batch:
            if not isinstance(piece, bytes):
                stored = piece.stored if isinstance(piece, Rewritten) else piece
                index = self.streams[stored.frame][1]
                wanted.setdefault(stored.frame, {}).update(
                    (run, index.name(run)) for run in index.runs(stored)
                )
        with passing_through(True):
            records = await asyncio.gather(
                *(self.streams[track][0].objects(set(names.values())) for track, names in wanted.items())
            )
        runs = {}
        for (track, names), objects in zip(wanted.items(), records, strict=True):
            for run, name in names.items():
                if name not in objects:
                    raise Gone("Frames of this file were removed while it was being read. Open it again.")
                runs[track, run] = self.streams[track][1].frames(run, objects[name])
        return runs


def _batches(pieces: Iterator[PlannedPiece]) -> Iterator[list[PlannedPiece]]:
    """The first is short, since a player that has just sought is waiting for it."""
    batch: list[PlannedPiece] = []
    most = _PIECES_AT_ONCE // 4
    for piece in pieces:
        batch.append(piece)
        if len(batch) == most or (isinstance(piece, bytes) and len(piece) > _LONG_LITERAL):
            yield batch
            batch, most = [], _PIECES_AT_ONCE
    if batch:
        yield batch
