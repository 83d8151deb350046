"""Bytes to be written: never joined, and readable again for a retry."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from typing import IO

from framewell.model.crc import crc32c
from framewell_service.store.inflow import Inflow

Bytes = bytes | bytearray | memoryview

_TINY = 4096
_SPOOL_READ = 128 << 10
_SLICE = 1 << 20
_IOV_MAX = 1024


def write_at(fd: int, chunks: Sequence[Bytes], offset: int) -> None:
    """Write every byte, however few the kernel takes in one call."""
    rest = [chunk for chunk in chunks if len(chunk)]
    while rest:
        written = os.pwritev(fd, rest[:_IOV_MAX], offset)
        offset += written
        done = 0
        while done < len(rest) and written >= len(rest[done]):
            written -= len(rest[done])
            done += 1
        del rest[:done]
        if written:
            rest[0] = memoryview(rest[0])[written:]


class Body:
    """A start that may lie in a temporary file, then `chunks` in memory.

    Only a store with no `Traits.stripe` is ever handed a body that was spooled.
    """

    def __init__(self, data: Bytes = b"", crc: int | None = None) -> None:
        self.crc32c = crc32c(data) if crc is None else crc
        """The store refuses bytes that do not match it. Whoever calls `append` sets it afterwards."""
        self.chunks: list[Bytes] = [data] if len(data) else []
        self.size = len(data)
        self.inflow: Inflow | None = None
        """More bytes, after `chunks` and beyond `size`. Only for a part, under `Traits.takes_inflows`."""
        self._tail: bytearray | None = None
        self._spool: IO[bytes] | None = None
        self._spooled = 0

    @property
    def resident(self) -> int:
        return self.size - self._spooled

    def append(self, chunk: Bytes) -> None:
        self.size += len(chunk)
        if len(chunk) >= _TINY:
            self._tail = None
            self.chunks.append(chunk)
        elif self._tail is None:
            # A sender that drips bytes would otherwise cost far more memory than it sends.
            self._tail = bytearray(chunk)
            self.chunks.append(self._tail)
        else:
            self._tail += chunk

    def spool(self) -> "asyncio.Future[None]":
        """Start moving what is in memory to the file. Await the result before reading or closing."""
        if self._spool is None:
            self._spool = tempfile.TemporaryFile(prefix="framewell-part-", buffering=0)  # noqa: SIM115
        chunks, offset = self.chunks, self._spooled
        self.chunks, self._tail, self._spooled = [], None, self.size
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(None, write_at, self._spool.fileno(), chunks, offset)

    async def slices(self) -> AsyncIterator[Bytes]:
        if self._spool is not None:
            for offset in range(0, self._spooled, _SPOOL_READ):
                yield await asyncio.to_thread(os.pread, self._spool.fileno(), _SPOOL_READ, offset)
        for chunk in self.chunks:
            view = memoryview(chunk)
            for offset in range(0, len(view), _SLICE):
                yield view[offset : offset + _SLICE]

    def close(self) -> None:
        self.chunks = []
        if self._spool is not None:
            self._spool.close()
