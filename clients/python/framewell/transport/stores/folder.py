"""Reading the files of a folder store."""

import errno
from collections.abc import Iterator
from pathlib import Path

from framewell.model.buffers import MIB
from framewell.model.keys import ROOT_KEY

_SLICE = MIB
"""Still in the processor's cache when its CRC is taken."""


class Folder:
    part_size = 8 * MIB

    def __init__(self, root: str) -> None:
        self._root = root
        try:
            Path(root, ROOT_KEY).stat()
        except FileNotFoundError:
            problem = "it holds no Framewell store" if Path(root).exists() else "there is no such folder"
            raise OSError(problem) from None

    def read(self, key: str, offset: int, view: memoryview) -> Iterator[memoryview]:
        with open(f"{self._root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slow)
            file.seek(offset)
            done = 0
            while done < len(view):
                if not (count := file.readinto(view[done : done + _SLICE])):
                    raise OSError(errno.EIO, "it is cut short")
                yield view[done : done + count]
                done += count

    def forget(self, key: str) -> None:
        """Each read opens its file anew."""
