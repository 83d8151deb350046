"""Memory for JSON. Unlike a stream, a page cannot be made with less, so requests take turns at it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from framewell_service.errors import Unavailable
from framewell_service.transfer.budget import WINDOW, Budget
from framewell_service.transfer.stall import STALL_SECONDS

STEP = 128 << 10
"""A client that moves less than this in `STALL_SECONDS` counts as stalled."""
_CHECKS = 10
"""A stall is counted in checks and not by the clock, so that a busy event loop is not blamed on a client."""
_LONGEST_WAIT = 20
"""Seconds. Less than the SDKs' timeout, so that they get a 503 and back off."""


def _busy() -> Unavailable:
    return Unavailable(
        "This instance's memory for large JSON is in use (FRAMEWELL_MAX_BYTES_IN_FLIGHT). "
        "Try again in a moment, and send or read it without a pause."
    )


class Reservations:
    """Half of the byte budget. It is taken even if streams have spent it, and they then use less."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._free = budget.limit // 2
        self.largest = self._free // 3
        """A request that asks for more gets this much. Two such run at once."""
        self._waiting: dict[asyncio.Event, int] = {}

    @property
    def is_short(self) -> bool:
        return bool(self._waiting) or self._free < 0

    def try_take(self, size: int) -> bool:
        # Leaving as much as is taken lets small requests pass a queue of large ones.
        if 2 * size > self._free:
            return False
        self.overdraw(size)
        return True

    def overdraw(self, size: int) -> None:
        self._free -= size
        self._budget.take(size)

    async def take(self, size: int) -> None:
        if self.try_take(size):
            return
        granted = asyncio.Event()
        self._waiting[granted] = size
        try:
            async with asyncio.timeout(_LONGEST_WAIT):
                await granted.wait()
        except BaseException as error:
            if self._waiting.pop(granted, None) is None:
                self.give(size)
            if isinstance(error, TimeoutError):
                raise _busy() from None
            raise

    def give(self, size: int) -> None:
        self._free += size
        self._budget.give(size)
        # Newest first, or a client that comes after a crowd of stalled ones would wait for them all.
        for granted, wanted in reversed(list(self._waiting.items())):
            if self.try_take(wanted):
                del self._waiting[granted]
                granted.set()


class Reservation:
    """One request's part. Up to `WINDOW` is free, as it is for a stream."""

    def __init__(self, pool: Reservations) -> None:
        self._pool = pool
        self._size = 0
        self._moved = self._idle_checks = 0

    async def wait_for(self, size: int) -> None:
        """Hold at least `size` bytes. Only for a request that has nothing large in memory yet."""
        if not self._try_growing(size):
            # Requests that waited while each held a part could deadlock.
            self.set_to(0)
            size = min(size, self._pool.largest)
            await self._pool.take(size)
            self._size = size

    def grow_to(self, size: int) -> None:
        """For a request that turns out to need more. It cannot wait, as what it has built stays in memory."""
        if not self._try_growing(size):
            raise _busy()

    def _try_growing(self, size: int) -> bool:
        size = min(size, self._pool.largest)
        if size <= max(self._size, WINDOW):
            return True
        if taken := self._pool.try_take(size - self._size):
            self._size = size
        return taken

    def set_to(self, size: int) -> None:
        """For memory that is already in use, so it never waits."""
        size = size if size > WINDOW else 0
        more, self._size = size - self._size, size
        if more > 0:
            self._pool.overdraw(more)
        elif more < 0:
            self._pool.give(-more)

    def moved(self, size: int) -> None:
        self._moved += size
        if self._moved >= STEP:
            self._moved = self._idle_checks = 0

    @asynccontextmanager
    async def waiting_for_client(self) -> AsyncIterator[None]:
        """Raises `Unavailable` if the client stalls while others need its memory. Report with `moved`."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            self._idle_checks = self._idle_checks + 1 if self._size else 0
            if self._idle_checks >= _CHECKS and self._pool.is_short:
                deadline.reschedule(loop.time())
            else:
                timer = loop.call_later(STALL_SECONDS / _CHECKS, check)

        self._idle_checks = 0
        timer = loop.call_later(STALL_SECONDS / _CHECKS, check)
        try:
            async with asyncio.timeout(None) as deadline:
                yield
        except TimeoutError:
            raise _busy() from None
        finally:
            timer.cancel()
