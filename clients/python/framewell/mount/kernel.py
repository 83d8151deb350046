"""The FUSE protocol of Linux, as far as a read-only folder needs it. <linux/fuse.h> has the structures.

libfuse is left out, for speed: it copies every reply once more, and before version 3.16 it cannot let a
file bypass the page cache without breaking `mmap`.
"""

import contextlib
import errno
import itertools
import logging
import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from struct import Struct
from typing import NamedTuple

from framewell.model.buffers import KIB, MIB, Chunk
from framewell.mount.operations import Attributes, Operations
from framewell.mount.programs import is_killed

_LOOKUP, _FORGET, _GETATTR, _READLINK, _OPEN, _READ, _STATFS, _RELEASE = 1, 2, 3, 5, 14, 15, 17, 18
_INIT, _OPENDIR, _READDIR, _RELEASEDIR, _INTERRUPT, _IOCTL, _BATCH_FORGET = 26, 27, 28, 29, 36, 39, 42

_VERSION = 7, 39
_ASYNC_READ, _ASYNC_DIO, _PARALLEL_DIROPS, _MAX_PAGES, _INIT_EXT = 1, 1 << 15, 1 << 18, 1 << 22, 1 << 30
_DIRECT_IO_ALLOW_MMAP = 1 << 36
_WANTED = _ASYNC_READ | _ASYNC_DIO | _PARALLEL_DIROPS | _MAX_PAGES | _INIT_EXT | _DIRECT_IO_ALLOW_MMAP
_FOPEN_DIRECT_IO = 1

_IN_HEADER, _OUT_HEADER = Struct("=4xIQQ8xI4x"), Struct("=IiQ")
_INIT_IN, _INIT_OUT = Struct("=8xII"), Struct("=IIIIHHIIH2xI28x")
_ENTRY_OUT, _ATTR_OUT, _ATTR = Struct("=Q8xQ16x"), bytes(16), Struct("=QQQqqqIIIIIII4xI4x")
_OPEN_OUT, _READ_IN, _DIRENT = Struct("=QI4x"), Struct("=QQI"), Struct("=QQII")
_STATFS_OUT, _FORGET_ONE, _U32, _U64 = Struct("=40xIII28x"), Struct("=QQ"), Struct("=I"), Struct("=Q")

_ROOT, _UNKNOWN_INODE = 1, 0xFFFFFFFF
_NAME_SECONDS = 1
"""How long the kernel remembers a name. It keeps no attributes, so an open file shows its own size."""
_LONGEST_REQUEST = 16 * KIB
_READ_PAGES, _READS_AT_ONCE = 256, 32
_THREADS = 64
"""Requests that wait for an absent service each hold one."""
_logger = logging.getLogger("framewell")


class _Request(NamedTuple):
    operation: int
    id: int
    node: int
    thread: int
    """Of the program that asks."""
    body: bytes


class _Nodes:
    """The numbers by which the kernel knows paths. A path that turns into another kind gets another."""

    def __init__(self) -> None:
        self.paths = {_ROOT: ("", stat.S_IFDIR)}
        self._numbers: dict[tuple[str, int], int] = {}
        self._lookups = Counter[int]()
        self._unused = itertools.count(_ROOT + 1)
        self._lock = threading.Lock()

    def look_up(self, path: str, kind: int) -> int:
        with self._lock:
            number = self._numbers.setdefault((path, kind), next(self._unused))
            self.paths[number] = path, kind
            self._lookups[number] += 1
            return number

    def forget(self, number: int, lookups: int) -> None:
        with self._lock:
            self._lookups[number] -= lookups
            if self._lookups[number] <= 0 and number != _ROOT:
                del self._lookups[number], self._numbers[self.paths.pop(number)]


class Kernel:
    """Answers the requests that arrive on `device`, an open /dev/fuse, until the folder is unmounted."""

    def __init__(
        self, device: int, operations: Operations, on_ready: Callable[[], None], on_end: Callable[[], None]
    ) -> None:
        self._device, self._operations, self._on_ready, self._on_end = device, operations, on_ready, on_end
        self.is_unmounted = False
        self._nodes = _Nodes()
        self._listings: dict[int, list[tuple[str, int]]] = {}
        self._reading: dict[int, int] = {}
        """The thread that waits for each read, by the request's id."""
        self._maps_direct_files = False
        self._owner = os.getuid(), os.getgid()
        self._threads = self._busy = 0
        self._lock = threading.Lock()
        self._answers: dict[int, Callable[[_Request], Sequence[Chunk] | None]] = {
            _INIT: self._init,
            _LOOKUP: self._lookup,
            _FORGET: lambda request: self._nodes.forget(request.node, *_U64.unpack_from(request.body)),
            _BATCH_FORGET: self._forget_many,
            _GETATTR: self._getattr,
            _READLINK: lambda request: [os.fsencode(operations.readlink(self._path(request)))],
            _STATFS: lambda _: [_STATFS_OUT.pack(MIB, 255, MIB)],
            _OPEN: self._open,
            _READ: self._read,
            _RELEASE: self._release,
            _OPENDIR: lambda request: [_OPEN_OUT.pack(request.id, 0)],
            _READDIR: self._readdir,
            _RELEASEDIR: self._releasedir,
            _INTERRUPT: self._interrupt,
        }

    def start(self) -> None:
        self._count_busy(0)

    def _count_busy(self, change: int) -> None:
        """Keep one thread free for the next request."""
        with self._lock:
            self._busy += change
            if self._busy == self._threads < _THREADS:
                threading.Thread(target=self._serve, name="framewell", daemon=True).start()
                self._threads += 1

    def _serve(self) -> None:
        try:
            while True:
                try:
                    message = os.read(self._device, _LONGEST_REQUEST)
                except FileNotFoundError:  # The request was withdrawn.
                    continue
                operation, id, node, thread = _IN_HEADER.unpack_from(message)
                body = message[_IN_HEADER.size :]
                # A program waits for each MiB before it asks for the next, so this path sets its speed.
                if operation == _READ and (data := self._operations.read_held(*_READ_IN.unpack_from(body))):
                    self._reply(id, (data,))
                    continue
                self._count_busy(1)
                self._answer(_Request(operation, id, node, thread, body))
                self._count_busy(-1)
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                raise
            self.is_unmounted = error.errno == errno.ENODEV
        finally:
            self._on_end()

    def _answer(self, request: _Request) -> None:
        if (answer := self._answers.get(request.operation)) is None:
            self._reply(request.id, error=errno.ENOTTY if request.operation == _IOCTL else errno.ENOSYS)
            return
        try:
            chunks = answer(request)
        except Exception as error:
            if not (number := error.errno if isinstance(error, OSError) else None):
                _logger.exception("A request to the mount failed: %r", error)
            self._reply(request.id, error=number or errno.EIO)
        else:
            if chunks is not None:
                self._reply(request.id, chunks)

    def _reply(self, id: int, chunks: Sequence[Chunk] = (), error: int = 0) -> None:
        header = _OUT_HEADER.pack(_OUT_HEADER.size + sum(map(len, chunks)), -error, id)
        # The kernel fails a request whose reply it refuses. ENOENT means that nobody waits for it any more.
        with contextlib.suppress(OSError):
            os.writev(self._device, [header, *chunks])

    def _path(self, request: _Request) -> str:
        return self._nodes.paths[request.node][0]

    def _init(self, request: _Request) -> None:
        read_ahead, offered = _INIT_IN.unpack_from(request.body)
        if offered & _INIT_EXT:
            offered |= _U32.unpack_from(request.body, _INIT_IN.size)[0] << 32
        more_flags, flags = divmod(offered & _WANTED, 1 << 32)
        self._maps_direct_files = bool(offered & _DIRECT_IO_ALLOW_MMAP)
        limits = _READS_AT_ONCE, _READS_AT_ONCE, 4 * KIB, 1, _READ_PAGES
        self._reply(request.id, [_INIT_OUT.pack(*_VERSION, read_ahead, flags, *limits, more_flags)])
        self._on_ready()

    def _packed(self, node: int, attributes: Attributes) -> bytes:
        mode, size, modified_ns = attributes
        seconds, ns = divmod(modified_ns, 10**9)
        # With fewer blocks than its size needs, a file passes for a sparse one.
        return _ATTR.pack(node, size, -(-size // 512), *[seconds] * 3, *[ns] * 3, mode, 1, *self._owner, MIB)

    def _lookup(self, request: _Request) -> list[bytes]:
        name = os.fsdecode(request.body.partition(b"\0")[0])
        attributes = self._operations.getattr(path := f"{self._path(request)}/{name}", None)
        node = self._nodes.look_up(path, stat.S_IFMT(attributes.mode))
        return [_ENTRY_OUT.pack(node, _NAME_SECONDS), self._packed(node, attributes)]

    def _forget_many(self, request: _Request) -> None:
        [count] = _U32.unpack_from(request.body)
        for node, lookups in _FORGET_ONE.iter_unpack(request.body[8 : 8 + count * _FORGET_ONE.size]):
            self._nodes.forget(node, lookups)

    def _getattr(self, request: _Request) -> list[bytes]:
        path, kind = self._nodes.paths[request.node]
        attributes = self._operations.getattr(path, request.thread)
        if stat.S_IFMT(attributes.mode) != kind:
            raise OSError(
                errno.ESTALE, "The name has passed to another kind of file."
            )  # It is looked up again.
        return [_ATTR_OUT, self._packed(request.node, attributes)]

    def _open(self, request: _Request) -> list[bytes]:
        handle, is_direct = self._operations.open(self._path(request), request.thread)
        return [_OPEN_OUT.pack(handle, _FOPEN_DIRECT_IO if is_direct and self._maps_direct_files else 0)]

    def _read(self, request: _Request) -> Sequence[Chunk]:
        handle, offset, size = _READ_IN.unpack_from(request.body)
        self._reading[request.id] = request.thread
        try:
            return self._operations.read(self._path(request), size, offset, handle)
        finally:
            del self._reading[request.id]

    def _interrupt(self, request: _Request) -> None:
        """A program cannot die until its read is answered. Other signals must not make a read fail."""
        [id] = _U64.unpack_from(request.body)
        while thread := self._reading.get(id):
            if is_killed(thread):
                self._reply(id, error=errno.EINTR)
                return
            time.sleep(0.05)

    def _release(self, request: _Request) -> list[bytes]:
        self._operations.release(*_U64.unpack_from(request.body))
        return []

    def _readdir(self, request: _Request) -> list[bytes]:
        handle, offset, room = _READ_IN.unpack_from(request.body)
        if not offset or handle not in self._listings:
            self._listings[handle] = self._operations.readdir(self._path(request))
        listing, entries = self._listings[handle], []
        for at in range(offset, len(listing)):
            name, kind = os.fsencode(listing[at][0]), listing[at][1]
            entry = _DIRENT.pack(_UNKNOWN_INODE, at + 1, len(name), kind >> 12) + name + bytes(-len(name) % 8)
            if (room := room - len(entry)) < 0:
                break
            entries.append(entry)
        return [b"".join(entries)]

    def _releasedir(self, request: _Request) -> list[bytes]:
        self._listings.pop(_U64.unpack_from(request.body)[0], None)
        return []
