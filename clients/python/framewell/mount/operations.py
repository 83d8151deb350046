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
from collections.abc import Callable, Iterator
from ctypes import c_char
from dataclasses import dataclass
from typing import Any, TypeVar

from framewell import FlowNotFound, Forbidden, FramewellError, TooLarge, Unauthorized, Unavailable
from framewell.model.buffers import KIB, MIB
from framewell.mount.cache import Cache
from framewell.mount.nodes import Block, File, Folder, Link, Node, Unopened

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


@dataclass
class _Open:
    file: File
    handles: int = 0


class Operations:
    """As mfusepy calls them, from many threads.

    The kernel keeps one size and one set of pages for a path. So while a path is open, it is that version
    of the file for every program: two versions at once would mix their bytes.
    """

    use_ns = True

    def __init__(self, top: Folder, cache: Cache, on_ready: Callable[[], object]) -> None:
        self._top, self._cache, self._on_ready = top, cache, on_ready
        self._open: dict[str, _Open] = {}
        self._handles: dict[int, str] = {}
        self._numbers = itertools.count(1)
        self._held: OrderedDict[int, tuple[Block, memoryview]] = OrderedDict()
        """The block that each of the latest handles is in. The cache may drop one before it is all read."""
        self._gave_up: dict[int, float] = {}
        """When a read of each handle last gave up waiting for the service."""
        self._lock = threading.Lock()
        self._owner = {"st_uid": os.getuid(), "st_gid": os.getgid(), "st_nlink": 1, "st_blksize": MIB}

    def init_with_config(self, connection: Any, config: Any) -> None:
        from mfusepy import FuseCapability

        # With it, the kernel would ask for a file's attributes before every read.
        connection.disable_capability(FuseCapability.AUTO_INVAL_DATA)
        self._on_ready()

    def _find(self, path: str) -> Node:
        node: Node | None = self._top
        for name in filter(None, path.split("/")):
            node = node.child(name) if isinstance(node, Folder) else None
        if node is None:
            raise _error(errno.ENOENT)
        return node

    @_reporting
    def getattr(self, path: str, handle: int | None = None) -> dict[str, int]:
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
        times = dict.fromkeys(("st_mtime", "st_ctime", "st_atime"), node.modified_ns)
        # With fewer blocks than its size needs, a file passes for a sparse one.
        return {"st_mode": mode, "st_size": size, "st_blocks": -(-size // 512), **times, **self._owner}

    @_reporting
    def readdir(self, path: str, handle: int) -> Iterator[tuple[str, int, int]]:
        if not isinstance(folder := self._find(path), Folder):
            raise _error(errno.ENOTDIR)
        names = itertools.chain([(".", stat.S_IFDIR), ("..", stat.S_IFDIR)], folder.names())
        return ((name, kind, 0) for name, kind in names)

    @_reporting
    def readlink(self, path: str) -> str:
        if not isinstance(link := self._find(path), Link):
            raise _error(errno.EINVAL)
        return link.target

    def statfs(self, path: str) -> dict[str, int]:
        return {"f_bsize": MIB, "f_frsize": MIB, "f_namemax": 255}

    @_reporting
    def open(self, path: str, flags: int) -> int:
        if not (opened := self._open.get(path)):
            node = self._find(path)
            if not isinstance(node, File | Unopened):
                raise _error(errno.EISDIR)
            opened = _Open(node.open() if isinstance(node, Unopened) else node)
        with self._lock:
            self._open.setdefault(path, opened).handles += 1
            self._handles[handle := next(self._numbers)] = path
        return handle

    def release(self, path: str, handle: int) -> None:
        with self._lock:
            self._held.pop(handle, None)
            self._gave_up.pop(handle, None)
            opened = self._open[path := self._handles.pop(handle)]
            opened.handles -= 1
            if not opened.handles:
                del self._open[path]

    @_reporting
    def read(self, path: str, size: int, offset: int, handle: int) -> Any:
        """All that was asked for, or an error: the kernel takes fewer bytes for the end of the file."""
        file = self._open[self._handles[handle]].file
        end, chunks = min(offset + size, file.size), []
        while offset < end:
            block, data = self._block_at(file, offset, handle)
            chunks.append(data[offset - block.start : end - block.start])
            offset = block.end
        if len(chunks) == 1 and len(chunks[0]) >= 64 * KIB:
            return (c_char * len(chunks[0])).from_buffer(chunks[0])  # saves a copy
        return b"".join(chunks)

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
                self._held[handle] = held
                self._held.move_to_end(handle)
                if len(self._held) > _HELD_BLOCKS:
                    self._held.popitem(last=False)
        return held
