"""One beat for all of a process's polls.

Waking takes more processor time than a poll does. Polls that fall due together share one waking, and one
exchange with Redis.
"""

import asyncio
import time
from contextlib import suppress

_EARLY = 0.01
"""A timer may end a little early, and the same beat must not come twice."""


def until_beat(period: float) -> float:
    """Seconds until the clock is next at a multiple of `period`."""
    return period - (time.monotonic() + _EARLY) % period + _EARLY


async def next_beat(period: float, or_when: asyncio.Event | None = None) -> None:
    if or_when is None:
        return await asyncio.sleep(until_beat(period))
    with suppress(TimeoutError):
        async with asyncio.timeout(until_beat(period)):
            await or_when.wait()
