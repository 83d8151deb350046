"""The least that a server in the service's place must do. It has no index, no log and no limits.

`python -m framewell_loadtest.compare.bare_server PORT STORE SIZE` serves frames of SIZE bytes. STORE is a
folder, whose files are read and checked, or rados://POOL/NAMESPACE, whose stripes are only passed on.
"""

import os
import socket
import socketserver
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from framewell.model.crc import crc32c
from framewell.model.stripes import STRIPE
from framewell_loadtest.rig import Rig, Service
from framewell_loadtest.rig.process import free_port, listens
from framewell_service.serving.listener import unpace_loopback

STRIPES_AT_ONCE = 8
"""As many as the service moves."""
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n"


class _Handler(socketserver.StreamRequestHandler):
    store: str
    size: int
    pool: Any = None
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._buffer = memoryview(bytearray(0 if self.pool else self.size))
        with ThreadPoolExecutor(STRIPES_AT_ONCE) as self._lanes:
            while line := self.rfile.readline():
                method, path, _ = line.decode().split()
                while self.rfile.readline().strip():
                    pass
                move = self._put_stripes if method == "PUT" else self._get_stripes
                (move if self.pool else self._get_file)(int(path[1:]))

    def _get_file(self, number: int) -> None:
        with open(f"{self.store}/{number}", "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slow)
            file.readinto(self._buffer)
        crc32c(self._buffer)
        self.connection.sendall(_HEAD % self.size, socket.MSG_MORE)
        self.connection.sendall(self._buffer)

    def _get_stripes(self, number: int) -> None:
        self.connection.sendall(_HEAD % self.size)
        for at in range(0, self.size, STRIPE):
            self.connection.sendall(self.pool.read(f"{number}.{at}", min(STRIPE, self.size - at)))

    def _put_stripes(self, number: int) -> None:
        writes = []
        for at in range(0, self.size, STRIPE):
            crc32c(stripe := self.rfile.read(min(STRIPE, self.size - at)))
            writes.append(self._lanes.submit(self.pool.write_full, f"{number}.{at}", stripe))
        for write in writes:
            write.result()
        self.connection.sendall(_HEAD % 0)


def start(rig: Rig, store: str, size: int) -> Service:
    port = free_port()
    command = [sys.executable, "-m", __name__, str(port), store, str(size)]
    return Service(rig, f"http://127.0.0.1:{port}", rig.program("bare", command, partial(listens, port)))


if __name__ == "__main__":
    _Handler.store, _Handler.size = sys.argv[2], int(sys.argv[3])
    if _Handler.store.startswith("rados://"):
        import rados

        pool, _, namespace = _Handler.store.removeprefix("rados://").partition("/")
        cluster = rados.Rados(conffile=os.environ.get("CEPH_CONF", ""))
        cluster.connect()
        _Handler.pool = cluster.open_ioctx(pool)
        _Handler.pool.set_namespace(namespace)
    socketserver.ThreadingTCPServer.request_queue_size = 64
    with socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), _Handler) as server:
        unpace_loopback(server.socket)
        server.serve_forever()
