"""Large writes that go straight to the disk.

They must be there before the reply anyway. On the way through the page cache they would cost several times
the processor time, and push out what others are reading.
"""

import contextlib
import errno
import fcntl
import mmap
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence

from framewell_service.store.body import Bytes, write_at
from framewell_service.store.inflow import Inflow

BUFFER = 2 << 20
_BLOCK = max(4096, mmap.PAGESIZE)
_SMALLEST = 256 << 10

# The last one used is still in the processor's cache. There is at most one for each writing thread.
_spare: deque[mmap.mmap] = deque()


@contextlib.contextmanager
def _aligned_buffer() -> Iterator[memoryview]:
    try:
        buffer = _spare.pop()
    except IndexError:
        buffer = mmap.mmap(-1, BUFFER, mmap.MAP_PRIVATE)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # A kernel with no huge pages.
                buffer.madvise(mmap.MADV_HUGEPAGE)
    try:
        yield memoryview(buffer)
    finally:
        _spare.append(buffer)


def _gather(chunks: Sequence[Bytes], buffer: memoryview) -> int:
    size = 0
    for chunk in chunks:
        buffer[size : size + len(chunk)] = chunk
        size += len(chunk)
    return size


def _suits(size: int, offset: int) -> bool:
    return _SMALLEST <= size <= BUFFER and not offset % _BLOCK


def write_directly(fd: int, chunks: Sequence[Bytes], offset: int) -> None:
    """`write_at` for up to `BUFFER` bytes, on Linux. The file still needs its fsync."""
    if not _suits(sum(map(len, chunks)), offset):
        return write_at(fd, chunks, offset)
    with _aligned_buffer() as buffer:
        _write_aligned(fd, buffer[: _gather(chunks, buffer)], offset)


def write_inflow(fd: int, chunks: Sequence[Bytes], inflow: Inflow, offset: int, is_direct: bool) -> None:
    """`chunks`, which cross no multiple of `BUFFER` in the file, and then the inflow while it keeps up."""
    with _aligned_buffer() as buffer:
        size, is_full = _gather(chunks, buffer), True
        while is_full:
            room = BUFFER - offset % BUFFER
            size += inflow.fill(buffer[size:room])
            if is_direct and _suits(size, offset):
                _write_aligned(fd, buffer[:size], offset)
            else:
                write_at(fd, [buffer[:size]], offset)
            offset, is_full, size = offset + size, size == room, 0


def _write_aligned(fd: int, data: memoryview, offset: int) -> None:
    flags, whole = fcntl.fcntl(fd, fcntl.F_GETFL), len(data) - len(data) % _BLOCK
    try:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT)
        write_at(fd, [data[:whole]], offset)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        whole = 0  # This file or this disk takes no such write.
    finally:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)
    write_at(fd, [data[whole:]], offset + whole)
