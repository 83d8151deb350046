"""What a path in the mount can lead to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Block:
    """Bytes `start` to `end` of a file: what is fetched, checked and cached as one."""

    key: Hashable
    """Blocks with one key have the same bytes."""
    start: int
    end: int
    load: Callable[[], memoryview]


class File(ABC):
    """One version of a file. Its bytes never change, though they may cease to be readable."""

    size: int
    modified_ns: int
    is_frame = False
    """It is one file of a sequence, which most programs read whole."""

    @abstractmethod
    def blocks(self, offset: int) -> Iterator[Block]:
        """From the one that holds `offset` to the end of the file."""

    def following(self) -> Iterator[File]:
        """The files that a player would read after this one."""
        return iter(())


@dataclass(frozen=True, slots=True)
class Unopened:
    """A file that costs more to open than to describe. `open` may give a later version."""

    size: int | None
    """None if `open` is expected to fail, and say why."""
    modified_ns: int
    open: Callable[[], File]
    is_exact: bool = True

    @property
    def estimate(self) -> int | None:
        """The size that it is listed with, if that is not known to be true."""
        return None if self.is_exact else self.size or 0


@dataclass(frozen=True, slots=True)
class Link:
    target: str
    modified_ns: int


class Folder(ABC):
    modified_ns: int

    @abstractmethod
    def names(self) -> Iterable[tuple[str, int]]:
        """Each with its type, such as `stat.S_IFREG`."""

    @abstractmethod
    def child(self, name: str) -> Node | None: ...


Node = File | Unopened | Link | Folder
