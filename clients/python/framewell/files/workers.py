"""Working on many files side by side, under one progress bar."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from framewell import Forbidden, StoreFull, Unauthorized, Unavailable
from framewell.model.buffers import MIB
from framewell.transport.workers import spawn

T = TypeVar("T")
Task = Callable[[], object]
Lane = tuple[int, Iterable[Task]]
"""How many threads take turns at some tasks."""

# Small files wait for round trips. Large ones keep a disk busy alone, and each takes much memory.
_THREADS_UP_TO = {2 * MIB: 12, 16 * MIB: 5, math.inf: 2}
_TICK_SECONDS = 1


class Stopped(BaseException):
    """Raised in a task, from its progress, once another has failed or Ctrl-C was pressed."""


def stops_everything(error: BaseException) -> bool:
    """Whether the next file would only meet the same failure."""
    kinds = (Unavailable, StoreFull, Unauthorized, Forbidden)
    return isinstance(error, kinds) or isinstance(error.__cause__, kinds)


def by_size(work: Callable[[T], object], items: Iterable[tuple[T, int]]) -> list[Lane]:
    """Lanes for items with their sizes."""
    lanes: dict[float, list[T]] = {limit: [] for limit in _THREADS_UP_TO}
    for item, size in items:
        next(some for limit, some in lanes.items() if size <= limit).append(item)

    def tasks(some: list[T]) -> Iterator[Task]:
        return (partial(work, item) for item in some)

    return [(min(_THREADS_UP_TO[limit], len(some)), tasks(some)) for limit, some in lanes.items()]


class Workers:
    def __init__(self, advance: Callable[[int], object]) -> None:
        self._advance = advance
        self._lock = threading.Lock()
        self._failure: BaseException | None = None

    def advance(self, size: int) -> None:
        if self._failure:
            raise Stopped
        with self._lock:
            self._advance(size)

    @contextmanager
    def counting(self, size: int) -> Iterator[Callable[[int], None]]:
        """Progress for a task that counts roughly. In all it gives `size`, or nothing if it fails."""
        counted = 0

        def advance(more: int) -> None:
            nonlocal counted
            counted += more
            self.advance(more)

        try:
            yield advance
        except Exception:
            self.advance(-counted)
            raise
        self.advance(size - counted)

    def run(self, lanes: Iterable[Lane], meanwhile: Task = lambda: None) -> None:
        """Raises the first failure, once the other tasks have stopped. `meanwhile` is called each second."""
        running = [spawn(self._work, shared) for count, tasks in lanes for shared in [iter(tasks)] * count]
        try:
            while wait(running, _TICK_SECONDS).not_done:
                meanwhile()
        except BaseException as error:
            self._failure = self._failure or error
            wait(running)
        if self._failure:
            raise self._failure

    def _work(self, tasks: Iterator[Task]) -> None:
        try:
            while not self._failure:
                with self._lock:
                    task = next(tasks, None)
                if task is None:
                    return
                task()
        except BaseException as error:
            self._failure = self._failure or error
