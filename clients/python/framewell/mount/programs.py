"""What the mount knows of the programs that use it. The kernel names each by the id of a thread."""

import os
import re
import signal
import threading
from pathlib import Path

from framewell.model.buffers import KIB

_SMALL_READ, _MANY_SMALL_READS = 128 * KIB, 16
_MOST_PROGRAMS = 1024


def _status(thread: int, field: str) -> str:
    """Empty if the thread has ended, or is in a container that this process cannot see into."""
    try:
        text = Path(f"/proc/{thread}/status").read_text(errors="replace")
    except OSError:
        return ""
    return match[1] if (match := re.search(rf"^{field}:\t(.*)", text, re.MULTILINE)) else ""


def _name(thread: int) -> bytes:
    """Its program's, or empty as in `_status`. Each open asks for it, so it is read the quickest way."""
    try:
        fd = os.open(f"/proc/{thread}/comm", os.O_RDONLY)
        try:
            return os.read(fd, 64)
        finally:
            os.close(fd)
    except OSError:
        return b""


def is_killed(thread: int) -> bool:
    return bool(int(_status(thread, "SigPnd") or "0", 16) >> (signal.SIGKILL - 1) & 1)


class Habits:
    """Which programs, by name, read a frame in small pieces.

    Past the page cache each read is a request to the mount. That saves a copy for a program that reads a
    frame whole, but would slow one that reads it line by line.
    """

    def __init__(self) -> None:
        self._read_in_pieces: set[bytes] = set()
        self._watched: dict[int, tuple[bytes, int]] = {}
        """By handle: the program, and how many small reads it has made."""

    def reads_whole_frames(self, thread: int, handle: int) -> bool:
        """As far as is known. If so, this handle is watched."""
        if (name := _name(thread)) in self._read_in_pieces:
            return False
        self._watched[handle] = name, 0
        return True

    def note_read(self, handle: int, size: int) -> None:
        if size < _SMALL_READ and (watched := self._watched.get(handle)):
            name, count = self._watched[handle] = watched[0], watched[1] + 1
            if count >= _MANY_SMALL_READS:
                if len(self._read_in_pieces) >= _MOST_PROGRAMS:
                    self._read_in_pieces.clear()
                self._read_in_pieces.add(name)

    def forget(self, handle: int) -> None:
        self._watched.pop(handle, None)


class Estimates:
    """Which threads have been given an estimate for a file's size, and may still believe it.

    Python's tarfile takes the size before it opens a file, and copies only that many bytes. Meanwhile another
    program may have opened the file, and so have given it its true size.
    """

    def __init__(self) -> None:
        self._told: dict[str, dict[int, tuple[str, int | None]]] = {}
        """By path and thread: its process, and the estimate, or None once it has had the true size."""
        self._lock = threading.Lock()

    def note(self, path: str, thread: int, estimate: int | None) -> None:
        """`thread` has been told an estimate, or with None the true size."""
        if estimate is None and path not in self._told:
            return
        with self._lock:
            # An estimate outlives its thread, which may have handed it on, but not its process.
            told = {
                other: (process, size)
                for other, (process, size) in self._told.get(path, {}).items()
                if Path("/proc", process if size is not None else str(other)).exists()
            }
            told[thread] = _status(thread, "Tgid"), estimate
            if any(size is not None for _, size in told.values()):
                self._told[path] = told
            else:
                self._told.pop(path, None)

    def believed(self, path: str, thread: int) -> int | None:
        """Its own last estimate. One that never asked may have been handed that of any thread beside it."""
        if path not in self._told:
            return None
        process = _status(thread, "Tgid")
        with self._lock:
            told = self._told.get(path, {})
            sizes = [told[thread]] if thread in told else told.values()
            return min((size for owner, size in sizes if owner == process and size is not None), default=None)
