"""What `scrub` keeps in the store: its place while it runs, and the outcome of the last that finished."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from framewell_service.keys import spread
from framewell_service.store import Missing, Store

T = TypeVar("T")

LAST_KEY = spread("scrub.last")
FAULTS_KEPT = 100
_LOGS_KEPT = _OBJECTS_KEPT = 1000


class Scrubbed(msgspec.Struct):
    started: float
    quick: bool
    """No media was read, unless its size or checksum was wrong."""
    finished: float | None = None
    flows: int = 0
    frames: int = 0
    objects: int = 0
    bytes: int = 0
    without_crc: int = 0
    """Objects of which only the size and the ETag could be checked."""
    faults: int = 0
    first_faults: list[str] = []
    damaged_logs: list[str] = []
    snapshot_flows: int = 0
    damaged_objects: list[str] = []
    """The next scrub reads these even if it is quick, or it would report their rot as gone."""

    def add_damaged_object(self, name: str) -> None:
        if len(self.damaged_objects) < _OBJECTS_KEPT:
            self.damaged_objects.append(name)

    def add_fault(self, line: str, log: str = "") -> None:
        self.faults += 1
        if log and log not in self.damaged_logs and len(self.damaged_logs) < _LOGS_KEPT:
            self.damaged_logs.append(log)
        if len(self.first_faults) < FAULTS_KEPT:
            self.first_faults.append(line)


class Place(msgspec.Struct):
    """Flows go by their logs' names: first for their own objects, and in a second pass for others'."""

    so_far: Scrubbed
    saved: float = 0
    is_second_pass: bool = False
    log: str = ""
    """Every log before this one is done, and so is the check of this log itself."""
    row: str = ""
    """The last object's row that is done in it."""
    referrers: list[str] = []
    """The logs that need the second pass."""


def place_key(logs: Sequence[str], *, quick: bool) -> str:
    """Scrubs of different flows or depths each have a place of their own."""
    return spread(f"scrub.place.{hashlib.sha256(msgspec.json.encode([logs, quick])).hexdigest()[:16]}")


async def read_json(store: Store, key: str, kind: type[T]) -> T | None:
    """None also if it cannot be understood, since the next scrub replaces it."""
    with suppress(Missing, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(await store.get(key), type=kind)
    return None


async def last_scrub(store: Store) -> Scrubbed | None:
    """The last scrub of the whole store that ran to its end."""
    return await read_json(store, LAST_KEY, Scrubbed)
