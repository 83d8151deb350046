"""The bytes of a list of pieces. Every frame is checked whole, however little of it is wanted."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from itertools import groupby
from typing import Protocol

from framewell.model.pieces import Stored
from framewell_service.objects.reading import RUN_BYTES, FrameReader, next_run
from framewell_service.objects.record import Frame
from framewell_service.store import Bytes
from framewell_service.transfer.budget import WINDOW, Budget, Lease

Piece = bytes | Stored[Frame]

_FIRST_BYTES = 1 << 20
_LOADS_AHEAD = 3
_SLOW_SECONDS = 0.003
_WORTH_A_SEND = 128 << 10
"""A smaller piece costs less to copy than to send by itself."""


class File(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def etag(self) -> str:
        """Without its quotes. It changes if any byte does."""

    def pieces(self, start: int, end: int) -> AsyncIterator[Sequence[Piece]]:
        """Those of a range, in lists short enough to hold in memory."""


async def read_file(
    reader: FrameReader, budget: Budget, file: File, start: int, end: int, *, is_remote: bool
) -> AsyncGenerator[Bytes]:
    """From a remote store, it reads further ahead the more bytes the client has had to wait for.

    A player that seeks takes little. In a folder the kernel reads ahead, and bytes are sent fastest just
    after their CRC, while the processor's cache has them.
    """
    lists, lease = file.pieces(start, end), Lease(budget)
    ahead: deque[tuple[asyncio.Task[list[Bytes]], int]] = deque()
    pieces: Sequence[Piece] | None = ()
    at, awaited = 0, 0
    try:
        while pieces is not None or ahead:
            while pieces is not None and len(ahead) <= min(awaited // _FIRST_BYTES, _LOADS_AHEAD):
                if at == len(pieces):
                    pieces, at = await anext(lists, None), 0
                    continue
                size = min(max(awaited // 2, _FIRST_BYTES), RUN_BYTES)
                # Twice the size: the bytes as fetched, and as they wait to be sent.
                if not lease.cover(2 * (size + sum(held for _, held in ahead))):
                    size = 0 if ahead else WINDOW
                if not (group := _group(pieces, at, size)):
                    break
                ahead.append((asyncio.create_task(_load(reader, group)), size))
                at += len(group)
            if ahead:
                chunks = _each(ahead[0][0])
            elif pieces is not None:
                chunks, at = _stream(reader, pieces[at]), at + 1
            else:
                break
            asked, is_slow = time.monotonic(), None if is_remote else False
            async with aclosing(chunks):
                async for chunk in chunks:
                    is_slow = time.monotonic() - asked > _SLOW_SECONDS if is_slow is None else is_slow
                    awaited += len(chunk) * is_slow
                    yield chunk
            if ahead:
                ahead.popleft()
            lease.cover(2 * sum(held for _, held in ahead))
    finally:
        lease.cover(0)
        for task, _ in ahead:
            if not task.cancel() and not task.cancelled():
                task.exception()


async def _each(loading: "asyncio.Task[list[Bytes]]") -> AsyncGenerator[Bytes]:
    for chunk in await loading:
        yield chunk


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


async def _load(reader: FrameReader, pieces: Sequence[Piece]) -> list[Bytes]:
    # Tracks alternate in a file. In the order of their objects, neighbouring frames share a request.
    wanted = {id(piece.frame): piece.frame for piece in pieces if isinstance(piece, Stored)}
    frames = sorted(wanted.values(), key=lambda frame: (frame.object.name, frame.offset))
    runs, at = [], 0
    while at < len(frames):
        runs.append(next_run(frames, at, RUN_BYTES)[0])
        at += len(runs[-1])
    loaded = await asyncio.gather(*map(reader.load, runs))
    data = dict(zip(map(id, frames), (view for views in loaded for view in views), strict=True))
    parts = [
        data[id(one.frame)][one.offset : one.offset + one.size] if isinstance(one, Stored) else one
        for one in pieces
    ]
    chunks: list[Bytes] = []
    for is_large, alike in groupby(parts, lambda part: len(part) >= _WORTH_A_SEND):
        some = list(alike)
        chunks += some if is_large else [b"".join(some)]
    return chunks


async def _stream(reader: FrameReader, piece: Piece) -> AsyncGenerator[Bytes]:
    """The piece's last chunk waits until the whole frame has passed its CRC."""
    if isinstance(piece, bytes):
        yield piece
        return
    last, at, end = memoryview(b""), 0, piece.offset + piece.size
    async with aclosing(reader.chunks(piece.frame)) as chunks:
        async for chunk in chunks:
            part = memoryview(chunk)[max(piece.offset - at, 0) : max(end - at, 0)]
            at += len(chunk)
            if part and at < end:
                yield part
            elif part:
                last = part
    yield last
