"""Checking one object against its record, and naming the frames that its damage costs."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from framewell.model.stream_format import HAS_CRC
from framewell.model.time import format_ns
from framewell_service.errors import Damaged, Unavailable
from framewell_service.index import Reader
from framewell_service.keys import object_key
from framewell_service.maintenance.frames_in_use import frames_in_use, segments_using
from framewell_service.objects.copied_crc import read_copied_crc
from framewell_service.objects.reading import RUN_BYTES, next_run
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.restoring import Pace
from framewell_service.root import read_root
from framewell_service.services import Services
from framewell_service.store import Stat

_READS_AT_ONCE = 8
_FRAMES_AT_ONCE = 4096

Mend = Callable[[StoredObject, Pace], Awaitable[bool]]
"""Reads an object, and mends it if it must. False unless it is then known to be whole."""


class Verdict(NamedTuple):
    has_crc: bool
    """Whether a checksum was compared, and not only the size."""
    suspects: set[int]
    """The offsets of the frames in each read that failed."""
    fault: str | None
    """What is wrong with the object as a whole."""


def _runs(stored: StoredObject) -> Iterator[list[Frame]]:
    if not stored.columns:
        whole = stored.whole()
        yield [whole if stored.crc32c is None else replace(whole, flags=HAS_CRC, crc=stored.crc32c)]
        return
    indexes = range(len(stored.table))
    for first in indexes[::_FRAMES_AT_ONCE]:
        frames, at = stored.table.frames(indexes[first : first + _FRAMES_AT_ONCE], 0, stored), 0
        while at < len(frames):
            yield (run := next_run(frames, at, RUN_BYTES)[0])
            at += len(run)


class MediaCheck:
    def __init__(self, services: Services, rate: int | None, *, quick: bool, mend: Mend | None) -> None:
        """`rate` is in bytes a second."""
        self._mend = mend
        self._services = services
        self._rate = rate
        self._quick = quick
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        self._paid_until = 0.0

    async def check(self, stored: StoredObject, *, was_damaged: bool) -> Verdict:
        key, record = object_key(stored.name), stored
        if stored.crc32c is None and not stored.columns:
            crc = await read_copied_crc(self._services.store, self._services.root, stored)
            stored = replace(stored, crc32c=crc)
        stat, fault = await self._stat(stored)
        if (
            stat
            and not fault
            and self._quick
            and not was_damaged
            and self._services.reader.etag_of(stored) in ("", stat.etag)
            # Another CRC proves nothing yet: an object that was mended has one, and its frames are right.
            and (stat.crc32c is None or stored.crc32c in (None, stat.crc32c))
        ):
            return Verdict(None not in (stat.crc32c, stored.crc32c), set(), None)

        if self._mend:
            async with self._reads:
                if await self._mend(record, self._pace):
                    return Verdict(True, set(), None)
            # It may be back all the same, with damage only in frames that have been deleted.
            _, fault = await self._stat(stored)
        suspects, has_crc, runs = set[int](), True, _runs(stored)
        while some := list(islice(runs, _READS_AT_ONCE)):
            for run, error in zip(some, await asyncio.gather(*map(self._read, some)), strict=True):
                has_crc &= all(frame.flags & HAS_CRC for frame in run)
                suspects.update(frame.offset for frame in (run if error else ()))
        if suspects and not stored.columns:
            fault = fault or "is not what was first written"
        return Verdict(has_crc, suspects, fault and f"The object {key} {fault}.")

    async def faults_in(self, flow: Reader, stored: StoredObject, verdict: Verdict) -> AsyncIterator[str]:
        """A damaged frame that the flow has deleted is no fault."""
        named = set[int]()
        async for frame in frames_in_use(flow, stored.name):
            is_suspect = frame.offset in verdict.suspects and frame.timestamp not in named
            if is_suspect and (error := await self._read([frame])):
                named.add(frame.timestamp)
                yield str(error)
        # No frame shows a lost initialisation object, or a file that is cut after its last frame.
        if verdict.fault and not named:
            async for _ in segments_using(flow, stored.name):
                yield verdict.fault
                return

    async def _stat(self, stored: StoredObject) -> tuple[Stat | None, str | None]:
        """With what that alone shows to be wrong."""
        try:
            stat = await self._services.store.stat(object_key(stored.name))
        except Unavailable:
            await read_root(self._services.store)
            stat = None
        if stat is None:
            return None, "is missing or cannot be read"
        return stat, None if stat.size == stored.size else f"has {stat.size} bytes, not {stored.size}"

    async def _read(self, run: list[Frame]) -> Damaged | None:
        reader = self._services.reader
        try:
            async with self._reads:
                if run[0].size > RUN_BYTES:
                    async for chunk in reader.chunks(run[0]):
                        await self._pace(len(chunk))
                else:
                    await self._pace(sum(frame.size for frame in run))
                    await reader.load(run)
        except Damaged as fault:
            return fault
        except Unavailable as error:
            # This raises if the whole store is away. If it is not, the fault is here, as with a bad sector.
            await read_root(self._services.store)
            at, key = format_ns(run[0].timestamp), object_key(run[0].object.name)
            return Damaged(f"The frame at {at}, in {key}, cannot be read. {error}")
        return None

    async def _pace(self, size: int) -> None:
        if self._rate:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now) + size / self._rate
            await asyncio.sleep(self._paid_until - now)
