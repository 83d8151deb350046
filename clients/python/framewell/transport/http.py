"""HTTP requests, one try at a time, on connections from urllib3's pools.

urllib3's `urlopen` and its response class are left out, for speed. With them, `s3-read-random` fell from
92 to 75 MB/s, by their work on each request, and `s3-read-100kb` from 1,154 to 996, since their `readinto`
copies every byte.
"""

import contextlib
import http.client
import os
import socket
import ssl
from collections.abc import Sequence
from typing import Self
from urllib.parse import urlsplit

from framewell.model.buffers import KIB, MIB, Chunk
from framewell.model.errors import Unavailable
from framewell.transport.pools import CannotConnect, Connection, Pool, Untrusted, open_pool
from framewell.transport.tracing import span

__all__ = ["CannotConnect", "Connections", "Reply", "TimedOut", "Untrusted"]

_NETWORK_ERRORS = (OSError, http.client.HTTPException)
_IDLE_STREAMS = 16


class TimedOut(Unavailable):
    pass


def _is_slow(error: BaseException | str) -> bool:
    """Our own time-out. With an errno it is the system's, and means that the connection is dead."""
    return isinstance(error, TimeoutError) and error.errno is None


def _lost(host: str, error: BaseException | str) -> Unavailable:
    if _is_slow(error):
        return TimedOut(f"{host} did not answer in time. Check that it is healthy, or raise the timeout.")
    return Unavailable(f"The connection to {host} was lost ({error}). Check that it is still running.")


class Reply:
    """A response whose body is still to be read. Closing it returns its connection to the pool."""

    def __init__(self, host: str, pool: Pool, connection: Connection, sent_all: bool) -> None:
        self._socket: socket.socket | None = None
        self._host, self._pool, self._connection = host, pool, connection
        peer = connection.sock
        self._response = http.client.HTTPConnection.getresponse(connection)
        self._reusable = sent_all and not self._response.will_close
        self.status = self._response.status
        self.header = self._response.getheader
        self._socket = peer  # last: until now, it is the caller who returns the connection

    @property
    def unread(self) -> int:
        """How many bytes of its Content-Length have not been read."""
        return self._response.length or 0

    def read(self) -> bytes:
        try:
            return self._response.read()
        except _NETWORK_ERRORS as error:
            self._reusable = False
            raise _lost(self._host, error) from None

    def read_into(self, view: memoryview) -> int:
        """Fill `view`, unless the body ends first."""
        try:
            count = self._response.readinto(view)
        except _NETWORK_ERRORS as error:
            self._reusable = False
            raise _lost(self._host, error) from None
        if count < len(view) and self._response.length:
            self._reusable = False
            raise _lost(self._host, "the reply was cut short")
        return count

    def interrupt(self) -> None:
        """Wake a thread that is blocked in a read."""
        self._reusable = False
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._socket is None:
            return
        self._socket = None
        if self._response.length == 0:
            self._response.close()
        if not (self._reusable and self._response.isclosed()):
            self._response.close()
            self._connection.close()
        self._pool.give_back(self._connection)

    def __del__(self) -> None:
        self.close()  # or the pool would be one connection short for ever

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Connections:
    """At most `limit` to each server, besides streams. Threads may share it; a forked child makes its own."""

    def __init__(self, timeout: float, limit: int) -> None:
        self._timeout, self._limit = timeout, limit
        self._pools: dict[tuple[int, str, str, bool], Pool] = {}

    def send(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: Sequence[Chunk] | None = None,
        timeout: float | None = None,
        *,
        stream: bool = False,
    ) -> Reply:
        """A `stream` stays open as long as the user likes, so it is outside the limit: none waits for it."""
        scheme, host, path, query, _ = urlsplit(url)
        key = os.getpid(), scheme, host, stream
        pool = self._pools.get(key) or self._pools.setdefault(
            key, open_pool(scheme, host, _IDLE_STREAMS if stream else self._limit, wait=not stream)
        )
        headers = dict(headers)
        if body is not None:
            headers["Content-Length"] = str(sum(map(len, body)))
        target = f"{path}?{query}" if query else path
        if pool.proxy and scheme == "http":
            target = f"http://{host}{target}"
            headers |= pool.proxy_headers
        with span(method, headers, **{"http.request.method": method, "server.address": host}):
            connection = pool.take()
            try:
                while True:
                    reused = connection.sock is not None
                    if not reused:
                        pool.connect(connection, self._timeout)
                    try:
                        sent_all = _request(
                            connection, method, target, headers, body or (), timeout or self._timeout
                        )
                        return Reply(host, pool, connection, sent_all)
                    except _NETWORK_ERRORS as error:
                        connection.close()
                        # A server may close an idle connection at any moment: that is no failure.
                        if not reused or _is_slow(error):
                            raise _lost(host, error) from None
            except BaseException:
                connection.close()
                pool.give_back(connection)
                raise

    def close(self) -> None:
        for pool in self._pools.copy().values():
            pool.close_idle()


def _request(
    connection: Connection,
    method: str,
    target: str,
    headers: dict[str, str],
    body: Sequence[Chunk],
    timeout: float,
) -> bool:
    """False if the server hung up during the body. It may have said why first, so its reply is still read."""
    assert connection.sock
    connection.sock.settimeout(timeout)
    connection.putrequest(method, target, skip_accept_encoding=True)
    for name, value in headers.items():
        connection.putheader(name, value)
    connection.endheaders()
    try:
        _send_body(connection.sock, body)
    except (ConnectionError, ssl.SSLEOFError):
        return False
    return True


def _send_body(peer: socket.socket, body: Sequence[Chunk]) -> None:
    """Small chunks share a system call. Large ones go in slices, since the time-out is for a whole call."""
    small: list[Chunk] = []
    gathered = 0
    for chunk in body:
        large = len(chunk) >= 256 * KIB
        if not large:
            small.append(chunk)
            gathered += len(chunk)
        if gathered >= 512 * KIB or (large and gathered):
            peer.sendall(b"".join(small))
            small, gathered = [], 0
        if large:
            view = memoryview(chunk)
            for start in range(0, len(view), MIB):
                peer.sendall(view[start : start + MIB])
    if gathered:
        peer.sendall(b"".join(small))
