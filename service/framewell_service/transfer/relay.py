"""A large range from a fast store: one reply, passed on while its bytes are in the processor's cache."""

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
_PATIENCE = 0.1


class _Credit:
    """The time that the store may keep us waiting. Bytes earn it back."""

    def __init__(self) -> None:
        self._seconds = _PATIENCE

    async def wait_for(self, step: Awaitable[T]) -> T:
        began = time.monotonic()
        async with asyncio.timeout(self._seconds):
            result = await step
        self._seconds -= time.monotonic() - began
        return result

    def earn(self, size: int) -> None:
        self._seconds = min(self._seconds + size / _SLOWEST_BYTES_PER_SECOND, _PATIENCE)


async def relay(
    open_stream: Callable[[], Awaitable[Stream]],
    in_ranges: Callable[[int, int], AsyncGenerator[Bytes]],
    budget: Budget,
    offset: int,
    length: int,
) -> AsyncGenerator[Bytes]:
    """If the store is slow or fails, or the reader stalls, the rest comes `in_ranges`, which copes."""
    end, credit = offset + length, _Credit()
    with chunk_size(budget, length) as allowed, suppress(Unavailable, TimeoutError):
        if allowed > WINDOW:
            stream = await credit.wait_for(open_stream())
            alarm = StallAlarm(stream.close)
            try:
                while offset < end:
                    chunk = await credit.wait_for(stream.read())
                    credit.earn(len(chunk))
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
