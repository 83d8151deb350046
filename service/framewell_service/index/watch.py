"""Wakes those who follow a log, and lets its writers know of them.

One subscription and one poll serve all the followers in a process.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from framewell_service.errors import ServiceError
from framewell_service.index.replica import Replica
from framewell_service.index.view import View

_POLL_SECONDS = 1.0


class Watch:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._watchers = 0
        self._ticked = asyncio.Event()
        self._failure: ServiceError | None = None
        self._poller: asyncio.Task[None] | None = None
        self._position = 0

    @property
    def may_be_followed(self) -> bool:
        """False only if this process's last commit, moments ago, found no follower on any instance."""
        return bool(self._watchers) or self._replica.tail.may_be_followed

    async def mark_followed(self) -> None:
        """Count as a follower for the next few seconds."""
        await self._replica.tail.mark_followed()

    def saw(self, position: int) -> None:
        if self._watchers and position > self._position:
            self._position = position
            self._tick()

    @contextlib.contextmanager
    def watching(self) -> Iterator["Watch"]:
        self._watchers += 1
        if self._poller is None:
            self._position, self._failure = 0, None
            self._poller = asyncio.create_task(self._poll())
        try:
            yield self
        finally:
            self._watchers -= 1
            if not self._watchers:
                self._poller.cancel()
                self._poller = None

    async def beyond(self, position: int) -> int:
        """A later position as soon as there is one, or `position` after about a second."""
        if self._position <= position:
            await self._ticked.wait()
        if self._position <= position and self._failure:
            raise self._failure.with_traceback(None)
        return max(self._position, position)

    def _tick(self) -> None:
        self._ticked.set()
        self._ticked = asyncio.Event()

    async def _poll(self) -> None:
        """Messages can be lost, and a writer can die before it sends one."""
        unsubscribe = self._replica.tail.subscribe(self.saw)
        try:
            while True:
                await self.mark_followed()
                view = View(self._replica)
                try:
                    await view.confirm()
                    self._position, self._failure = max(self._position, view.position), None
                except ServiceError as error:
                    self._failure = error
                self._tick()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            unsubscribe()
