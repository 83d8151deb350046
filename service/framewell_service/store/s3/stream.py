"""One ranged GET over plain HTTP, read straight from a socket of its own.

aiohttp copies each byte twice more, in quarter megabytes, which nearly doubles what a relay costs.
"""

import asyncio
import contextlib
import http.client
import io
import socket
from urllib.parse import urlsplit

from framewell_service.errors import Unavailable
from framewell_service.store.protocol import checked
from framewell_service.store.s3.account import Account
from framewell_service.store.s3.sigv4 import sign

_CHUNK = 512 << 10
_LONGEST_HEAD = 16 << 10


def _failed(cause: str) -> Unavailable:
    return Unavailable(f"A stream from S3 failed ({cause}). Retry later.")


class SocketStream:
    def __init__(self, peer: socket.socket, length: int) -> None:
        self._peer = peer
        self._left = length
        self._first = b""

    @classmethod
    async def open(cls, account: Account, key: str, offset: int, length: int, etag: str) -> "SocketStream":
        extent = f"{offset}-{offset + length - 1}"
        ranged = {"range": f"bytes={extent}"}
        url, signed = sign(await account.keys(), account.endpoint, "GET", checked(key), {}, ranged)
        where = urlsplit(url)
        lines = [f"GET {where.path} HTTP/1.1", *map(": ".join, signed.items()), "connection: close", "", ""]
        stream = cls(await _ask(where.hostname, where.port or 80, "\r\n".join(lines).encode()), length)
        try:
            status, headers = await stream._read_head()
            if not (
                status == [b"206"]
                and headers.get("Content-Range", "").startswith(f"bytes {extent}/")
                and headers.get("Content-Length") == str(length)
                and "Transfer-Encoding" not in headers
                and etag in ("", headers.get("ETag", "").strip('"'))
            ):
                raise _failed("not the range asked for")
        except BaseException:
            stream.close()
            raise
        return stream

    async def _read_head(self) -> tuple[list[bytes], http.client.HTTPMessage]:
        data = b""
        while b"\r\n\r\n" not in data and len(data) < _LONGEST_HEAD:
            data += await self._receive()
        head, found, self._first = data.partition(b"\r\n\r\n")
        status, _, headers = head.partition(b"\r\n")
        try:
            return status.split()[1:2] if found else [], http.client.parse_headers(io.BytesIO(headers))
        except http.client.HTTPException:
            raise _failed("a malformed reply") from None

    async def read(self) -> bytes:
        chunk, self._first = self._first or await self._receive(), b""
        self._left -= len(chunk)
        if self._left < 0:
            raise _failed("longer than it said")
        return chunk

    async def _receive(self) -> bytes:
        try:
            try:
                chunk = self._peer.recv(_CHUNK)
            except BlockingIOError:
                chunk = await asyncio.get_running_loop().sock_recv(self._peer, _CHUNK)
        except OSError as error:
            raise _failed(type(error).__name__) from None
        if not chunk:
            raise _failed("cut short")
        return chunk

    def close(self) -> None:
        self._peer.close()


async def _ask(host: str | None, port: int, request: bytes) -> socket.socket:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        for family, kind, _, _, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as peer:
                peer.setblocking(False)
                await loop.sock_connect(peer, address)
                await loop.sock_sendall(peer, request)
                return peer.dup()
    raise _failed("no connection")
