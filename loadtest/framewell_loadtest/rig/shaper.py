"""A proxy that gives HTTP/1.1 connections the latency and bandwidth of a distant store.

It changes no byte, so signed URLs stay valid, and it moves them with `splice`, so they never enter Python.
It runs as a process of its own, which takes a shape on each line of input and answers with its counts.
"""

import fcntl
import os
import random
import select
import socket
import sys
import threading
import time
from contextlib import suppress

import msgspec

_CHUNK = 1 << 18
_CONTINUE = b"HTTP/1.1 100"
# A connection may catch up on this much late wake-up, or a busy machine would lower its bandwidth.
_CATCH_UP_SECONDS = 0.02


class Shape(msgspec.Struct, frozen=True):
    latency: float = 0
    """Seconds added to each request."""
    bandwidth: float | None = None
    """Bytes a second, for each connection."""
    stalled: float = 0
    """The share of requests whose reply is held for `stall` seconds."""
    stall: float = 2
    seed: int = 0

    def __str__(self) -> str:
        speed = f" and {self.bandwidth / 2**20:.3g} MiB/s per connection" if self.bandwidth else ""
        return f"{self.latency * 1e3:g} ms{speed}"


class Traffic(msgspec.Struct):
    requests: int = 0
    sent: int = 0
    received: int = 0
    """Bytes from the server."""
    stalled: int = 0
    writes: int = 0
    """The requests that S3 bills at its higher price: PUT, POST and listings."""
    deletes: int = 0
    """Those are free."""


class _Shaper:
    def __init__(self, upstream: tuple[str, int]) -> None:
        self._upstream = upstream
        self._lock = threading.Lock()
        self.traffic = Traffic()
        self.reshape(Shape())

    def reshape(self, shape: Shape) -> None:
        self._shape = shape
        self._chance = random.Random(shape.seed)

    def accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        pipe = os.pipe()
        with suppress(PermissionError):
            fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, _CHUNK)
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(client, server, pipe)
        os.close(pipe[0])
        os.close(pipe[1])

    def _relay(self, client: socket.socket, server: socket.socket, pipe: tuple[int, int]) -> None:
        """HTTP/1.1 takes turns, so a change of direction is the start of a request or of a reply."""
        poll = select.poll()
        poll.register(client, select.POLLIN)
        poll.register(server, select.POLLIN)
        asking = False
        free_at = 0.0
        while True:
            replying = any(ready == server.fileno() for ready, _ in poll.poll())
            source, sink = (server, client) if replying else (client, server)
            if asking == replying:
                head = source.recv(len(_CONTINUE) if replying else 1024, socket.MSG_PEEK)
                if not head:
                    return
                # `100 Continue` is not delayed: S3's latency is mostly processing time, not round trips.
                if not (replying and head == _CONTINUE):
                    asking = not asking
                    if asking:
                        self._count(head.partition(b"\r\n")[0])
                    time.sleep(self._delay(replying))
                    free_at = time.monotonic()
            size = os.splice(source.fileno(), pipe[1], _CHUNK)
            if not size:
                return
            if bandwidth := self._shape.bandwidth:
                now = time.monotonic()
                free_at = max(free_at, now - _CATCH_UP_SECONDS) + size / bandwidth
                if free_at - now > 0.0005:
                    time.sleep(free_at - now)
            with self._lock:
                self.traffic.received += size * replying
                self.traffic.sent += size * (not replying)
            while size:
                size -= os.splice(pipe[0], sink.fileno(), size)

    def _count(self, request_line: bytes) -> None:
        with self._lock:
            if request_line.startswith(b"DELETE ") or b"?delete" in request_line:
                self.traffic.deletes += 1
            elif request_line.startswith((b"PUT ", b"POST ")) or b"list-type=" in request_line:
                self.traffic.writes += 1

    def _delay(self, replying: bool) -> float:
        with self._lock:
            stalled = replying and self._chance.random() < self._shape.stalled
            self.traffic.requests += not replying
            self.traffic.stalled += stalled
        return self._shape.latency / 2 + self._shape.stall * stalled


def _main(listening: int, host: str, port: int) -> None:
    shaper = _Shaper((host, port))
    threading.Thread(target=shaper.accept, args=[socket.socket(fileno=listening)], daemon=True).start()
    for line in sys.stdin:
        if shape := msgspec.json.decode(line, type=Shape | None):
            shaper.reshape(shape)
        print(msgspec.json.encode(shaper.traffic).decode(), flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
