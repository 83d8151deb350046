"""Reading the feed. It only nominates logs: what happened in one is for the log itself to say."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

import msgspec

from framewell_service.beat import next_beat
from framewell_service.index.connection import Connection
from framewell_service.index.feed import scripts

CLOCK_MARGIN = 60.0
"""How far the clocks of the instances and of the store may differ, in seconds."""
_LOGS_AT_ONCE = 1000
_POLL_SECONDS = 1.0


def microseconds(seconds: float) -> int:
    return max(0, int(seconds * 1e6))


class Cursor(msgspec.Struct, array_like=True, frozen=True):
    """A reader's place in the feed. The reader keeps it, in the store if it is to outlive the process."""

    epoch: int
    sequence: int
    place: int
    """The score of the last mark read. It means something only in that epoch."""
    safe: float
    """The reader needs no change from before this Unix time. In another epoch it starts again here."""


class Changed(NamedTuple):
    logs: dict[str, int]
    """Each with a position that it has reached, or 0 if that is unknown. Some may not have changed."""
    everything: bool
    """The feed does not go back as far as the cursor, so any other log may have changed too."""
    cursor: Cursor
    """Where to go on from, once these have been dealt with."""

    def includes(self, log: str) -> bool:
        return self.everything or log in self.logs


class Pending(NamedTuple):
    logs: set[str]
    """Those whose writers have said that they will commit, and whose marks may be still to come."""
    whole_in: int | None
    """The epoch, unless marks have been lost that no listing has made up for yet."""


class Feed:
    """A change is nominated within a moment, or seconds if its writer died.

    One that Redis lost or never heard of, such as `framewell gc`'s, waits for the next listing of the store.
    """

    def __init__(self, redis: Connection | None, namespace: str) -> None:
        """With no Redis, it always answers that anything may have changed."""
        self.redis = redis
        key = f"framewell:{{{namespace}}}:feed"
        self.keys = [key, f"{key}:positions", f"{key}:intents"]
        self._seen = (0, 0)
        """The furthest epoch and sequence that Redis is known to have had."""

    async def now(self) -> Cursor:
        """The cursor of a reader that needs nothing from before this call."""
        started = time.time()
        if self.redis is None:
            return Cursor(0, 0, 0, started)
        epoch, sequence, (clock, *_) = await self.run(scripts.STATUS)
        return Cursor(epoch, sequence, clock, started)

    async def pending(self) -> Pending:
        """With a call of `changes` after it, this names every commit that was acknowledged before."""
        epoch, _, (listed, intents) = await self.run(scripts.PENDING)
        return Pending({intent.decode().partition(" ")[0] for intent in intents}, epoch if listed else None)

    async def changes(self, cursor: Cursor | None) -> Changed:
        """The logs that changed after `cursor`. With none, `everything`, and all the logs in the feed."""
        started, logs, everything = time.time(), dict[str, int](), cursor is None
        if self.redis is None:
            return Changed(logs, True, await self.now())
        epoch, sequence, place, safe = msgspec.structs.astuple(cursor or Cursor(0, 0, 0, 0))
        # A cursor from the store is a witness too, when Redis and every process have restarted.
        self._seen = max(self._seen, (epoch, sequence))
        has_more = True
        while has_more:
            epoch, sequence, (found, place, has_more, is_trimmed, listed) = await self.run(
                scripts.READ, epoch, place, microseconds(safe - CLOCK_MARGIN), _LOGS_AT_ONCE
            )
            logs |= {log.decode(): position for log, position in found}
            everything |= bool(is_trimmed)
        # Only a listing proves that no hint was lost, so the safe time is when the last one began.
        safe = started if everything else max(safe, listed / 1e6)
        return Changed(logs, everything, Cursor(epoch, sequence, place, safe))

    async def follow(self, cursor: Cursor | None = None) -> AsyncGenerator[Changed]:
        """`changes`, each time from the last: at once, then when there are any or within a second."""
        woken = asyncio.Event()
        unsubscribe = self.redis and self.redis.subscribe(self.keys[0], lambda _: woken.set())
        try:
            while True:
                woken.clear()
                yield (changed := await self.changes(cursor))
                cursor = changed.cursor
                await next_beat(_POLL_SECONDS, or_when=woken)
        finally:
            if unsubscribe:
                unsubscribe()

    async def run(self, script: str, *args: str | int) -> tuple[int, int, Any]:
        """The epoch, the sequence and the script's own reply. Each call checks that no mark has been lost."""
        assert self.redis
        arguments = [microseconds(time.time()), *self._seen, *args]
        epoch, sequence, reply = await self.redis.run(script, self.keys, arguments)
        self._seen = max(self._seen, (epoch, sequence))
        return epoch, sequence, reply
