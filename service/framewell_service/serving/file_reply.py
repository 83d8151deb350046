"""ASGI's zero-copy send, which uvicorn lacks: a reply's bytes go from a file to the socket in the kernel."""

import errno
import os
import sys
from collections.abc import Awaitable
from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from framewell_service.api.exchange import ZERO_COPY

# Above the transport's high-water mark, so that one piece makes the next send wait.
_PIECE = 96 << 10


class FileReply(RequestResponseCycle):
    """Only for a reply with a Content-Length, and a message with more to follow."""

    @classmethod
    def offer(cls, cycle: RequestResponseCycle) -> None:
        """Call before the application has begun. Over TLS the bytes can go only through the transport."""
        if sys.platform == "linux" and cycle.transport.get_extra_info("sslcontext") is None:
            cycle.__class__ = cls
            cycle.scope.setdefault("extensions", {})[ZERO_COPY] = {}

    def send(self, message: Any) -> Awaitable[None]:  # type: ignore[override]
        if message["type"] == ZERO_COPY:
            return self._send_file(message["file"].fileno(), message["offset"], message["count"])
        return super().send(message)

    async def _send_file(self, fd: int, offset: int, count: int) -> None:
        end = offset + count
        while offset < end and not self.disconnected:
            if sent := self._send_now(fd, offset, end - offset):
                self.expected_content_length -= sent
                offset += sent
                continue
            # The transport knows how to wait for room, and what to make of a failed connection.
            piece = os.pread(fd, min(_PIECE, end - offset), offset)
            if not piece:
                raise OSError(errno.EIO, "The file was cut short while it was being sent")
            await super().send({"type": "http.response.body", "body": piece, "more_body": True})
            offset += len(piece)

    def _send_now(self, fd: int, offset: int, count: int) -> int:
        # Once the transport is closing, the descriptor's number may be another connection's.
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            return 0
        try:
            return os.sendfile(self.transport.get_extra_info("socket").fileno(), fd, offset, count)
        except OSError:
            return 0
