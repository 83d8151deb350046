"""Writing files to disk, each under its name only once it is whole."""

import os
import stat
import threading
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from xxhash import xxh64

from framewell.model.buffers import MIB
from framewell.model.durability import sync_to_disk


def hash_file(path: Path) -> str:
    hashed = xxh64()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(MIB):
            hashed.update(chunk)
    return hashed.hexdigest()


def is_plain_name(name: str) -> bool:
    """Whether a stored name is that of something in a folder, and so cannot lead out of it."""
    return name not in ("", "..") and "\0" not in name and Path(name).name == name


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


class Saver:
    """For one export. Threads may share it. A link is replaced, never written through."""

    def __init__(self, force: bool, advance: Callable[[int], object]) -> None:
        self._force, self._advance = force, advance
        self._lock = threading.Lock()
        self._saved: set[tuple[int, int]] = set()

    def save(
        self, path: Path, size: int, digest: str, modified_ns: int, chunks: Iterable[memoryview]
    ) -> None:
        """A file that already has these bytes is left as it is, and `chunks` is not read."""
        if os.path.lexists(path):
            facts = path.lstat()
            if stat.S_ISREG(facts.st_mode) and facts.st_size == size and hash_file(path) == digest:
                if facts.st_mtime_ns != modified_ns:
                    os.utime(path, ns=(modified_ns, modified_ns))
                self._saved.add((facts.st_dev, facts.st_ino))
                self._advance(size)
                return
            self._check_may_replace(path)
        partial = path.with_name(f".framewell-{uuid.uuid4().hex}.part")
        try:
            with partial.open("xb") as file:
                for chunk in chunks:
                    self._advance(file.write(chunk))
                file.flush()
                os.utime(partial, ns=(modified_ns, modified_ns))
                sync_to_disk(file.fileno())
            with self._lock:
                self._check_may_replace(path)
                facts = partial.replace(path).lstat()
                self._saved.add((facts.st_dev, facts.st_ino))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            partial.unlink(missing_ok=True)

    def link(self, path: Path, target: str, modified_ns: int) -> None:
        self._check_may_replace(path)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
        if os.utime in os.supports_follow_symlinks:
            os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=False)
        facts = path.lstat()
        self._saved.add((facts.st_dev, facts.st_ino))

    def _check_may_replace(self, path: Path) -> None:
        if not os.path.lexists(path):
            return
        facts = path.lstat()
        if (facts.st_dev, facts.st_ino) in self._saved:
            raise ValueError(
                f"This disk takes {path} for another name in the export, which differs only in case or in "
                "how its accents are written. Export to a disk that tells them apart."
            )
        if not self._force:
            raise ValueError(
                f"{path} already holds other bytes. Export elsewhere, or overwrite with --force."
            )
