"""A lock for work that waits on Redis or the store."""

import asyncio

from framewell_service.errors import Unavailable


class OutageLock:
    """If its holder fails with `Unavailable`, so does everyone who was waiting.

    Behind a plain lock each would wait out a time-out of its own in turn, so while packets are being dropped
    the queue would grow for as long as requests came.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._failures, self._cause = 0, ""

    async def __aenter__(self) -> None:
        failures = self._failures
        await self._lock.acquire()
        if self._failures != failures:
            self._lock.release()
            raise Unavailable(self._cause)

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Unavailable):
            self._failures, self._cause = self._failures + 1, str(error)
        self._lock.release()
