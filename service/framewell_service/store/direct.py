"""Large writes that go straight to the disk.

They must be there before the reply anyway. On the way through the page cache they would cost several times
the processor time, and push out what others are reading.
"""

import contextlib
import errno
import fcntl
import mmap
import os
from collections import deque
from collections.abc import Sequence

from framewell_service.store.body import Bytes, write_at
from framewell_service.store.stripes import pieces

BUFFER = 2 << 20
_BLOCK = max(4096, mmap.PAGESIZE)
_SMALLEST = 512 << 10

# The last one used is still in the processor's cache. There is at most one for each writing thread.
_spare: deque[mmap.mmap] = deque()


def _take_buffer() -> mmap.mmap:
    with contextlib.suppress(IndexError):
        return _spare.pop()
    buffer = mmap.mmap(-1, BUFFER, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # A kernel with no huge pages.
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def write_directly(fd: int, chunks: Sequence[Bytes], offset: int) -> None:
    """`write_at` for up to `BUFFER` bytes, on Linux. The file still needs its fsync."""
    size = sum(map(len, chunks))
    if _SMALLEST <= size <= BUFFER and not offset % _BLOCK:
        whole = size - size % _BLOCK
        blocks, tail = pieces(chunks, (whole, size - whole))
        if _write_blocks(fd, blocks, offset):
            chunks, offset = tail, offset + whole
    write_at(fd, chunks, offset)


def _write_blocks(fd: int, chunks: Sequence[Bytes], offset: int) -> bool:
    """False if this file or this disk takes no such write."""
    flags, buffer = fcntl.fcntl(fd, fcntl.F_GETFL), _take_buffer()
    try:
        buffer.seek(0)
        size = sum(map(buffer.write, chunks))
        fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT)
        write_at(fd, [memoryview(buffer)[:size]], offset)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    finally:
        _spare.append(buffer)
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)
    return True
