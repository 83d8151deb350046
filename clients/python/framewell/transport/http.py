"""HTTP/1.1 with kept-alive connections, one try at a time. Bodies move without being copied."""

from __future__ import annotations

import contextlib
import functools
import http.client
import io
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import urlsplit

from framewell.model.buffers import KIB, MIB, Chunk
from framewell.model.errors import FramewellError, Unavailable
from framewell.transport.tracing import span

_NETWORK_ERRORS = (OSError, http.client.HTTPException)
_MAX_IDLE = 64
_MAX_UNSENT = 512 * KIB
_MAX_IDLE_SECONDS = 20
_CONNECT_SECONDS = 3.5  # long enough for two lost SYNs


class CannotConnect(Unavailable):
    pass


class TimedOut(Unavailable):
    pass


class Untrusted(FramewellError):
    """The server's certificate is refused, which no retry will change."""


def _lost(host: str, error: BaseException | str) -> Unavailable:
    if isinstance(error, TimeoutError):
        return TimedOut(f"{host} did not answer in time. Check that it is healthy, or raise the timeout.")
    return Unavailable(f"The connection to {host} was lost ({error}). Check that it is still running.")


def _limit_unsent(peer: socket.socket) -> None:
    """Megabytes queued in the kernel go cold before they leave. This does not limit what is in flight."""
    with contextlib.suppress(AttributeError, OSError):  # Not every system has the option.
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT)


@functools.cache
def _tls(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class _Response(http.client.HTTPResponse):
    """With a buffer that takes a small frame in one system call: threads contend after each."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp = io.BufferedReader(self.fp.detach(), 64 * KIB)


class Reply:
    """A response whose body is still to be read. Closing it frees or drops the connection."""

    def __init__(self, connection: http.client.HTTPConnection, idle: deque[_Idle]) -> None:
        self._connection, self._idle = connection, idle
        self._socket: socket.socket | None = connection.sock
        self._host = f"{connection.host}:{connection.port}"
        self._response = connection.getresponse()
        self._reusable = not self._response.will_close
        self.status = self._response.status
        self.header = self._response.getheader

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
        if self._reusable and self._response.isclosed() and len(self._idle) < _MAX_IDLE:
            self._idle.append((self._connection, time.monotonic()))
        else:
            self._response.close()
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_Idle = tuple[http.client.HTTPConnection, float]


class Connections:
    """Safe to share between threads. A forked child starts with no connections."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._idle: dict[tuple[str, str], deque[_Idle]] = {}
        self._pid = os.getpid()

    def send(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: Sequence[Chunk] | None = None,
        timeout: float | None = None,
    ) -> Reply:
        if self._pid != os.getpid():
            self._idle, self._pid = {}, os.getpid()
        scheme, host, path, query, _ = urlsplit(url)
        idle = self._idle.setdefault((scheme, host), deque())
        headers = dict(headers)
        if body is not None:
            headers["Content-Length"] = str(sum(map(len, body)))
        with span(method, headers, **{"http.request.method": method, "server.address": host}):
            connection = self._reuse(idle)
            while True:
                reused = connection is not None
                connection = connection or self._connect(scheme, host)
                try:
                    connection.sock.settimeout(timeout or self._timeout)
                    connection.putrequest(method, f"{path}?{query}" if query else path, False, True)
                    return self._exchange(connection, idle, headers, body or ())
                except _NETWORK_ERRORS as error:
                    connection.close()
                    # A server may close an idle connection at any moment: that is no failure.
                    if not reused or isinstance(error, TimeoutError):
                        raise _lost(host, error) from None
                    connection = None

    def close(self) -> None:
        pools, self._idle = self._idle, {}
        for idle in list(pools.values()):
            while connection := self._reuse(idle):
                connection.close()

    @staticmethod
    def _reuse(idle: deque[_Idle]) -> http.client.HTTPConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = idle.pop()
                if time.monotonic() - since < _MAX_IDLE_SECONDS:
                    return connection
                connection.close()
        return None

    def _connect(self, scheme: str, host: str) -> http.client.HTTPConnection:
        timeout = min(self._timeout, _CONNECT_SECONDS)
        connection = (
            http.client.HTTPSConnection(host, timeout=timeout, context=_tls(os.environ.get("SSL_CERT_FILE")))
            if scheme == "https"
            else http.client.HTTPConnection(host, timeout=timeout)
        )
        connection.response_class = _Response
        try:
            connection.connect()
        except ssl.SSLCertVerificationError as error:
            raise Untrusted(
                f"The certificate of {host} is refused ({error.verify_message}). "
                "If a private authority issued it, set SSL_CERT_FILE."
            ) from None
        except OSError as error:
            raise CannotConnect(
                f"Cannot connect to {scheme}://{host} ({error.strerror or error}). "
                "Check the address, and that the server is running."
            ) from None
        _limit_unsent(connection.sock)
        return connection

    @staticmethod
    def _exchange(
        connection: http.client.HTTPConnection,
        idle: deque[_Idle],
        headers: dict[str, str],
        body: Sequence[Chunk],
    ) -> Reply:
        for name, value in headers.items():
            connection.putheader(name, value)
        connection.endheaders()
        try:
            _send_body(connection.sock, body)
        except (ConnectionError, ssl.SSLEOFError):
            # The server may have refused the request, and said why, before it hung up.
            reply = Reply(connection, idle)
            reply._reusable = False
            return reply
        return Reply(connection, idle)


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
