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
from framewell_service.objects.copied_crc import read_copied_crc
from framewell_service.objects.reading import RUN_BYTES, next_run
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.restoring import Pace
from framewell_service.objects.rows import uses_of
from framewell_service.root import read_root
from framewell_service.services import Services
from framewell_service.timeline import rows
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.timeline import Timeline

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
        key, fault, record = object_key(stored.name), None, stored
        if stored.crc32c is None and not stored.columns:
            crc = await read_copied_crc(self._services.store, self._services.root, stored)
            stored = replace(stored, crc32c=crc)
        try:
            stat = await self._services.store.stat(key)
        except Unavailable:
            await read_root(self._services.store)
            stat = None
        if stat is None or stat.size != stored.size:
            fault = f"has {stat.size} bytes, not {stored.size}" if stat else "is missing or cannot be read"
        elif (
            self._quick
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
        named, is_used = set[int](), False
        async for page in flow.pages(uses_of(stored.name, 256)):
            for value in filter(None, await flow.get_many([rows.segment_key_of_use(key) for key, _ in page])):
                segment, is_used = rows.decode_segment(value), True
                async for frames in decode_order(Timeline(flow), segment.start, segment.end):
                    for frame in frames:
                        is_suspect = frame.object.name == stored.name and frame.offset in verdict.suspects
                        if (
                            is_suspect
                            and frame.timestamp not in named
                            and (error := await self._read([frame]))
                        ):
                            named.add(frame.timestamp)
                            yield str(error)
        # No frame shows a lost initialisation object, or a file that is cut after its last frame.
        if is_used and verdict.fault and not named:
            yield verdict.fault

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
