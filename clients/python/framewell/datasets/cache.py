"""Pages of objects on local disk, for any number of processes. Readers check the frames' own CRCs."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from framewell.datasets.locking import locked
from framewell.model.buffers import KIB, Chunk

PAGE = 512 * KIB
_DISK_BLOCK = 4096
_KEPT_WHEN_FULL = 0.9
_is_page = re.compile("[0-9a-f]{30}").fullmatch
_logger = logging.getLogger("framewell")


def _room_for(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK


class DiskCache:
    """Reads take no lock. Writers take turns, and keep the total size in the lock's file."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder / "framewell-pages", limit
        self._has_warned = False

    def prepare(self) -> None:
        """Raises OSError if the folder cannot be used."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / "size") as total:
            self._make_room(total, 0)

    def _path(self, name: str, page: int) -> Path:
        digest = xxh3_128_hexdigest(f"{name} {page}".encode())
        return self._folder / digest[:2] / digest[2:]

    def has(self, name: str, page: int) -> bool:
        return os.access(self._path(name, page), os.R_OK)

    def read(self, name: str, page: int, start: int, end: int) -> bytes | None:
        """Part of a page. It may be short or wrong, if the file is damaged."""
        try:
            with self._path(name, page).open("rb", buffering=0) as file:
                return os.pread(file.fileno(), end - start, start)
        except OSError:
            return None

    def drop(self, name: str, page: int) -> None:
        """The total stays too high, until the folder is next counted."""
        with suppress(OSError):
            self._path(name, page).unlink()

    def put(self, name: str, page: int, data: Chunk) -> None:
        path, unfinished = self._path(name, page), self._folder / "unfinished"
        if (size := _room_for(len(data))) > self._limit:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with locked(self._folder / "size") as total:
                if not path.exists():
                    # Counted first, so that a writer that is killed leaves the total too high, never too low.
                    self._make_room(total, size)
                    unfinished.write_bytes(data)
                    unfinished.replace(path)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                _logger.warning(
                    "The cache in %s takes no more, so the store is read: %s", self._folder, error
                )

    def _make_room(self, total_file: int, size: int) -> None:
        stated = os.pread(total_file, 20, 0)
        total = int(stated) if stated.isdigit() else None
        if total is None or total + size > self._limit:
            total = self._evict(size)
        os.pwrite(total_file, b"%020d" % (total + size), 0)

    def _evict(self, needed: int) -> int:
        """Count the pages, and if they leave no room, remove the oldest. Returns the size of the rest."""
        pages = []
        for shard in self._folder.glob("[0-9a-f][0-9a-f]"):
            with os.scandir(shard) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        if _is_page(entry.name):
                            pages.append((entry.stat().st_mtime, _room_for(entry.stat().st_size), entry.path))
        total = sum(size for _, size, _ in pages)
        # A tenth goes at once, so that the folder is seldom counted.
        for _, size, path in sorted(pages) if total + needed > self._limit else ():
            if total + needed <= self._limit * _KEPT_WHEN_FULL:
                break
            Path(path).unlink(missing_ok=True)
            total -= size
        return total
