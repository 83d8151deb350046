"""A pipe, read as its bytes arrive."""

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator

TAIL_BYTES = _PIPE_BYTES = 1 << 20
_GRACE_SECONDS = 1.0
"""Ctrl-C reaches the encoder too, and it then sends the frames that it still holds."""


class Pipe:
    """A file for FFmpeg. What is read before `forget` can be read again, for a longer probe."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._seen: list[bytes] | None = []
        self._again: deque[bytes] = deque()
        self._deadline: float | None = None
        self._tail = bytearray()
        self.size = self._read_late = 0
        self.ended = False

    @property
    def stopped(self) -> bool:
        return self._deadline is not None

    @property
    def tail(self) -> bytes:
        return bytes(self._tail)

    def stop(self) -> None:
        self._deadline = self._deadline or time.monotonic() + _GRACE_SECONDS

    def rewind(self) -> None:
        self._again.extendleft(reversed(self._seen or ()))
        self._seen = []

    def forget(self) -> None:
        self._seen = None

    def read(self, size: int) -> bytes:
        data = self._again.popleft() if self._again else self._receive(size)
        if len(data) > size:
            self._again.appendleft(data[size:])
            data = data[:size]
        if self._seen is not None and data:
            self._seen.append(data)
        return data

    def _receive(self, size: int) -> bytes:
        while not self.ended and self._read_late <= _PIPE_BYTES:
            # Past the deadline, what is already in the pipe has still arrived.
            late = self._deadline is not None and time.monotonic() >= self._deadline
            if (
                sys.platform != "win32"
                and not select.select([self._descriptor], [], [], 0 if late else 0.1)[0]
            ):
                if late:
                    break
                continue
            if not (data := os.read(self._descriptor, size)):
                break
            self.size += len(data)
            self._read_late += late * len(data)
            self._tail += data
            del self._tail[:-TAIL_BYTES]
            return data
        self.ended = True
        return b""

    @contextlib.contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM ends the input. A second one interrupts."""

        def handle(*_: object) -> None:
            if self.stopped:
                raise KeyboardInterrupt
            self.stop()

        in_main = threading.current_thread() is threading.main_thread()
        before = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
