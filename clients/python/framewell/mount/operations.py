"""The answers to the kernel's requests."""

import errno
import functools
import itertools
import logging
import math
import os
import stat
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from framewell import FlowNotFound, Forbidden, FramewellError, TooLarge, Unauthorized, Unavailable
from framewell.model.buffers import Chunk
from framewell.mount.cache import Cache
from framewell.mount.nodes import Block, File, Folder, Link, Node, Unopened
from framewell.mount.programs import Estimates, Habits

T = TypeVar("T")

_HELD_BLOCKS = 32
_REPEAT_SECONDS = 0.5
_ERRNOS: dict[type[Exception], int] = {
    FlowNotFound: errno.ENOENT,
    Unauthorized: errno.EACCES,
    Forbidden: errno.EACCES,
    TooLarge: errno.EFBIG,
}
_logger = logging.getLogger("framewell")


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _reporting(operation: Callable[..., T]) -> Callable[..., T]:
    """A program gets only an error's number, so its text goes to the mount's terminal."""

    @functools.wraps(operation)
    def reported(self: "Operations", path: str, *arguments: Any) -> T:
        try:
            return operation(self, path, *arguments)
        except (FramewellError, ValueError) as error:
            number = errno.EIO if operation.__name__ == "read" else _ERRNOS.get(type(error), errno.EIO)
            if number != errno.ENOENT:
                _logger.warning("%s: %s", path.removeprefix("/") or ".", error)
            raise _error(number) from None

    return reported


class Attributes(NamedTuple):
    mode: int
    size: int
    modified_ns: int


@dataclass
class _Open:
    file: File
    handles: int = 0


class Operations:
    """They are called from many threads. `thread` is that of the program which asks.

    The kernel keeps one size and one set of pages for a path. So while a path is open, it is that version
    of the file for every program: two versions at once would mix their bytes.
    """

    def __init__(self, top: Folder, cache: Cache) -> None:
        self._top, self._cache = top, cache
        self._estimates, self._habits = Estimates(), Habits()
        self._open: dict[str, _Open] = {}
        self._handles: dict[int, str] = {}
        self._numbers = itertools.count(1)
        self._held: OrderedDict[int, tuple[Block, memoryview]] = OrderedDict()
        """The block that each of the latest handles is in. The cache may drop one before it is all read."""
        self._gave_up: dict[int, float] = {}
        """When a read of each handle last gave up waiting for the service."""
        self._lock = threading.Lock()

    def _find(self, path: str) -> Node:
        node: Node | None = self._top
        for name in filter(None, path.split("/")):
            node = node.child(name) if isinstance(node, Folder) else None
        if node is None:
            raise _error(errno.ENOENT)
        return node

    @_reporting
    def getattr(self, path: str, thread: int | None) -> Attributes:
        """With no `thread`, the kernel is only following a path, and no program is told."""
        node = opened.file if (opened := self._open.get(path)) else self._find(path)
        # The mount refuses writes whatever the modes, and `cp` gives them to its copies.
        if isinstance(node, Folder):
            mode, size = stat.S_IFDIR | 0o755, 0
        elif isinstance(node, Link):
            mode, size = stat.S_IFLNK | 0o777, len(os.fsencode(node.target))
        elif node.size is None:
            # `tar` stores a readable file of size 0 without opening it, and so would meet no error.
            mode, size = stat.S_IFREG, 0
        else:
            mode, size = stat.S_IFREG | 0o644, node.size
        if thread is not None:
            self._estimates.note(path, thread, node.estimate if isinstance(node, Unopened) else None)
        return Attributes(mode, size, node.modified_ns)

    @_reporting
    def readdir(self, path: str) -> list[tuple[str, int]]:
        if not isinstance(folder := self._find(path), Folder):
            raise _error(errno.ENOTDIR)
        return [(".", stat.S_IFDIR), ("..", stat.S_IFDIR), *folder.names()]

    @_reporting
    def readlink(self, path: str) -> str:
        if not isinstance(link := self._find(path), Link):
            raise _error(errno.EINVAL)
        return link.target

    @_reporting
    def open(self, path: str, thread: int) -> tuple[int, bool]:
        """A handle, and whether its reads should bypass the page cache."""
        estimates = [self._estimates.believed(path, thread)]
        if not (opened := self._open.get(path)):
            node = self._find(path)
            if not isinstance(node, File | Unopened):
                raise _error(errno.EISDIR)
            if isinstance(node, Unopened):
                estimates.append(node.estimate)  # Another program may have passed it on.
            opened = _Open(node.open() if isinstance(node, Unopened) else node)
        with self._lock:
            opened = self._open.get(path, opened)
            if too_small := [size for size in estimates if size is not None and size < opened.file.size]:
                self._estimates.note(path, thread, None)
                raise ValueError(
                    f"It has {opened.file.size:,} bytes and was listed with {min(too_small):,}, so a copy "
                    "could have been cut short. It now has its true size: run the program again."
                )
            self._open.setdefault(path, opened).handles += 1
            self._handles[handle := next(self._numbers)] = path
        return handle, opened.file.is_frame and self._habits.reads_whole_frames(thread, handle)

    def release(self, handle: int) -> None:
        self._habits.forget(handle)
        with self._lock:
            self._held.pop(handle, None)
            self._gave_up.pop(handle, None)
            opened = self._open[path := self._handles.pop(handle)]
            opened.handles -= 1
            if not opened.handles:
                del self._open[path]

    @_reporting
    def read(self, path: str, size: int, offset: int, handle: int) -> list[Chunk]:
        """All that was asked for, or an error: the kernel takes fewer bytes for the end of the file."""
        file = self._open[self._handles[handle]].file
        self._habits.note_read(handle, size)
        end, chunks = min(offset + size, file.size), list[Chunk]()
        while offset < end:
            block, data = self._block_at(file, offset, handle)
            chunks.append(data[offset - block.start : end - block.start])
            offset = block.end
        return chunks

    def read_held(self, handle: int, offset: int, size: int) -> Chunk | None:
        """`read`, if it all lies in the block that the handle is in. It never waits or fails."""
        if held := self._held.get(handle):
            block, data = held
            if block.start <= offset and offset + size <= block.end:
                self._habits.note_read(handle, size)
                return data[offset - block.start : offset + size - block.start]
        return None

    def _block_at(self, file: File, offset: int, handle: int) -> tuple[Block, memoryview]:
        held = self._held.get(handle)
        if not (held and held[0].start <= offset < held[0].end):
            # The kernel repeats a failed read at once, which would double a program's wait.
            if time.monotonic() - self._gave_up.get(handle, -math.inf) < _REPEAT_SECONDS:
                raise _error(errno.EIO)
            try:
                held = self._cache.read(file, offset)
            except Unavailable:
                self._gave_up[handle] = time.monotonic()
                raise
            with self._lock:
                if handle not in self._handles:  # Its program was killed while this waited.
                    return held
                self._held[handle] = held
                self._held.move_to_end(handle)
                if len(self._held) > _HELD_BLOCKS:
                    self._held.popitem(last=False)
        return held
