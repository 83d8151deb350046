"""Listing what is under a folder, and reading its files, without following a link."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from framewell.model.buffers import MIB

CHUNK_BYTES = 8 * MIB


@dataclass(frozen=True, slots=True)
class Found:
    path: bytes
    """From the tree's top, with slashes, and in the bytes that the disk has."""
    kind: Literal["file", "folder", "link"]
    size: int
    modified_ns: int
    changed_ns: int
    target: bytes = b""

    def under(self, root: Path) -> Path:
        return root / os.fsdecode(self.path)


@dataclass
class Listing:
    found: list[Found] = field(default_factory=list)
    special: list[bytes] = field(default_factory=list)
    """Pipes, sockets and devices. They hold no data."""
    unreadable: dict[bytes, str] = field(default_factory=dict)
    """With the reason."""

    @property
    def files(self) -> list[Found]:
        return [one for one in self.found if one.kind == "file"]


def walk(root: Path) -> Listing:
    """In the same order each time."""
    listing, top, waiting = Listing(), os.fsencode(root) + b"/", [b""]
    while waiting:
        folder = waiting.pop()
        try:
            names = sorted(os.listdir(top + folder))  # noqa: PTH208
        except OSError as error:
            if not folder:
                raise
            listing.unreadable[folder] = str(error.strerror)
            continue
        for path in (folder + name for name in names):
            try:
                facts = os.lstat(top + path)
                times = facts.st_mtime_ns, facts.st_ctime_ns
                if stat.S_ISREG(facts.st_mode):
                    listing.found.append(Found(path, "file", facts.st_size, *times))
                elif stat.S_ISDIR(facts.st_mode):
                    listing.found.append(Found(path, "folder", 0, *times))
                    waiting.append(path + b"/")
                elif stat.S_ISLNK(facts.st_mode):
                    listing.found.append(Found(path, "link", 0, *times, os.readlink(top + path)))  # noqa: PTH115
                else:
                    listing.special.append(path)
            except OSError as error:
                listing.unreadable[path] = str(error.strerror)
    return listing


def check_unchanged(file: Found, facts: os.stat_result) -> None:
    """Raises OSError, as a failure to read the file does."""
    now = facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    if not stat.S_ISREG(facts.st_mode) or now != (file.size, file.modified_ns, file.changed_ns):
        raise _changed()


def _changed() -> OSError:
    return OSError(0, "It changed during the ingest")


def _open_plain(path: str, flags: int) -> int:
    # The file may have been replaced since it was listed: by a link, or by a pipe that would block.
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0))


def read_chunks(root: Path, file: Found, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Exactly the bytes that the listing promised, or OSError."""
    with open(file.under(root), "rb", opener=_open_plain) as opened:
        check_unchanged(file, os.fstat(opened.fileno()))
        for at in range(0, file.size, size):
            if len(chunk := opened.read(wanted := min(size, file.size - at))) < wanted:
                raise _changed()
            yield chunk
        if opened.read(1):
            raise _changed()
        check_unchanged(file, os.fstat(opened.fileno()))
