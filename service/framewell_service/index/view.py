"""Reads that miss no acknowledged write."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from framewell_service.errors import Conflict
from framewell_service.index.background import start_task
from framewell_service.index.loading import load_at
from framewell_service.index.replica import Replica, keeps_moving
from framewell_service.index.rows import SWAPPED, Pair, Query, Reader
from framewell_service.index.state import State
from framewell_service.log import BelowFloor, Tip
from framewell_service.log.floor import elapsed

T = TypeVar("T")

_NEWS_SECONDS = 0.002
"""A view's reads ask Redis for new entries no more often than this. Correctness rests on the probe alone."""


class View(Reader):
    """Once confirmed, every read includes all that was committed before the view was made.

    It is no snapshot: a later read may also see later commits. But before a commit that is hidden from
    earlier views it stops, and from then on reads the past.
    """

    def __init__(self, replica: Replica, at_least: int | None = None, *, since: float | None = None) -> None:
        """With `since`, it counts as made at that time, and leaves Redis unasked."""
        self._replica = replica
        self._asks_redis = since is None
        self._made = elapsed() if since is None else since
        self._at_least = at_least
        self._oldest: Tip | None = None
        self._confirming: asyncio.Task[bool] | None = None
        self._past: State | None = None
        self.steady_at: int | None = None
        """A position that agrees with all the reads so far. Set it to go on from another view's reads."""
        self.position = at_least or 0
        """The log position of the latest read."""

    async def read(self, queries: Sequence[Query]) -> list[list[Pair]]:
        return await self._search(lambda state: state.read(queries))

    async def whole_rows(self, query: Query) -> list[bytes]:
        """Not split into keys and values, for a scan that passes over most of them."""
        return (await self._search(lambda state: state.select([query])))[0]

    async def locate(self, offsets: Sequence[int]) -> list[tuple[bytes, int]]:
        """See `State.locate`."""
        return await self._search(lambda state: state.locate(offsets))

    async def _search(self, search: Callable[[State], Awaitable[T]]) -> T:
        for _ in range(4):
            if self._past:
                return await _in_the_past(search(self._past))
            since = max(self._made, elapsed() - _NEWS_SECONDS) if self._asks_redis else -math.inf
            state = await self._replica.state(since)
            tip = state.tip
            if tip.position >= (self._at_least or 0):
                with suppress(BelowFloor):
                    if self.steady_at is None:
                        self.steady_at = tip.position
                    steady, found = self.steady_at, await search(state)
                    if tip.position > steady:
                        if int(await state.get(SWAPPED) or 0) > steady:
                            self._past = await _in_the_past(load_at(state.layout, steady))
                            continue
                        self.steady_at = max(self.steady_at or 0, tip.position)
                    self.position = tip.position
                    if self._at_least is not None:
                        # The rows may be loaded anew between two reads, and the later must not be older.
                        self._at_least = max(self._at_least, tip.position)
                    self._oldest = min(self._oldest or tip, tip)
                    return found
            await self._replica.catch_up(elapsed())
        raise keeps_moving()

    def confirm_meanwhile(self) -> None:
        """Start confirming the reads so far, so that the probe runs alongside a data fetch."""
        if self._at_least is None and self._confirming is None:
            self._confirming = start_task(self._confirm())

    async def confirm(self) -> bool:
        """Whether the reads so far were current. If not, those from now on are."""
        confirming, self._confirming = self._confirming, None
        if confirming is not None:
            level = await confirming
        else:
            level = self._at_least is not None or await self._confirm()
        if not level:
            self._past = self.steady_at = None
        return level

    async def _confirm(self) -> bool:
        tip = self._oldest or (await self._replica.state(self._made)).tip
        level = await self._replica.is_level(tip, self._made)
        self._at_least = self.position = tip.position if level else await self._replica.catch_up(self._made)
        return level


async def _in_the_past(reading: Awaitable[T]) -> T:
    try:
        return await reading
    except BelowFloor:
        raise Conflict(
            "Frames were replaced during this read, and gc has the old ones. Read again."
        ) from None
