"""One commit to a log."""

from functools import cached_property
from typing import NamedTuple

import msgspec

from framewell_service.log import record


class Tip(NamedTuple):
    """A point in a log's history. The default is its start."""

    position: int = 0
    commit: str = ""


class Entry(msgspec.Struct, array_like=True, dict=True):
    """The changes that lead from position `after` to `position`."""

    after: int
    position: int
    commit: str
    """Sixteen random hex digits, by which a writer knows its own entry."""
    time: float
    drops: list[tuple[bytes, bytes]]
    adds: list[bytes]
    notes: list[bytes]
    """What happened, for readers of the log itself."""
    previous: str | None = None
    """The commit id of the entry before, so that no other history can be joined on. None in format 1."""

    @property
    def tip(self) -> Tip:
        return Tip(self.position, self.commit)

    @property
    def size(self) -> int:
        return sum(map(len, self.adds)) + 64 * (len(self.adds) + len(self.drops))

    @cached_property
    def encoded(self) -> bytes:
        return record.encode(self, self.commit, 1 if self.previous is None else record.VERSION)

    @staticmethod
    def decode(key: str, data: bytes) -> "Entry":
        entry = record.decode(key, data, Entry)
        if record.HEADER.unpack_from(data)[2] != entry.commit.encode():
            raise ValueError("its header names another commit")
        return entry
