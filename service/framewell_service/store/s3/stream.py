"""One ranged GET over plain HTTP, read straight from a socket of its own.

Through aiohttp, which copies each byte twice more, the benchmark row `s3-read-proxied` is 19% slower, and
the service spends 61% more processor time. Only the expected reply is accepted here: on any other, `relay`
reads the range through aiohttp instead, which handles retries and S3's errors.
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

_RECEIVE_BYTES = 512 << 10
_MAX_HEAD_BYTES = 16 << 10


def _failed(cause: str) -> Unavailable:
    return Unavailable(f"A stream from S3 failed ({cause}). Retry later.")


class SocketStream:
    def __init__(self, connection: socket.socket, length: int) -> None:
        self._socket = connection
        self._remaining = length
        self._body_start = b""
        """The bytes of the body that arrived together with the headers."""

    @classmethod
    async def open(cls, account: Account, key: str, offset: int, length: int, etag: str) -> "SocketStream":
        byte_range = f"{offset}-{offset + length - 1}"
        ranged = {"range": f"bytes={byte_range}"}
        url, signed = sign(await account.keys(), account.endpoint, "GET", checked(key), {}, ranged)
        where = urlsplit(url)
        lines = [f"GET {where.path} HTTP/1.1", *map(": ".join, signed.items()), "connection: close", "", ""]
        stream = cls(
            await _send_request(where.hostname, where.port or 80, "\r\n".join(lines).encode()), length
        )
        try:
            status, headers = await stream._read_head()
            if not (
                status == [b"206"]
                and headers.get("Content-Range", "").startswith(f"bytes {byte_range}/")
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
        while b"\r\n\r\n" not in data and len(data) < _MAX_HEAD_BYTES:
            data += await self._receive()
        head, found, self._body_start = data.partition(b"\r\n\r\n")
        status, _, headers = head.partition(b"\r\n")
        try:
            return status.split()[1:2] if found else [], http.client.parse_headers(io.BytesIO(headers))
        except http.client.HTTPException:
            raise _failed("a malformed reply") from None

    async def read(self) -> bytes:
        chunk, self._body_start = self._body_start or await self._receive(), b""
        self._remaining -= len(chunk)
        if self._remaining < 0:
            raise _failed("longer than it said")
        return chunk

    async def _receive(self) -> bytes:
        try:
            # Bytes are usually waiting, and taking them at once saves a turn of the event loop.
            try:
                chunk = self._socket.recv(_RECEIVE_BYTES)
            except BlockingIOError:
                chunk = await asyncio.get_running_loop().sock_recv(self._socket, _RECEIVE_BYTES)
        except OSError as error:
            raise _failed(type(error).__name__) from None
        if not chunk:
            raise _failed("cut short")
        return chunk

    def close(self) -> None:
        self._socket.close()


async def _send_request(host: str | None, port: int, request: bytes) -> socket.socket:
    """Tries each of the host's addresses, and returns the socket on which the reply will come."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        for family, kind, _, _, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as connection:
                connection.setblocking(False)
                await loop.sock_connect(connection, address)
                await loop.sock_sendall(connection, request)
                return connection.dup()  # The `with` closes the original.
    raise _failed("no connection")
