"""A request's body, on its way from the socket to the application.

uvicorn would copy each byte four times: `folder-put-50mb` ran at 976 MB/s through it, and 1,307 this way.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.types import Message

from framewell_service.store import Inflow

_BUFFERED = 64 << 10
_SMALLEST_UNPARSED = 256 << 10
_CHUNK = 512 << 10


class RequestBody:
    def __init__(self, transport: asyncio.Transport, length: int, on_read: Callable[[], None]) -> None:
        """`length` is 0 for a chunked body. `on_read` hears of each read made past the transport."""
        self._transport = transport
        self._on_read = on_read
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._changed = asyncio.Event()
        self._has_begun = self.has_ended = self._delivered = self._abandoned = False
        self._fd: int | None = None
        self._inflow: Inflow | None = None
        self._unreported = 0
        """What inflows have taken since the last message."""
        self.left = length
        self.bypasses_parser = False

    @property
    def is_full(self) -> bool:
        return self._buffered > _BUFFERED

    @property
    def has_inflow(self) -> bool:
        # Until the first `receive`, the client may be waiting for `100 Continue`.
        is_open = self._has_begun and not self._abandoned and not self._transport.is_closing()
        return is_open and self._fd is not None and self.left > 0 and not self._chunks

    def whole(self) -> bytes | None:
        """None until all of it has come. It can still be received afterwards."""
        if not self.has_ended or self._abandoned:
            return None
        data = b"".join(self._chunks)
        self._chunks = [data] if data else []  # Or the body would be held twice.
        return data

    def bypass_parser_if_large(self) -> None:
        """A body of known length needs no parsing, and without TLS it can be read from the socket itself."""
        if self.left >= _SMALLEST_UNPARSED and not self.bypasses_parser:
            self.bypasses_parser = True
            if self._transport.get_extra_info("sslcontext") is None:
                self._fd = self._transport.get_extra_info("socket").fileno()

    def add(self, chunk: bytes) -> None:
        self.left -= len(chunk)
        if not self._abandoned:
            self._chunks.append(chunk)
            self._buffered += len(chunk)
            self._changed.set()

    def end(self) -> None:
        self.has_ended = True
        self._changed.set()

    def abandon(self) -> None:
        """The client has left, or has had its reply. What is still to come is dropped."""
        if self._inflow and not self._transport.is_closing():
            self._transport.abort()  # A thread is reading it, so the next request's start cannot be found.
        self._abandoned = True
        self._chunks.clear()
        self._buffered = 0
        self._changed.set()

    async def receive(self) -> Message:
        """ASGI's `receive`. A message's `count` is of the bytes that inflows have taken before it."""
        self._has_begun = True
        if self.bypasses_parser:
            # A fast sender never makes us wait, and other requests need their turn.
            await asyncio.sleep(0)
        while not self._abandoned:
            chunk = self._take_buffered() or self._read()
            if chunk or (self.has_ended and not self._delivered):
                self._delivered, count, self._unreported = self.has_ended, self._unreported, 0
                return {
                    "type": "http.request",
                    "body": chunk,
                    "more_body": not self.has_ended,
                    "count": count,
                }
            self._changed.clear()
            if not self._transport.is_closing():
                self._transport.resume_reading()
            await self._changed.wait()
        return {"type": "http.disconnect"}

    @contextmanager
    def inflow(self, most: int, on_bytes: Callable[[memoryview], object]) -> Iterator[Inflow | None]:
        """As in `InflowSource`."""
        if self._fd is None or not self.has_inflow:
            yield None
            return
        try:
            inflow = self._inflow = Inflow(self._fd, min(self.left, most), on_bytes)
        except OSError:  # The process has no descriptor to spare.
            yield None
            return
        self._transport.pause_reading()
        try:
            yield inflow
        finally:
            inflow.close()
            self._inflow = None
            self.left -= inflow.taken
            self._unreported += inflow.taken
            if not self._transport.is_closing():
                self._on_read()

    def _take_buffered(self) -> bytes:
        chunk, self._buffered = b"".join(self._chunks), 0
        self._chunks.clear()
        return chunk

    def _read(self) -> bytes:
        # Once the transport is closing, the descriptor's number may be another connection's.
        if self._fd is None or not self.left or self._transport.is_closing():
            return b""
        try:
            chunk = os.read(self._fd, min(self.left, _CHUNK))
        except OSError:
            # Nothing has come yet, or the connection has failed. The transport will tell which.
            return b""
        if chunk:
            self.left -= len(chunk)
            self._on_read()
        return chunk
