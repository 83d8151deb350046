"""What the file system under a folder lets the event loop do without waiting."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

_IN_MEMORY = {"tmpfs", "ramfs"}
_ON_DISK = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "overlay", "apfs", "hfs"}
_FRESH_LOOKUPS = {"lookupcache=pos", "lookupcache=positive", "lookupcache=none"}
_NOWAIT: int | None = getattr(os, "RWF_NOWAIT", None)


@dataclass(frozen=True, slots=True)
class Mount:
    kind: str
    options: frozenset[str]

    @classmethod
    def of(cls, folder: Path) -> "Mount":
        above = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
        if not above:
            return cls("unknown", frozenset())
        # Of two mounts on one point, the later hides the earlier.
        mount = max(reversed(above), key=lambda m: len(m.mountpoint))
        return cls(mount.fstype, frozenset(mount.opts.split(",")))

    @property
    def local(self) -> bool:
        """Opening a file needs no network, and so cannot hang."""
        return self.kind in _ON_DISK or self.is_memory

    @property
    def is_memory(self) -> bool:
        """Then not even an fsync waits."""
        return self.kind in _IN_MEMORY

    @property
    def takes_direct_writes(self) -> bool:
        """Elsewhere O_DIRECT is refused, ignored, or gives up the file system's own checksums."""
        return psutil.LINUX and self.kind in ("ext4", "xfs")

    @property
    def hides_new_files(self) -> bool:
        """Linux's NFS client remembers that a name was absent, which would defeat the log's probe."""
        return psutil.LINUX and self.kind in ("nfs", "nfs4") and not self.options & _FRESH_LOOKUPS

    def is_cached(self, fd: int, offset: int, length: int) -> bool:
        """Judged by the range's two ends: a wrong guess costs one wait, never wrong bytes."""
        if self.is_memory or not length:
            return True
        if _NOWAIT is None:
            return False
        probe = [bytearray(1)]
        try:
            return all(os.preadv(fd, probe, at, _NOWAIT) for at in (offset + length - 1, offset))
        except OSError:  # Not cached, or this file system cannot tell.
            return False
