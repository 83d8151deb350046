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

from framewell.media.containers.structure import Structure
from framewell.media.ingest.programme_tables import ProgrammeTables

TAIL_BYTES = _PIPE_BYTES = 1 << 20
_GRACE_SECONDS = 1.0
"""Ctrl-C reaches the encoder too, and it then sends the frames that it still holds."""


class Pipe:
    """A file for FFmpeg. What is read before `forget` can be read again, for a longer probe.

    With `pauses`, it seems to end wherever MPEG-TS changes its tracks, until `resume`. FFmpeg would mangle
    the frames on both sides.
    """

    def __init__(self, descriptor: int, *, pauses: bool = False) -> None:
        self._descriptor = descriptor
        self._tables = ProgrammeTables() if pauses else None
        self._after_pause = b""
        self.paused = False
        self._seen: list[bytes] | None = []
        self._again: deque[bytes] = deque()
        self._deadline: float | None = None
        self._tail = bytearray()
        self.structure = Structure()
        self.size = self._read_late = self._opened_at = 0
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

    def resume(self) -> None:
        self._again.clear()
        self._seen, self._opened_at, self.paused = [], self.size, False

    def repeat_from(self, position: int) -> None:
        """Begin again at a position that FFmpeg reported."""
        # Always further on than last time, and no further back than the tail reaches.
        back = min(self.size - self._opened_at - max(position, 1), len(self._tail))
        data = bytes(self._tail[len(self._tail) - back :])
        if back < len(self._tail) or len(data) > sum(map(len, self._again)):
            self._again = deque([data] if data else [])
        self._seen, self._opened_at = [], self.size - sum(map(len, self._again))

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
        if self.paused:
            return b""
        data, self._after_pause = self._after_pause or self._arrived(size), b""
        if self._tables and (change := self._tables.change_in(data)) is not None:
            data, self._after_pause, self.paused = data[:change], data[change:], True
        self.size += len(data)
        self._tail += data
        self.structure.feed(data)
        del self._tail[:-TAIL_BYTES]
        return data

    def _arrived(self, size: int) -> bytes:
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
            self._read_late += late * len(data)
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
