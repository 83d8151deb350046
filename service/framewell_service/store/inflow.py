"""The rest of a request's body, which a thread takes from the socket itself on its way to a file.

Through the event loop, each chunk costs a copy more, and more in Python than the kernel takes to move it.
"""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

_PATIENCE_SECONDS = 0.1
"""A sender that cannot fill one buffer in this time goes back to the event loop, where waiting is free."""


class Inflow:
    def __init__(self, socket: int, size: int, on_bytes: Callable[[memoryview], object]) -> None:
        """Up to `size` bytes of a non-blocking socket. `on_bytes` sees them in order, in the thread."""
        self._socket = os.dup(socket)  # The connection may be closed meanwhile, and its number used again.
        self._on_bytes = on_bytes
        self._reading = threading.Lock()
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self.left = size
        self.taken = 0

    def fill(self, view: memoryview) -> int:
        """Returns less than fits at the end, or if the sender is slow or has gone."""
        with self._reading:
            view, filled = view[: self.left], 0
            give_up = time.monotonic() + _PATIENCE_SECONDS
            while filled < len(view):
                try:
                    count = os.readv(self._socket, [view[filled:]])
                except BlockingIOError:
                    if (wait := give_up - time.monotonic()) > 0 and self._readable.poll(wait * 1000):
                        continue
                    break
                except OSError:
                    break  # The event loop will find the connection lost.
                if not count:
                    break
                self._on_bytes(view[filled : filled + count])
                filled += count
            self.left -= filled
            self.taken += filled
            return filled

    def close(self) -> None:
        with self._reading:
            self.left = 0
            os.close(self._socket)


class InflowSource(Protocol):
    """A run of chunks, which can give its next bytes as an `Inflow` instead."""

    @property
    def has_inflow(self) -> bool:
        """Whether the next bytes are still on a plain socket."""

    def inflow(
        self, most: int, on_bytes: Callable[[memoryview], object]
    ) -> AbstractContextManager[Inflow | None]:
        """None unless it `has_inflow`. The chunks go on after what the inflow has taken."""
