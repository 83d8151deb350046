"""One range coming down, in order: ahead of its reader while the budget allows."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import Any

from framewell_service.settings import MIB, Settings
from framewell_service.store import Bytes, FileRange, Store
from framewell_service.transfer.budget import WINDOW, Budget, Lease
from framewell_service.transfer.stall import StallAlarm

GetRange = Callable[[int, int], Coroutine[Any, Any, Sequence[Bytes]]]

_WIDE_CHUNK = MIB
_HOT_CHUNK = 640 << 10
"""So small that it stays in the processor's cache from its read, through its CRC, to its send."""
_BYTES_PER_TURN = 4 * MIB
_SMALLEST_RANGE = 2 * MIB
# A stalled reader pins the chunk in its socket's buffer, the one held back for the CRC, and the next.
_CHUNKS_PINNED = 3


@contextmanager
def chunk_size(budget: Budget, length: int) -> Iterator[int]:
    """Chunks that were handed over cannot be taken back, so wide ones may pin only part of the budget."""
    pinned = min(length, _CHUNKS_PINNED * _WIDE_CHUNK)
    if length > WINDOW and budget.free > budget.limit * 3 // 4 and budget.try_take(pinned):
        try:
            yield _WIDE_CHUNK
        finally:
            budget.give(pinned)
    else:
        yield WINDOW


async def read_local(
    store: Store, budget: Budget, key: str, offset: int, length: int, etag: str
) -> AsyncGenerator[Bytes]:
    """The kernel does the reading ahead."""
    at, end = offset, offset + length
    with chunk_size(budget, length) as step:
        while at < end:
            if at > offset:
                # Neither a cached read nor a send to a fast client ever waits, and others need their turn.
                await asyncio.sleep(0)
            stop = min(at + _BYTES_PER_TURN, end)
            if length > _WIDE_CHUNK and (opened := store.open_range(key, at, stop - at)):
                # Of even sizes, since a short last chunk costs as much to pass on as a long one.
                size = -(-opened.size // -(-opened.size // min(step, _HOT_CHUNK)))
                try:
                    while at < stop and (chunk := _read_cached(opened.fd, at, min(stop - at, size))):
                        at += len(chunk)
                        yield chunk
                finally:
                    os.close(opened.fd)
            for start in range(at, stop, step):
                yield await store.get(key, start, min(step, stop - start), etag)
            at = stop


def _read_cached(fd: int, offset: int, length: int) -> bytes:
    """Empty on any fault, which `Store.get` then names."""
    try:
        return os.pread(fd, length, offset)
    except OSError:
        return b""


async def read_or_open_local(
    store: Store, budget: Budget, key: str, offset: int, length: int, etag: str
) -> AsyncGenerator[Bytes | FileRange]:
    """`read_local`, for a reader that can send from a file. Each file is open until the next chunk."""
    end = offset + length
    for start in range(offset, end, _BYTES_PER_TURN):
        size = min(_BYTES_PER_TURN, end - start)
        if opened := store.open_range(key, start, size):
            try:
                yield opened
            finally:
                os.close(opened.fd)
        else:
            async with aclosing(read_local(store, budget, key, start, size, etag)) as chunks:
                async for chunk in chunks:
                    yield chunk


class Downloader:
    def __init__(self, get: GetRange, settings: Settings, budget: Budget, offset: int, length: int) -> None:
        self._get = get
        self._budget = budget
        self._lease = Lease(budget)
        self._concurrency = settings.concurrency
        self._range_size = min(settings.part_size, max(_SMALLEST_RANGE, -(-length // settings.concurrency)))
        self._position = offset
        self._requested = offset
        self._end = offset + length
        self._reach = self._concurrency * self._range_size
        self._ranges: deque[asyncio.Task[Sequence[Bytes]]] = deque()
        self._ready: deque[Bytes] = deque()

    async def chunks(self) -> AsyncGenerator[Bytes]:
        alarm = StallAlarm(self._drop)
        try:
            with chunk_size(self._budget, self._end - self._position) as step:
                while self._position < self._end:
                    if not self._ready:
                        self._request_more()
                        self._ready.extend(await self._ranges[0])
                        self._ranges.popleft()
                    alarm.waiting()
                    yield self._next_chunk(step)
                    alarm.moved()
        finally:
            alarm.stop()
            self._drop()

    def _request_more(self) -> None:
        self._lease.cover(self._requested - self._position)
        while self._requested < self._end and len(self._ranges) < self._concurrency:
            held = self._requested - self._position
            size = min(self._range_size, self._end - self._requested, self._reach - held)
            if size <= 0:
                break
            # Under pressure, several small ranges hide the round trips better than one large one.
            while not self._lease.cover(held + size):
                if held and size <= MIB:
                    return
                size = max(WINDOW, size // 2)
            task = asyncio.create_task(self._get(self._requested, size))
            task.add_done_callback(_acknowledge)
            self._ranges.append(task)
            self._requested += size
        self._reach = min(2 * self._reach, self._concurrency * self._range_size)

    def _next_chunk(self, step: int) -> Bytes:
        chunk = self._ready.popleft()
        if len(chunk) > step:
            view = memoryview(chunk)
            self._ready.appendleft(view[step:])
            chunk = view[:step]
        if step == WINDOW and isinstance(chunk, memoryview) and memoryview(chunk.obj).nbytes > WINDOW:
            chunk = bytes(chunk)  # A view would keep the whole range alive for a stalled reader.
        self._position += len(chunk)
        return chunk

    def _drop(self) -> None:
        """Give back all that was read ahead. A reader that wakes up earns it again, by doubling."""
        for task in self._ranges:
            task.cancel()
        self._ranges.clear()
        self._ready.clear()
        self._requested = self._position
        self._reach = WINDOW
        self._lease.cover(0)


def _acknowledge(task: "asyncio.Task[Sequence[Bytes]]") -> None:
    """When one range fails its neighbours do too, and nobody will ask them why."""
    if not task.cancelled():
        task.exception()
