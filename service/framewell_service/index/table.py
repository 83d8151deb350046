"""Sorted rows that are as durable as the store, and that any instance can read and change."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from framewell_service.errors import ServiceError, Unavailable, store_is_copy
from framewell_service.index.background import Background
from framewell_service.index.committer import BeforeCommit, Committer
from framewell_service.index.feed import Marker
from framewell_service.index.loading import load_at
from framewell_service.index.replica import Replica
from framewell_service.index.state import State
from framewell_service.index.transaction import Transaction
from framewell_service.index.view import View
from framewell_service.index.watch import Watch
from framewell_service.log import RootRef

T = TypeVar("T")


class Table:
    def __init__(
        self,
        replica: Replica,
        background: Background,
        marker: Marker,
        before_commit: BeforeCommit,
        *,
        is_copy: bool,
    ) -> None:
        self._is_copy = is_copy
        self.log = replica.log
        self.watch = Watch(replica)
        self._replica = replica
        self._committer = Committer(replica, marker, before_commit, self.watch.saw, background)

    async def read(self, query: Callable[[View], Awaitable[T]]) -> T:
        """Run `query`, and again if this process proves to have been behind. The view stays usable."""
        view = View(self._replica)
        try:
            answer = await query(view)
        except Unavailable:
            raise
        except ServiceError:
            if await view.confirm():
                raise
        else:
            if await view.confirm():
                return answer
        return await query(view)

    async def look_up(self, query: Callable[[View], Awaitable[T]], since: float) -> T:
        """`read`, for a query that fails if what it wants is absent. On a quiet log it spares Redis.

        It sees all that was committed by the time `since`, so requests that arrived together share a probe.
        A failure is asked again with Redis, which is the witness if the store has lost the newest entries.
        """
        if self._replica.is_probably_level:
            view = View(self._replica, since=since)
            try:
                answer = await query(view)
            except Unavailable:
                raise
            except ServiceError:
                pass
            else:
                return answer if await view.confirm() else await query(view)
        return await self.read(query)

    def at_hand(self, since: float, *, will_commit: bool) -> State | None:
        """The rows with all that was committed by the time `since`, if having them takes no wait.

        Read them before the next `await`. Whatever is not found there must be asked for with `read`.
        """
        return self._replica.level_state(since, will_commit=will_commit)

    async def view(self) -> View:
        view = View(self._replica)
        await view.confirm()
        return view

    def view_from(self, position: int) -> View:
        """A view that includes `position`, which the caller knows to be committed."""
        return View(self._replica, position)

    def commit(self, change: Callable[[Transaction], Awaitable[T]]) -> "asyncio.Future[T]":
        """Apply `change` atomically, after those already submitted. If it raises, it changes nothing."""
        if self._is_copy:
            raise store_is_copy()
        return self._committer.submit(change)

    async def at(self, position: int) -> State:
        """The rows as they were at a committed position. Raises `BelowFloor` once `gc` has trimmed it."""
        return await load_at(self._replica.layout, position)

    async def has_lasting_tail(self) -> bool:
        """Whether Redis has entries beyond the root that it knows of, which keeps its tail from expiring."""
        news = await self._replica.tail.read(None)
        return news.root is not None and news.root.tip.position < news.tip.position

    async def fold(self, *, is_idle: bool = False) -> RootRef:
        """Write a root at the log's end. `is_idle` also tells readers not to search far beyond it."""
        return await self._replica.folds.fold(is_idle=is_idle)
