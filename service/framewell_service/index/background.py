"""Work that outlives the request that started it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from framewell_service.errors import ServiceError

T = TypeVar("T")

_logger = logging.getLogger(__name__)


def start_task(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """A task whose failure is no error of its own if those who wanted its result have left."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class SharedTasks(Generic[T]):
    """Callers that want the same thing at once share one task, which goes on if they all leave."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._running

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Nothing is kept once the task ends, so after a failure the next caller tries again."""
        if (task := self._running.get(key)) is None:
            task = self._running[key] = start_task(work())
            task.add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(task)

    def cancel(self) -> None:
        for task in self._running.values():
            task.cancel()


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def run(self, work: Coroutine[Any, Any, T], what: str) -> "asyncio.Task[T]":
        def done(task: "asyncio.Task[T]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                _logger.warning(
                    "%s failed: %s", what, error, exc_info=not isinstance(error, ServiceError) and error
                )

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    async def close(self) -> None:
        """Give the work in flight a moment to finish."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)
        for task in self._tasks:
            task.cancel()
