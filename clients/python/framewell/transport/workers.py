"""Threads for transfers. Sockets and CRCs release the interpreter lock, so they do run in parallel."""

import contextvars
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_IDLE_SECONDS = 5


class _Threads:
    """Grows on demand, so a task that waits for another cannot deadlock.

    Unlike an executor's, these threads never hold up the program's exit, and are forgotten in a fork.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, task: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="framewell", daemon=True).start()
        self._tasks.put(task)

    def _work(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            task()
            del task
            self._idle.release()


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.forget)


def _task(future: Future[T], function: Callable[..., T], args: tuple[Any, ...]) -> Callable[[], None]:
    context = contextvars.copy_context()  # carries the caller's trace

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function, *args))
            except BaseException as error:
                future.set_exception(error)

    return run


def spawn(function: Callable[..., T], *args: Any) -> Future[T]:
    future: Future[T] = Future()
    _threads.start(_task(future, function, args))
    return future


class Lanes:
    """Starts tasks in the order given, at most `width()` at a time."""

    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._busy = 0
        self._waiting: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._waiting.append(_task(future, function, args))
            more = max(min(self._width() - self._busy, len(self._waiting)), 0)
            self._busy += more
        for _ in range(more):
            _threads.start(self._drain)
        return future

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting or self._busy > self._width():
                    self._busy -= 1
                    return
                task = self._waiting.popleft()
            task()
