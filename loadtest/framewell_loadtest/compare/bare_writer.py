"""The least that a server must do to acknowledge a frame as we do: store an object, and then a log entry.

`python -m framewell_loadtest.compare.bare_writer PORT STORE PROCESSES` takes `PUT /flows/ID/…`. It has the
service's event loop, HTTP parser and store, but no index, no Redis, no guard and no limits. Each process
keeps logs of its own, so more than one will do only where no two connections share a flow.
"""

import asyncio
import itertools
import os
import secrets
import socket
import sys
from functools import partial
from pathlib import Path
from typing import cast

import httptools
import uvloop

from framewell.model.crc import crc32c
from framewell_loadtest.rig import Bucket, Rig, Service
from framewell_loadtest.rig.process import free_port, listens
from framewell_service.allocator import keep_freed_memory
from framewell_service.keys import new_object_name, object_key, spread
from framewell_service.serving.listener import unpace_loopback
from framewell_service.settings import Settings
from framewell_service.store import Store
from framewell_service.store.opening import open_store

_CREATED = b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n"
_ENTRY = bytes(400)
_Frame = tuple[list[bytes], asyncio.Transport]
"""Its body, and its sender."""


class _Log:
    """Frames that come while an object is being written share the next, which goes beside the last entry."""

    def __init__(self, store: Store) -> None:
        self._store, self._name, self._positions = store, secrets.token_hex(8), itertools.count(1)
        self._waiting: list[_Frame] = []
        self._writing: asyncio.Task[None] | None = None
        self._committing: asyncio.Task[None] | None = None

    def add(self, chunks: list[bytes], sender: asyncio.Transport) -> None:
        self._waiting.append((chunks, sender))
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._waiting:
            frames, self._waiting = self._waiting, []
            data = b"".join(chunk for chunks, _ in frames for chunk in chunks)
            await self._store.put(object_key(new_object_name(self._name, 0)), data, crc=crc32c(data))
            self._committing = asyncio.create_task(self._commit(frames, self._committing))

    async def _commit(self, frames: list[_Frame], before: asyncio.Task[None] | None) -> None:
        if before:
            await before
        await self._store.create(spread(f"log.{self._name}.{next(self._positions)}"), _ENTRY)
        for _, sender in frames:
            if not sender.is_closing():
                sender.write(_CREATED)


class _Connection(asyncio.Protocol):
    def __init__(self, store: Store, logs: dict[bytes, _Log]) -> None:
        self._store, self._logs = store, logs

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._parser = cast(asyncio.Transport, transport), httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._flow, self._chunks = url.split(b"/")[2], list[bytes]()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        log = self._logs.get(self._flow) or self._logs.setdefault(self._flow, _Log(self._store))
        log.add(self._chunks, self._transport)


async def _serve(port: int, where: str) -> None:
    store = await open_store(Settings(store=where))
    listener = socket.create_server(("127.0.0.1", port), backlog=1024, reuse_port=True)
    unpace_loopback(listener)
    server = await asyncio.get_running_loop().create_server(partial(_Connection, store, {}), sock=listener)
    await server.serve_forever()


def start(rig: Rig, store: Bucket | Path, processes: int = os.cpu_count() or 1) -> Service:
    where, env = (store.url, store.env) if isinstance(store, Bucket) else (str(store), {})
    command = [sys.executable, "-m", __name__, str(port := free_port()), where, str(processes)]
    return Service(rig, f"http://127.0.0.1:{port}", rig.program("bare", command, partial(listens, port), env))


if __name__ == "__main__":
    keep_freed_memory()
    for _ in range(int(sys.argv[3]) - 1):
        if not os.fork():
            break
    uvloop.run(_serve(int(sys.argv[1]), sys.argv[2]))
