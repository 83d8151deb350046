"""A service process: uvicorn, fed with connections that the supervisor accepted.

The two share a socket pair, the channel. The supervisor sends CONNECTION, with a descriptor, and DRAIN. The
worker sends READY or the reason why it cannot start, and then TAKEN for each connection. When either
dies, the other sees the channel close.
"""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import shutil
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
import uvloop

from framewell_service.allocator import keep_freed_memory
from framewell_service.app import create_app, preflight
from framewell_service.beat import next_beat
from framewell_service.errors import CannotStart
from framewell_service.serving.configuration import Tls
from framewell_service.serving.private_redis import shut_down_orphan
from framewell_service.serving.protocol import Connection
from framewell_service.serving.request_queue import with_connection
from framewell_service.serving.shortcut import Shortcut
from framewell_service.settings import Settings
from framewell_service.telemetry import configure_logging

CONNECTION, DRAIN, READY, TAKEN = b"c", b"d", b"\0", b"\1"

_CONNECTIONS_BESIDE_STREAMS = 4096
_CLEAN_UP_SECONDS = 2
"""How long a request whose connection was cut has to abort its upload."""


@dataclass(frozen=True)
class Job:
    settings: Settings
    tls: Tls | None
    runtime_dir: Path


def work(job: Job, channel: socket.socket, check_first: bool, inherited: Sequence[socket.socket]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Ctrl-C and systemd signal every process at once, but the order of a shutdown is the supervisor's.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    for unused in inherited:
        unused.close()
    channel.setblocking(False)
    keep_freed_memory()
    configure_logging(job.settings)
    # The service cuts a reply short on purpose, and logs the reason itself where the fault is its own.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing" not in str(record.msg))
    try:
        uvloop.run(_serve(job, channel, check_first))
    except CannotStart as error:
        channel.sendall(str(error).encode(errors="replace")[:4000])


async def _serve(job: Job, channel: socket.socket, check_first: bool) -> None:
    server = _Server(job, channel)
    asyncio.get_running_loop().add_reader(channel, server.read_channel)
    if check_first:
        await preflight(job.settings)
    await server.serve(sockets=[])


class _Server(uvicorn.Server):
    _shortcut: Shortcut

    def __init__(self, job: Job, channel: socket.socket) -> None:
        self._job = job
        self._channel = channel
        self._app = create_app(job.settings)
        self._tls = job.tls.context() if job.tls else None
        self._connections: set[Connection] = set()
        self._arriving: set[asyncio.Task[None]] = set()
        self._draining = asyncio.Event()
        # The other half of the descriptors is for the store.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_connections = min(job.settings.max_streams + _CONNECTIONS_BESIDE_STREAMS, files // 2)
        config = uvicorn.Config(
            with_connection(self._app),
            http="httptools",
            ws="none",
            interface="asgi3",
            lifespan="on",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=job.settings.idle_timeout,  # type: ignore[arg-type]
            timeout_graceful_shutdown=job.settings.drain_timeout + _CLEAN_UP_SECONDS,  # type: ignore[arg-type]
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # What exists by now lives for ever, and the collector need not walk it again and again.
        gc.freeze()
        # At the default of 700, the objects of a few requests in flight would start a collection.
        gc.set_threshold(5000, 4, 4)
        if self.started:
            context = self.lifespan.state["context"]
            self._shortcut = Shortcut(context, self._app.guard, self._app.observed)
            self._channel.sendall(READY)

    async def main_loop(self) -> None:
        """uvicorn's wakes ten times a second, to see if it should exit. Tick 0 renews the Date header."""
        idle_timeout = self._job.settings.idle_timeout
        while not await self.on_tick(0):
            now = time.monotonic()
            for connection in list(self._connections):
                connection.close_if_stalled(now, idle_timeout)
            await next_beat(min(1, idle_timeout / 4), or_when=self._draining)

    def read_channel(self) -> None:
        try:
            order, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        except BlockingIOError:
            return
        except ConnectionError:
            order, descriptors = b"", []
        if not order:
            shut_down_orphan(self._job.runtime_dir)
            shutil.rmtree(self._job.runtime_dir, ignore_errors=True)
            os._exit(1)
        if order == DRAIN:
            self._app.begin_drain()
            self.should_exit = True
            self._draining.set()
            asyncio.get_running_loop().call_later(self._job.settings.drain_timeout, self._cut_connections)
        if order == CONNECTION:
            with contextlib.suppress(ConnectionError):
                self._channel.send(TAKEN)
        for descriptor in descriptors:
            self._admit(socket.socket(fileno=descriptor))

    def _cut_connections(self) -> None:
        """uvicorn would end unfinished requests with 500. Clients retry a lost connection, but not that."""
        for connection in list(self._connections):
            connection.cut()

    def _admit(self, client: socket.socket) -> None:
        count = len(self._connections) + len(self._arriving)
        # Past the limit a connection is kept only to be told 503. Far past it, not even for that.
        if count >= self._most_connections * 1.25:
            client.close()
            return
        task = asyncio.create_task(self._attach(client, admitted=count < self._most_connections))
        self._arriving.add(task)
        task.add_done_callback(self._arriving.discard)

    def _make_http(self, state: dict[str, Any]) -> asyncio.Protocol:
        return self.config.http_protocol_class(  # type: ignore[call-arg]
            config=self.config, server_state=self.server_state, app_state=self.lifespan.state | state
        )

    async def _attach(self, client: socket.socket, admitted: bool) -> None:
        try:
            client.set_inheritable(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Connection(
                    self._make_http, self._shortcut, self.server_state, self._connections, admitted
                ),
                client,
                ssl=self._tls,
                ssl_handshake_timeout=self._job.settings.idle_timeout if self._tls else None,
            )
        except OSError:
            client.close()
