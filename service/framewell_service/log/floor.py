"""The rising floor of a log, below which `gc` may delete entries, roots and pages.

Floors are numbered, made with put-if-absent and never deleted, so that two `gc` runs cannot lower one.
Every process looks for a new floor each few seconds, so this is also where damage is recorded.
"""

import math
import secrets
import time
import zlib
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from framewell_service.errors import NewerFormat, Unavailable
from framewell_service.keys import spread
from framewell_service.log.create import create_once
from framewell_service.log.entry import Tip
from framewell_service.log.record import VERSION, LogDamaged, fetch
from framewell_service.log.search import last_where
from framewell_service.outage_lock import OutageLock
from framewell_service.store import Store

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def elapsed() -> float:
    """A steady clock that keeps counting while the machine sleeps."""
    return time.clock_gettime(_CLOCK)


class Damage(msgspec.Struct, frozen=True):
    key: str
    fault: str
    witness: Tip
    """The furthest point that the log was known to have reached. A repair must get back to it."""


class Floor(msgspec.Struct, frozen=True):
    """The root numbered `root` holds the rows at `position`. The entry at `position` itself stays."""

    version: int = VERSION
    number: int = 0
    position: int = 0
    commit: str = ""
    root: int = 0
    snapshot: str = ""
    """Format 1 has no root. Its rows are in `parts` snapshot records with this nonce."""
    parts: int = 0
    time: float = 0
    damage: Damage | None = None
    """While this is set, the log is neither read, written nor collected."""
    nonce: str = ""
    crc: int = 0


def _crc(floor: Floor) -> int:
    return zlib.crc32(msgspec.json.encode(replace(floor, crc=0)))


def _stamped(floor: Floor, number: int) -> Floor:
    new = replace(floor, version=VERSION, number=number, time=time.time(), nonce=secrets.token_hex(8))
    return replace(new, crc=_crc(new))


def _parse(key: str, data: bytes) -> Floor:
    floor = msgspec.json.decode(data, type=Floor)
    if floor.version > VERSION:
        raise NewerFormat(key, floor.version, VERSION)
    if floor.version > 1 and floor.crc != _crc(floor):
        raise ValueError("it fails its CRC")
    return floor


class Floors:
    def __init__(self, store: Store, log: str, period: float, clock: Callable[[], float]) -> None:
        self._store = store
        self._log = log
        self.period = period
        self._clock = clock
        self.known = Floor()
        """The newest that this process has seen, however long ago."""
        self._read_at = -math.inf
        self._reading = OutageLock()

    def key(self, number: int) -> str:
        return spread(f"floor.{self._log}.{number}")

    def learn(self, floor: Floor, read_at: float = -math.inf) -> None:
        """Take note of a floor. Give `read_at` only if it was the newest at that time."""
        self.known = max(self.known, floor, key=lambda known: known.number)
        self._read_at = max(self._read_at, read_at)

    async def current(self) -> Floor:
        """A floor read so recently that nothing at or above it can have been deleted yet.

        Raises if the log is recorded as damaged. That is asked anew each time, so a repair counts at once.
        """
        if self.known.damage:
            await self.refresh()
        for _ in range(4):
            if self._is_fresh():
                if damage := self.known.damage:
                    raise LogDamaged(damage.key, damage.fault)
                return self.known
            async with self._reading:
                if not self._is_fresh():
                    await self.refresh()
        raise Unavailable("The store is answering too slowly to be trusted. Try again.")

    @property
    def at_hand(self) -> Floor | None:
        """`current`, if that would neither wait nor raise."""
        return self.known if self._is_fresh() and not self.known.damage else None

    def _is_fresh(self) -> bool:
        return self._clock() - self._read_at < self.period / 2

    async def refresh(self) -> Floor:
        started, floor = self._clock(), self.known
        if (newest := await last_where(self.exists, floor.number)) > floor.number:
            floor = await self.read(newest)
        self.learn(floor, started)
        return self.known

    async def exists(self, number: int) -> bool:
        return await self._store.stat(self.key(number)) is not None

    async def read(self, number: int) -> Floor:
        key = self.key(number)
        if (floor := await fetch(self._store, key, partial(_parse, key))) is None:
            raise LogDamaged(key, "is missing")
        return floor

    async def publish(self, floor: Floor) -> bool:
        """Store `floor`, a changed copy of the newest, as the next. False if another came first."""
        new = _stamped(floor, floor.number + 1)
        if won := await create_once(self._store, self.key(new.number), msgspec.json.encode(new)):
            self.learn(new)
        await self.refresh()
        return won

    async def replace_lost(self, number: int, floor: Floor) -> None:
        """The search for the newest floor would stop at a missing number."""
        await self._store.put(self.key(number), msgspec.json.encode(_stamped(floor, number)))
