"""A copy of something in the service, which is read again while it is in use."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from framewell import Unavailable
from framewell.transport.workers import spawn

T = TypeVar("T")

_PATIENCE = 2.0
"""How many seconds a caller waits for a newer copy, and by how many a copy may be overdue without that."""
_QUICK = 1.0
"""A copy that loads within so many seconds is loaded whenever a caller wants the newest."""
_REST = 5
"""After a load, so many times its duration pass before the next. A large copy is thus renewed less often."""
_logger = logging.getLogger("framewell")


class Refreshed(Generic[T]):
    """`load` is given the last copy, and runs at most once at a time. An idle one makes no requests.

    In steady use it runs in the background, `every` so many seconds, so a player never waits for it.
    While the service is away the last copy is used.
    """

    def __init__(self, load: Callable[[T | None], T], every: float) -> None:
        self._load, self._every = load, every
        self.last: T | None = None
        self._refusal: Exception | None = None
        self._lock = threading.Lock()
        self._loading: Future[None] | None = None
        self._began = self._ended = -float("inf")
        self._took = 0.0

    def get(self, *, newest: bool = False) -> T:
        """`newest` is for a caller who may have just changed it, and would rather wait than miss that."""
        asked = time.monotonic()
        if not self._renew(newest, asked) and newest:
            self._renew(newest, asked)
        with self._lock:
            if self.last is None:
                raise self._refusal or AssertionError
            return self.last

    def _renew(self, newest: bool, asked: float) -> bool:
        """False if all it did was to wait for a load that began before `asked`."""
        with self._lock:
            now, had, is_quick = time.monotonic(), self.last is not None, self._took < _QUICK
            due = self._ended + max(_REST * self._took, self._every)
            if (
                self._loading is None
                and self._began < asked
                and (not had or now >= due or (newest and is_quick))
            ):
                self._began, self._loading = now, spawn(self._run)
            loading, began = self._loading, self._began
        if loading and not had:
            loading.result()
        elif loading and (newest or now > due + _PATIENCE):
            wait([loading], max(began + _PATIENCE - now, 0))
        return not (had and loading and loading.done()) or began >= asked or self._refusal is not None

    def _run(self) -> None:
        copy = self.last
        refusal: Exception | None = None
        try:
            copy = self._load(copy)
        except Unavailable as error:
            refusal = error
            if copy is not None:
                _logger.warning("The mount shows what it last saw. %s", error)
        except Exception as error:
            copy, refusal = None, error
        with self._lock:
            self._ended = time.monotonic()
            self._took = 0 if refusal else self._ended - self._began
            self.last, self._refusal, self._loading = copy, refusal, None
