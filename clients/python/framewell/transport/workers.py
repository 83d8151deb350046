"""Threads for transfers. Sockets and CRCs release the interpreter lock, so they do run in parallel."""

import contextlib
import contextvars
import os
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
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

    def mark_idle(self) -> None:
        """Each task calls this as it ends, so that the next task takes its thread and starts none."""
        self._idle.release()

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


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.forget)


def _task(future: Future[T], function: Callable[..., T], args: tuple[Any, ...]) -> Callable[[], None]:
    context = contextvars.copy_context()  # carries the caller's trace
    call: list[Any] = [function, *args]
    # A cancelled task stays queued, for ever if the threads before it hang. Its buffers must not.
    future.add_done_callback(lambda _: call.clear())

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(*call))
            except BaseException as error:
                future.set_exception(error)

    return run


def spawn(function: Callable[..., T], *args: Any) -> Future[T]:
    """Run `function` at once, on a thread of its own."""
    future: Future[T] = Future()
    task = _task(future, function, args)

    def run() -> None:
        task()
        _threads.mark_idle()

    _threads.start(run)
    return future


@contextlib.contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """Delay KeyboardInterrupt until the end of a short block that must not stop half-way."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    pressed = []
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed[0])


class Lanes:
    """Starts tasks in the order given, at most `width()` at a time.

    Several may run `within` another, and then take turns at its width. A task must never wait for
    another in the same lanes, which may all be taken.
    """

    def __init__(self, width: Callable[[], int], within: "Lanes | None" = None) -> None:
        self._width, self._within = width, within
        self._reset()

    def _reset(self) -> None:
        self._busy = 0
        self._waiting: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        future = self.queue(function, *args)
        self.start()
        return future

    def queue(self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Like `submit`, but it takes no new thread until `start`."""
        future: Future[T] = Future()
        if self._pid != os.getpid():  # a forked child has none of the threads that were busy
            self._reset()
        self._waiting.append(_task(future, function, args))
        return future

    def start(self) -> None:
        with self._lock:
            more = max(min(self._width() - self._busy, len(self._waiting)), 0)
            self._busy += more
        for _ in range(more):
            (self._within.submit if self._within else _threads.start)(self._drain)

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting or self._busy > self._width():
                    self._busy -= 1
                    if not self._within:
                        _threads.mark_idle()
                    return
                task = self._waiting.popleft()
            task()
            if self._within and self._within._waiting:
                self._within.submit(self._drain)  # behind the others, so that a long read starves none
                return
