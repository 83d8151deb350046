"""urllib3's connection pools, one for each server, set up for large bodies and for use after a fork."""

import contextlib
import http.client
import io
import queue
import socket
import ssl
import time
from collections import deque
from typing import Any, cast
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from framewell.model.buffers import KIB
from framewell.model.errors import FramewellError, Unavailable
from framewell.model.keepalive import drop_when_unheard
from framewell.transport.environment import proxy_for, tls_context

_MAX_UNSENT = 512 * KIB
_MAX_IDLE_SECONDS = 20  # a firewall may forget an idle connection without telling either end
_CONNECT_SECONDS = 3.5  # long enough for two lost SYNs
_UNHEARD_SECONDS = 10
_UNHEARD_SHARE = 0.4
"""Of the time-out. Under half, since a dead connection that leaves the pool late costs this time twice."""


class CannotConnect(Unavailable):
    pass


class Untrusted(FramewellError):
    """The server's certificate is refused, which no retry will change."""


class _Response(http.client.HTTPResponse):
    """Its buffer takes a small frame in one system call. After each, threads contend for the interpreter."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp = io.BufferedReader(self.fp.detach(), 64 * KIB)


class Connection(HTTPConnection):
    response_class = _Response

    @property
    def is_connected(self) -> bool:
        """Without urllib3's system call: a request that finds its connection closed is sent again anyway."""
        return self.sock is not None


class _TlsConnection(Connection, HTTPSConnection):
    pass


class _Idle:
    """A pool's idle connections, newest first. None stands for one that may still be made.

    urllib3's own queue has a lock, and a child that is forked while another thread holds it would hang.
    """

    def __init__(self, maxsize: int) -> None:
        self._maxsize = maxsize
        self._items: deque[tuple[HTTPConnection | None, float]] = deque()
        self._count: queue.SimpleQueue[None] = queue.SimpleQueue()

    def put(self, connection: HTTPConnection | None, block: bool = False) -> None:
        if len(self._items) >= self._maxsize:  # only a pool that does not wait makes more
            if connection:
                connection.close()
            return
        if connection and connection.sock:
            self._items.append((connection, time.monotonic()))
        else:
            self._items.appendleft((None, 0))
        self._count.put(None)

    def get(self, block: bool = True, timeout: float | None = None) -> HTTPConnection | None:
        self._count.get(block, timeout)
        connection, since = self._items.pop()
        if connection and time.monotonic() - since > _MAX_IDLE_SECONDS:
            connection.close()
        return connection


class Pool(urllib3.HTTPConnectionPool):
    ConnectionCls: Any = Connection
    QueueCls: Any = _Idle
    origin: str
    """The server's scheme and address. `host` is the proxy's, where one forwards plain HTTP."""

    def take(self) -> Connection:
        return cast(Connection, self._get_conn())

    def give_back(self, connection: Connection) -> None:
        self._put_conn(connection)

    def connect(self, connection: Connection, timeout: float) -> None:
        server = self.origin + (f" through the proxy {self.proxy.netloc}" if self.proxy else "")
        connection.timeout = min(timeout, _CONNECT_SECONDS)
        try:
            if self.proxy and self.origin.startswith("https:"):
                self._prepare_proxy(connection)
            else:
                connection.connect()
        except ssl.SSLCertVerificationError as error:
            raise Untrusted(
                f"The certificate of {server} is refused ({error.verify_message}). "
                "If a private authority issued it, set SSL_CERT_FILE or REQUESTS_CA_BUNDLE."
            ) from None
        except (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
            cause = error.__cause__ or error
            suspect = "the proxy variables" if self.proxy else "the address"
            raise CannotConnect(
                f"Cannot connect to {server} ({getattr(cause, 'strerror', None) or cause}). "
                f"Check {suspect}, and that the server is running."
            ) from None
        assert connection.sock
        drop_when_unheard(connection.sock, max(_UNHEARD_SECONDS, timeout * _UNHEARD_SHARE))
        # Megabytes queued in the kernel fall out of the processor's cache before they are sent.
        with contextlib.suppress(AttributeError, OSError):  # not every system has the option
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT)

    def close_idle(self) -> None:
        """Unlike `close`, this leaves the pool usable, so no thread waits on it for ever."""
        assert self.pool is not None
        taken = []
        with contextlib.suppress(queue.Empty):
            while True:
                taken.append(self.pool.get(block=False))
        for connection in taken:
            if connection:
                connection.close()
            self.pool.put(None)


class _TlsPool(Pool, urllib3.HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


def open_pool(scheme: str, netloc: str, size: int, *, wait: bool) -> Pool:
    """With `wait`, a request waits while `size` connections are in use. Without, it makes another."""
    server = urllib3.util.parse_url(f"{scheme}://{netloc}")
    host, port = server.host or "", server.port or (443 if scheme == "https" else 80)
    options: dict[str, Any] = {"maxsize": size, "block": wait}
    if scheme == "https":
        options["ssl_context"] = tls_context()
    if proxy := proxy_for(scheme, host.strip("[]"), port):
        try:
            login = urllib3.util.parse_url(proxy).auth
            headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
            manager: urllib3.PoolManager = urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
        except ValueError:  # its message would show the password
            raise FramewellError(
                f"{scheme.upper()}_PROXY must be like http://proxy.example.com:3128. Correct it, or unset it."
            ) from None
    else:
        manager = urllib3.PoolManager(**options)
    manager.pool_classes_by_scheme = {"http": Pool, "https": _TlsPool}
    pool = cast(Pool, manager.connection_from_host(host, port, scheme))
    pool.origin = f"{scheme}://{netloc}"
    return pool
