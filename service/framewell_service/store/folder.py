"""A store in a folder: one file for each object, never changed in place.

A write is: temporary file, fsync, hard link or rename, fsync of the directory. The link is the put-if-absent.
"""

# Plain strings and os calls: pathlib would cost more than the system call on these paths.
# ruff: noqa: PTH102, PTH108, PTH116, PTH120, PTH208

import asyncio
import errno
import os
import random
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from framewell.model.durability import sync_to_disk
from framewell_service.errors import CannotStart, NoFolder, StoreFull, Unavailable, store_gone
from framewell_service.keys import ROOT_KEY
from framewell_service.store.body import Body, Bytes, write_at
from framewell_service.store.direct import BUFFER, write_directly, write_inflow
from framewell_service.store.mount import Mount
from framewell_service.store.protocol import (
    KEY,
    Changed,
    Exists,
    FileRange,
    Missing,
    Stat,
    Store,
    Traits,
    Unfinished,
    Upload,
    checked,
)

T = TypeVar("T")

_TEMPORARY = re.compile(rf"({KEY.pattern})~([0-9a-f]{{16}})\.tmp")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SHARDS = [f"{n:02x}" for n in range(256)]
_THREADS = 32
_RESERVE = 64 << 20
# The event loop copies cached bytes faster than it can hand the job to a thread, up to about this size.
_INLINE_READ = 1 << 20
_INLINE_WRITE = 256 << 10
_SEQUENTIAL_READ = 256 << 10
_READ_AHEAD = 8 << 20


def _sync(path: str | Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync_to_disk(fd)
    finally:
        os.close(fd)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _refusal(error: OSError) -> Exception:
    if error.errno in _FULL:
        return StoreFull(f"The store's disk has no room ({error.strerror}). Free some space, then retry.")
    return Unavailable(f"The store's folder failed ({error.strerror}). Check its disk and its permissions.")


class FolderStore(Store):
    signer = None
    traits = Traits(remote=False, stripe=BUFFER, takes_inflows=True)

    def __init__(self, root: Path, mount: Mount) -> None:
        self._root = str(root)
        self._mount = mount
        self._write_at = write_directly if mount.takes_direct_writes else write_at
        self._durable_shards: set[str] = set()
        self._threads = ThreadPoolExecutor(_THREADS, "folder")
        self._had_store = False
        self._check_mounted()

    @classmethod
    def open(cls, path: Path, *, create: bool) -> "FolderStore":
        try:
            root = path.expanduser().resolve()
            if root.exists() and not root.is_dir():
                raise CannotStart(f"The store {root} is a file. Give --store a folder.")
            if create:
                root.mkdir(parents=True, exist_ok=True)
                # Every time: whoever made these folders may have died before syncing them.
                for parent in root.parents:
                    with suppress(OSError):  # Above the store lie folders that we may not read or sync.
                        _sync(parent)
            elif not root.is_dir():
                raise NoFolder(f"There is no store at {root}. Give --store the folder that `serve` uses.")
            os.listdir(root)
        except OSError as error:
            raise CannotStart(
                f"Cannot use the folder {path} ({error.strerror}). Give --store a folder you can write to."
            ) from error
        mount = Mount.of(root)
        if mount.hides_new_files:
            raise CannotStart(
                f"{root} is on NFS, which may hide another host's writes. Mount it with lookupcache=positive."
            )
        return cls(root, mount)

    @property
    def url(self) -> str:
        return Path(self._root).as_uri()

    def _path(self, key: str) -> str:
        return f"{self._root}/{checked(key)}"

    async def _in_thread(self, job: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, job, *args)
        except OSError as error:
            raise _refusal(error) from error

    def _check_mounted(self) -> None:
        """An unmounted disk leaves a bare folder, which would take writes and seem to lack every key."""
        if os.access(f"{self._root}/{ROOT_KEY}", os.F_OK):
            self._had_store = True
        elif self._had_store:
            raise store_gone(self.url)

    def _check_room(self, size: int) -> None:
        """Deleting is a write to a log, so media must never take the last of the disk."""
        disk = os.statvfs(self._root)
        reserve = min(_RESERVE, disk.f_blocks * disk.f_frsize // 16)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < reserve:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _draft(self, key: str, size: int, exclusive: bool) -> "_Draft":
        path, shard = self._path(key), key[:2]
        self._check_mounted()
        if ".object." in key:
            self._check_room(size)
        if shard not in self._durable_shards:
            # Also when it exists: another process may have made it and not yet synced it.
            with suppress(FileExistsError):
                os.mkdir(f"{self._root}/{shard}")
            _sync(self._root)
            self._durable_shards.add(shard)
        try:
            return _Draft(key, path, exclusive)
        except FileNotFoundError:
            self._durable_shards.discard(shard)
            raise

    def _put(self, key: str, chunks: tuple[Bytes, ...], size: int, exclusive: bool) -> Stat:
        draft = self._draft(key, size, exclusive)
        try:
            self._write_at(draft.fd, chunks, 0)
            written = draft.publish()
            self._check_mounted()
            return written
        finally:
            draft.discard()

    async def put_body(self, key: str, body: Body, content_type: str, *, exclusive: bool) -> Stat:
        return await self._write(key, tuple(body.chunks), body.size, exclusive)

    async def create(self, key: str, data: Bytes) -> None:
        await self._write(key, (data,), len(data), True)

    async def _write(self, key: str, chunks: tuple[Bytes, ...], size: int, exclusive: bool) -> Stat:
        if size > _INLINE_WRITE or not self._mount.is_memory:
            return await self._in_thread(self._put, key, chunks, size, exclusive)
        try:
            return self._put(key, chunks, size, exclusive)
        except OSError as error:
            raise _refusal(error) from error

    async def begin(self, key: str, size: int, content_type: str, *, exclusive: bool) -> Upload:
        return _FolderUpload(self, await self._in_thread(self._draft, key, size, exclusive))

    def _read(self, key: str, offset: int, length: int | None, wait: bool) -> bytes:
        """Without `wait`, raises BlockingIOError rather than touch the disk."""
        try:
            fd = os.open(self._path(key), os.O_RDONLY)
        except FileNotFoundError:
            self._check_mounted()
            raise Missing(key) from None
        try:
            size = os.fstat(fd).st_size
            if length is None:
                length = size - offset
            if length < 0 or offset + length > size:
                raise Changed(key)
            if not wait and (length > _INLINE_READ or not self._mount.is_cached(fd, offset, length)):
                raise BlockingIOError
            data = os.pread(fd, length, offset)
            while len(data) < length:
                more = os.pread(fd, length - len(data), offset + len(data))
                if not more:
                    raise Changed(key)
                data += more
            if wait and length >= _SEQUENTIAL_READ and hasattr(os, "posix_fadvise"):
                # The kernel's own read-ahead ends with the descriptor.
                os.posix_fadvise(fd, offset + length, _READ_AHEAD, os.POSIX_FADV_WILLNEED)
            return data
        finally:
            os.close(fd)

    async def get(self, key: str, offset: int = 0, length: int | None = None, etag: str = "") -> bytes:
        if self._mount.local:
            try:
                return self._read(key, offset, length, False)
            except BlockingIOError:
                pass
            except OSError as error:
                raise _refusal(error) from error
        return await self._in_thread(self._read, key, offset, length, True)

    def get_at_once(self, key: str, offset: int, length: int) -> bytes | None:
        try:
            return self._read(key, offset, length, False) if self._mount.local else None
        except (OSError, Missing, Changed, Unavailable):
            return None

    def lacks_at_once(self, key: str) -> bool:
        try:
            return self._mount.local and self._stat(key) is None
        except Unavailable:
            return False

    def open_range(self, key: str, offset: int, length: int) -> FileRange | None:
        if self._mount.local:
            with suppress(OSError), ExitStack() as unless_returned:  # `get` will tell what is wrong.
                fd = os.open(self._path(key), os.O_RDONLY)
                unless_returned.callback(os.close, fd)
                if offset + length <= os.fstat(fd).st_size and self._mount.is_cached(fd, offset, length):
                    unless_returned.pop_all()
                    return FileRange(fd, offset, length)
        return None

    def _stat(self, key: str) -> Stat | None:
        try:
            found = os.stat(self._path(key))
        except FileNotFoundError:
            self._check_mounted()
            return None
        except OSError as error:
            raise _refusal(error) from error
        return Stat(key, found.st_size, "", found.st_mtime)

    async def stat(self, key: str) -> Stat | None:
        return self._stat(key) if self._mount.local else await self._in_thread(self._stat, key)

    async def settle(self, key: str) -> None:
        # A file is synced before it is linked, so only its name can still be lost.
        with suppress(Missing):
            await self._in_thread(self._sync_shard, key)

    def _sync_shard(self, key: str) -> None:
        try:
            _sync(os.path.dirname(self._path(key)))
        except FileNotFoundError:
            raise Missing(key) from None

    async def delete(self, key: str) -> None:
        await self._in_thread(_remove, self._path(key))

    def _scan(self, shard: str, form: re.Pattern[str]) -> Iterator[tuple[re.Match[str], os.stat_result]]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{self._root}/{shard}") as entries:
            for entry in entries:
                match = form.fullmatch(f"{shard}/{entry.name}")
                if match and entry.is_file():
                    with suppress(FileNotFoundError):
                        yield match, entry.stat()

    async def list(self) -> AsyncIterator[Stat]:
        for shard in _SHARDS:
            for match, found in await self._in_thread(tuple, self._scan(shard, KEY)):
                yield Stat(match[0], found.st_size, "", found.st_mtime)

    async def list_unfinished(self) -> AsyncIterator[Unfinished]:
        for shard in _SHARDS:
            for match, found in await self._in_thread(tuple, self._scan(shard, _TEMPORARY)):
                yield Unfinished(match[1], match[2], found.st_mtime)

    async def abort(self, upload: Unfinished) -> None:
        name = f"{upload.key}~{upload.upload_id}.tmp"
        if _TEMPORARY.fullmatch(name):
            await self._in_thread(_remove, f"{self._root}/{name}")

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)


class _Draft:
    """A temporary file beside the object that it will become."""

    def __init__(self, key: str, path: str, exclusive: bool) -> None:
        self._key = key
        self._take_name = os.link if exclusive else os.replace
        self._path = path
        self._temporary = f"{path}~{random.getrandbits(64):016x}.tmp"
        self.fd = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)

    def publish(self) -> Stat:
        sync_to_disk(self.fd)
        written = os.fstat(self.fd)
        try:
            self._take_name(self._temporary, self._path)
        except FileExistsError:
            # NFS answers so when it resends a link that had succeeded.
            if not os.path.samestat(written, os.stat(self._path)):
                raise Exists(self._key) from None
        self.discard(is_renamed=self._take_name is os.replace)
        _sync(self._path.rpartition("/")[0])
        return Stat(self._key, written.st_size, "", written.st_mtime)

    def discard(self, *, is_renamed: bool = False) -> None:
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            try:
                os.close(fd)
            finally:
                if not is_renamed:
                    _remove(self._temporary)


class _FolderUpload:
    def __init__(self, store: FolderStore, draft: _Draft) -> None:
        self._in_thread, self._write_at = store._in_thread, store._write_at
        self._draft = draft
        self._is_direct = store._mount.takes_direct_writes
        # The kernel lets one thread at a time write to a file: more would only take threads from others.
        self._turn = asyncio.Lock()

    async def put_part(self, number: int, offset: int, body: Body) -> None:
        async with self._turn:
            fd = self._draft.fd
            if body.inflow:
                await self._in_thread(write_inflow, fd, body.chunks, body.inflow, offset, self._is_direct)
            else:
                await self._in_thread(self._write_at, fd, body.chunks, offset)

    async def finish(self) -> Stat:
        return await self._in_thread(self._draft.publish)

    async def abort(self) -> None:
        await self._in_thread(self._draft.discard)
