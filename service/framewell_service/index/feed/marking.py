"""Telling the feed of this process's commits."""

import asyncio
import secrets
import time
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from framewell_service.beat import next_beat
from framewell_service.errors import Unavailable
from framewell_service.index.feed import scripts
from framewell_service.index.feed.feed import Feed, microseconds
from framewell_service.log import Entry, Log
from framewell_service.log.floor import elapsed

_INTENT_SECONDS = 5.0
"""If an intent has not been withdrawn after this long, the leader looks at the log itself."""
_REUSE_SECONDS = 2.0
_FLUSH_SECONDS = 0.2
_CHECK_SECONDS = 1.0
_LOGS_AT_ONCE = 1000


class _Intent(NamedTuple):
    name: str
    """The log, a space and a nonce."""
    made: float


class Marker:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._positions: dict[str, int] = {}
        """The commits that the feed has yet to hear of."""
        self._intents: dict[str, _Intent] = {}
        """Those that a commit may still use. One is left out while its commit is in flight."""
        self._fulfilled: list[str] = []
        self._flushed_at = elapsed()
        self._appended = asyncio.Event()

    async def append(self, log: Log, entry: Entry) -> bool:
        """`Log.append`, in such a way that the feed gets to hear of it.

        Race: the process dies between its commit and its mark, or never learns that the put landed. So it
        first leaves an intent, which covers its commits for a few seconds, and is withdrawn with their marks.
        """
        if self._feed.redis is None:
            return await log.append(entry)
        self._retire(log.name)
        if (intent := self._intents.pop(log.name, None)) is None:
            intent = _Intent(f"{log.name} {secrets.token_hex(4)}", elapsed())
            deadline = microseconds(time.time() + _INTENT_SECONDS)
            with suppress(Unavailable):
                await self._feed.redis.run(scripts.INTEND, self._feed.keys[2:], [deadline, intent.name])
        if won := await log.append(entry):
            self._positions[log.name] = entry.position
        self._intents[log.name] = intent
        self._appended.set()
        return won

    async def keep_flushing(self) -> None:
        while True:
            self._appended.clear()
            if self._positions or self._fulfilled or self._intents:
                await asyncio.sleep(_FLUSH_SECONDS)
            else:
                await next_beat(_CHECK_SECONDS, or_when=self._appended)
            await self.flush()

    async def flush(self) -> None:
        """Marks that Redis does not take are kept for the next call."""
        for log in list(self._intents):
            self._retire(log)
        # With nothing to tell, it still asks now and then whether Redis has forgotten its earlier marks.
        is_due = self._feed.redis is not None and elapsed() - self._flushed_at > _CHECK_SECONDS / 2
        with suppress(Unavailable):
            while self._positions or self._fulfilled or is_due:
                positions, fulfilled = dict(islice(self._positions.items(), _LOGS_AT_ONCE)), list[str]()
                if is_last := len(positions) == len(self._positions):
                    fulfilled, self._fulfilled = self._fulfilled, []
                marks = [str(word) for mark in positions.items() for word in mark]
                await self._feed.run(scripts.MARK, len(positions), *marks, *fulfilled)
                self._positions = dict(self._positions.items() - positions.items())
                self._flushed_at = elapsed()
                if is_last:
                    return

    async def close(self) -> None:
        self._fulfilled += [intent.name for intent in self._intents.values()]
        self._intents.clear()
        if self._positions or self._fulfilled:
            await self.flush()

    def _retire(self, log: str) -> None:
        if (intent := self._intents.get(log)) and elapsed() - intent.made > _REUSE_SECONDS:
            self._fulfilled.append(self._intents.pop(log).name)
