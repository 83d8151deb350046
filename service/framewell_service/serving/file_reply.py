"""Two ways to send that uvicorn lacks: from a file to the socket in the kernel, and a whole reply at once.

`folder-get-50mb-signed` ran at 2,391 MB/s without the first, and 4,184 with it.
"""

import asyncio
import errno
import os
import sys
from collections.abc import Iterable
from typing import Any

from starlette.types import Message, Send

# Above the transport's high-water mark, so that one piece makes the next send wait.
_PIECE = 96 << 10
_FILLER = memoryview(bytes(4 << 20))


class FileTransport:
    """The transport as uvicorn sees it.

    uvicorn counts a reply's bytes against its Content-Length. So for those that the kernel has sent from a
    file, uvicorn is given as many bytes of filler, which this drops.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._dropped: int | None = None
        self._held: list[bytes] | None = None
        self.is_borrowed = self.wants_closing = False
        """A request that uvicorn knows nothing of is under way, so its wish to close must wait."""
        self.is_closing = transport.is_closing
        # Over TLS the bytes can go only through the transport.
        self.sends_files = sys.platform == "linux" and transport.get_extra_info("sslcontext") is None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._dropped is not None:
            self._dropped += len(data)
        elif self._held is None:
            self._transport.write(data)
        else:
            self._held.append(data)

    def close(self) -> None:
        if self.is_borrowed:
            self.wants_closing = True
        else:
            self._release()
            self._transport.close()

    def hold(self) -> None:
        """Keep a reply's head for `send_body`. One system call for both also wakes the client only once."""
        self._held = []

    async def send_body(self, send: Send, message: Message) -> None:
        try:
            await send(message)
        finally:
            self._release()

    def _release(self) -> None:
        held, self._held = self._held, None
        if held and not self._transport.is_closing():
            self._transport.writelines(held)

    def writelines(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self.write(piece)

    async def send_file(self, send: Send, fd: int, offset: int, count: int) -> None:
        """Only in a reply that has a Content-Length, and more to follow."""
        end = offset + count
        # Once the transport is closing, the descriptor's number may be another connection's.
        while offset < end and not self._transport.is_closing():
            if sent := self._send_now(fd, offset, min(end - offset, len(_FILLER))):
                await self._account_for(send, sent)
                offset += sent
                continue
            # The transport knows how to wait for room, and what to make of a failed connection.
            piece = os.pread(fd, min(_PIECE, end - offset), offset)
            if not piece:
                raise OSError(errno.EIO, "The file was cut short while it was being sent")
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            offset += len(piece)

    def _send_now(self, fd: int, offset: int, count: int) -> int:
        if self._transport.get_write_buffer_size():
            return 0
        try:
            return os.sendfile(self._transport.get_extra_info("socket").fileno(), fd, offset, count)
        except OSError:
            return 0

    async def _account_for(self, send: Send, count: int) -> None:
        self._dropped = 0
        try:
            await send({"type": "http.response.body", "body": _FILLER[:count], "more_body": True})
        finally:
            dropped, self._dropped = self._dropped, None
        # A server that kept the filler to write later would put zeros in a frame.
        if dropped != count and not self._transport.is_closing():
            self._transport.abort()
            raise RuntimeError("This version of uvicorn does not write a reply's body as it is given.")
