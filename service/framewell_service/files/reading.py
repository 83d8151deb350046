"""The bytes of a list of pieces. Every frame is checked whole, however little of it is wanted."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Protocol

from framewell.model.pieces import Stored
from framewell_service.objects.reading import RUN_BYTES, FrameReader, next_run
from framewell_service.objects.record import Frame
from framewell_service.store import Bytes
from framewell_service.transfer.budget import WINDOW, Budget

Piece = bytes | Stored[Frame]


class File(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def etag(self) -> str:
        """Without its quotes. It changes if any byte does."""

    def pieces(self, start: int, end: int) -> AsyncIterator[Sequence[Piece]]:
        """Those of a range, in lists short enough to hold in memory."""


async def read_file(
    reader: FrameReader, budget: Budget, file: File, start: int, end: int
) -> AsyncGenerator[Bytes]:
    async for pieces in file.pieces(start, end):
        at = 0
        while at < len(pieces):
            # Twice the size: the bytes as fetched, and as they wait to be sent.
            held = 2 * RUN_BYTES if budget.try_take(2 * RUN_BYTES) else 0
            try:
                if group := _group(pieces, at, RUN_BYTES if held else WINDOW):
                    yield await _load(reader, group)
                elif isinstance(piece := pieces[at], Stored):
                    async with aclosing(_stream(reader, piece)) as chunks:
                        async for chunk in chunks:
                            yield chunk
                else:
                    yield piece
            finally:
                budget.give(held)
            at += len(group) or 1


def _group(pieces: Sequence[Piece], first: int, limit: int) -> Sequence[Piece]:
    """The pieces from `first` that can be loaded in `limit` bytes. Empty if the first alone is larger."""
    last = None
    for at in range(first, len(pieces)):
        if isinstance(piece := pieces[at], bytes):
            limit -= len(piece)
        else:
            limit -= piece.size if piece.frame is last else piece.frame.size
            last = piece.frame
        if limit < 0:
            return pieces[first:at]
    return pieces[first:]


async def _load(reader: FrameReader, pieces: Sequence[Piece]) -> bytes:
    # Tracks alternate in a file. In the order of their objects, neighbouring frames share a request.
    wanted = {id(piece.frame): piece.frame for piece in pieces if isinstance(piece, Stored)}
    frames = sorted(wanted.values(), key=lambda frame: (frame.object.name, frame.offset))
    runs, at = [], 0
    while at < len(frames):
        runs.append(next_run(frames, at, RUN_BYTES)[0])
        at += len(runs[-1])
    loaded = await asyncio.gather(*map(reader.load, runs))
    data = dict(zip(map(id, frames), (view for views in loaded for view in views), strict=True))
    return b"".join(
        data[id(one.frame)][one.offset : one.offset + one.size] if isinstance(one, Stored) else one
        for one in pieces
    )


async def _stream(reader: FrameReader, piece: Stored[Frame]) -> AsyncGenerator[Bytes]:
    """The piece's last chunk waits until the whole frame has passed its CRC."""
    waiting, at = memoryview(b""), 0
    async with aclosing(reader.chunks(piece.frame)) as chunks:
        async for chunk in chunks:
            if part := memoryview(chunk)[max(piece.offset - at, 0) : max(piece.offset + piece.size - at, 0)]:
                if waiting:
                    yield waiting
                waiting = part
            at += len(chunk)
    yield waiting
