"""The iterator that reads return."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Generic, Self, TypeVar

T = TypeVar("T")
Batches = Generator[list[T], None, None]


class Reader(Generic[T]):
    """An iterator that can be closed early, from any thread, and is a context manager that does so.

    Items are made in batches, so that the async face pays for a change of thread once for many.
    """

    def __init__(self, batches: Batches[T], interrupt: Callable[[], None] | None = None) -> None:
        self._batches = batches
        self._interrupt = interrupt
        self._ready: deque[T] = deque()
        self._closed = False
        self._failure: BaseException | None = None

    def _refill(self) -> bool:
        while not self._ready and not self._closed:
            if self._failure:
                # A generator that has raised looks finished, and a read must never end short in silence.
                raise self._failure
            try:
                self._ready.extend(next(self._batches))
            except StopIteration:
                return False
            except BaseException as error:
                self._failure = error
                raise
        if self._closed:
            self.close()
        return not self._closed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while True:
            try:
                return self._ready.popleft()
            except IndexError:
                pass
            if not self._refill():
                raise StopIteration

    def close(self) -> None:
        self._closed = True
        self._ready.clear()
        if self._interrupt:
            self._interrupt()
        try:
            self._batches.close()
        except ValueError:
            return  # another thread is inside it, and closes it on its way out

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
