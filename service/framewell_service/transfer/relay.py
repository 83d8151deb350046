"""Reads a large range from a nearby store as one GET, and passes each chunk on as it arrives.

That costs less than parallel ranges, because a chunk is sent while it is still in the processor's cache.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from framewell_service.errors import Unavailable
from framewell_service.store import Bytes, Stream
from framewell_service.transfer.budget import WINDOW, Budget
from framewell_service.transfer.download import chunk_size
from framewell_service.transfer.stall import StallAlarm

T = TypeVar("T")

_SLOWEST_BYTES_PER_SECOND = 150e6
_MAX_WAIT_SECONDS, _MAX_BULK_WAIT_SECONDS = 0.1, 2.0


class _WaitAllowance:
    """Raises TimeoutError once the store falls `most` seconds behind the slowest acceptable rate."""

    def __init__(self, most: float) -> None:
        self._seconds = self._most = most

    async def wait_for(self, step: Awaitable[T]) -> T:
        began = time.monotonic()
        async with asyncio.timeout(self._seconds):
            result = await step
        self._seconds -= time.monotonic() - began
        return result

    def received(self, size: int) -> None:
        self._seconds = min(self._seconds + size / _SLOWEST_BYTES_PER_SECOND, self._most)


async def relay(
    open_stream: Callable[[], Awaitable[Stream]],
    in_ranges: Callable[[int, int], AsyncGenerator[Bytes]],
    budget: Budget,
    offset: int,
    length: int,
    *,
    bulk: bool = False,
) -> AsyncGenerator[Bytes]:
    """If memory is short, the store is slow or fails, or the client stalls, `in_ranges` reads the rest."""
    end, allowance = offset + length, _WaitAllowance(_MAX_BULK_WAIT_SECONDS if bulk else _MAX_WAIT_SECONDS)
    with chunk_size(budget, length) as allowed, suppress(Unavailable, TimeoutError):
        if allowed > WINDOW:
            stream = await allowance.wait_for(open_stream())
            alarm = StallAlarm(stream.close)
            try:
                while offset < end:
                    chunk = await allowance.wait_for(stream.read())
                    allowance.received(len(chunk))
                    offset += len(chunk)
                    alarm.waiting()
                    yield chunk
                    alarm.moved()
            finally:
                alarm.stop()
                stream.close()
    async with aclosing(in_ranges(offset, end - offset)) as rest:
        async for piece in rest:
            yield piece
