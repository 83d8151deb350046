"""Remuxing an object when it is first needed, and keeping the result.

A result is only a cache. One that is missing or damaged is made again, and no log names it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from framewell.model.remuxed import Remuxed
from framewell.model.stream_format import HAS_CRC
from framewell_service.errors import Damaged, Gone, StoreFull, Unavailable, Undecodable
from framewell_service.index.background import SharedTasks
from framewell_service.keys import object_key
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.remux_names import RemuxName, remux_key
from framewell_service.pool import Pool
from framewell_service.remuxing.result import Result, Track, encode_result, read_result
from framewell_service.settings import MIB
from framewell_service.store import Bytes, Changed, Missing, Store
from framewell_service.transfer import Transfer

LARGEST_OBJECT = 256 * MIB
_RESULTS_BYTES = 32 * MIB
_UNKEPT_BYTES = LARGEST_OBJECT + 64 * MIB
_TRUST_SECONDS = 600
"""Another process, with another FFmpeg, may have replaced the result by then."""
_REFUSAL_SECONDS = 30
_FRESH_SECONDS = 5
_CURE = "Ask for a range without that segment. `framewell get` fetches it as it is."

_logger = logging.getLogger(__name__)


class _Known(NamedTuple):
    result: Result
    made: float = -_FRESH_SECONDS
    """When this process made it, if it did."""


def _weight(known: _Known) -> int:
    """The tables as they were stored, and as they are used."""
    return min(4096 + 3 * known.result.index_end, _RESULTS_BYTES)


async def _each(pieces: Sequence[Bytes]) -> AsyncIterator[Bytes]:
    for piece in pieces:
        for at in range(0, len(piece), MIB):
            yield memoryview(piece)[at : at + MIB]


def _checked_whole(stored: StoredObject) -> Frame:
    """With its CRC, if one is known: damage that got into a remux would be given good CRCs, and be kept."""
    frame = stored.whole()
    if stored.crc32c is not None:
        frame.flags, frame.crc = HAS_CRC, stored.crc32c
    return frame


class Results:
    """`reader` reads the segments. Without `may_write`, results are kept only in memory."""

    def __init__(
        self,
        store: Store,
        transfer: Transfer,
        reader: FrameReader,
        records_of: Callable[[str], AsyncGenerator[tuple[StoredObject, str]]],
        pool: Pool,
        at_once: int,
        may_write: bool,
    ) -> None:
        self._store = store
        self._transfer = transfer
        self._reader = reader
        self._records_of = records_of
        self._pool = pool
        self._may_write = may_write
        # A long range waits here, and not in the pool's queue, which it would fill for everybody.
        self._turns = asyncio.Semaphore(at_once)
        # All by the name of the segment's object.
        self._known: TTLCache[str, _Known] = TTLCache(_RESULTS_BYTES, _TRUST_SECONDS, getsizeof=_weight)
        self._unkept: LRUCache[str, dict[str, memoryview]] = LRUCache(
            _UNKEPT_BYTES, lambda tracks: min(sum(map(len, tracks.values())), _UNKEPT_BYTES)
        )
        self._refusals: TTLCache[str, str] = TTLCache(1024, _REFUSAL_SECONDS)
        self._suspects: LRUCache[str, bool] = LRUCache(1024)
        self._loading = SharedTasks[Result]()

    async def of(self, source: StoredObject, prefix: StoredObject | None, what: str) -> Result:
        """`prefix` has the parameters that `source` lacks. `what` begins the message of `Undecodable`."""
        known = self._known.get(source.name)
        if known and (known.result.tracks or not prefix):
            return known.result
        if refusal := self._refusals.get(source.name):
            raise Undecodable(refusal)
        key = source.name, prefix.name if prefix else ""
        # A request that times out leaves its work done, so that its repeat gets further.
        return await self._loading.run(key, lambda: self._load(source, prefix, what))

    async def track(self, name: RemuxName) -> tuple[Result, Track]:
        """By the name alone, as a signed URL gives it."""
        known = self._known.get(name.source)
        result = known.result if known else await self._kept(name.source)
        if not (result and result.tracks):
            prefix = await self._record(name.prefix) if name.prefix else None
            result = await self.of(await self._record(name.source), prefix, f"Object {name.source}")
        track = result.track(name.track)
        if track is None or RemuxName.parse(track.object.name).crc != name.crc:
            self._known.pop(name.source, None)
            raise Unavailable(f"Object {name.source} has been remuxed anew. Ask for its frames again.")
        return result, track

    async def read(self, name: RemuxName, start: int, end: int, *, cached: bool) -> AsyncGenerator[Bytes]:
        """Some of a track's bytes, unchecked."""
        for _ in range(3):
            result, track = await self.track(name)
            if tracks := self._unkept.get(name.source):
                async for chunk in _each([tracks[name.track][start:end]]):
                    yield chunk
                return
            at = result.index_end + track.offset + start
            with suppress(Missing, Changed):
                async with aclosing(
                    self._transfer.read(remux_key(name.source), at, end - start, cached=cached)
                ) as chunks:
                    async for chunk in chunks:
                        start += len(chunk)
                        yield chunk
                return
            self._discard(name.source)
        raise Unavailable(f"The remux of object {name.source} keeps being removed. Try again in a moment.")

    def suspect(self, name: RemuxName) -> None:
        """For bytes that failed their CRC. The next read makes them again, unless they are new."""
        self._transfer.forget(remux_key(name.source))
        known = self._known.get(name.source)
        if not known or time.monotonic() - known.made > _FRESH_SECONDS:
            self._discard(name.source)

    def close(self) -> None:
        self._loading.cancel()

    def _discard(self, source: str) -> None:
        self._known.pop(source, None)
        self._suspects[source] = True

    async def _record(self, name: str) -> StoredObject:
        async with aclosing(self._records_of(name)) as records:
            async for stored, _ in records:
                return stored
        raise Gone(f"The segment that had object {name} has been removed. Ask for the flow's frames again.")

    async def _kept(self, source: str) -> Result | None:
        if source in self._suspects or not (kept := await read_result(self._store, source)):
            return None
        self._unkept.pop(source, None)
        self._known[source] = _Known(kept)
        return kept

    async def _load(self, source: StoredObject, prefix: StoredObject | None, what: str) -> Result:
        if kept := await self._kept(source.name):
            return kept
        async with self._turns:
            try:
                remuxed = await self._remux(source, prefix, what)
            except Undecodable as error:
                refusal = self._refusals[source.name] = f"{error} {_CURE}"
                raise Undecodable(refusal) from None
            result, pieces = encode_result(remuxed, source.name, prefix.name if prefix else "")
            self._unkept.pop(source.name, None)
            if result.tracks and not await self._keep(source.name, pieces):
                self._unkept[source.name] = {track.name: track.data for track in remuxed.tracks}
        self._suspects.pop(source.name, None)
        self._known[source.name] = _Known(result, time.monotonic())
        return result

    async def _remux(self, source: StoredObject, prefix: StoredObject | None, what: str) -> Remuxed:
        objects = [prefix, source] if prefix else [source]
        if sum(stored.size for stored in objects) > LARGEST_OBJECT:
            raise Undecodable(
                f"{what} has over {LARGEST_OBJECT // MIB} MiB, which is too much to remux. "
                "`framewell ingest` can store it so that it plays."
            )

        async def data() -> AsyncGenerator[Bytes]:
            for stored in objects:
                try:
                    async with aclosing(self._reader.chunks(_checked_whole(stored))) as chunks:
                        async for chunk in chunks:
                            yield chunk
                except Damaged:
                    raise Damaged(
                        f"{what} cannot be read: {object_key(stored.name)} is missing or damaged. "
                        "Run `framewell scrub`, and restore that object from a backup."
                    ) from None

        skip = prefix.size if prefix else 0
        return await self._pool.run(
            "framewell.media.remuxing:remux", skip, data=data(), returns=Remuxed, what=what
        )

    async def _keep(self, source: str, pieces: Sequence[Bytes]) -> bool:
        if not self._may_write:
            return False
        try:
            size = sum(map(len, pieces))
            await self._transfer.upload(remux_key(source), _each(pieces), size, "application/octet-stream")
        except (StoreFull, Unavailable) as error:
            _logger.warning("The remux of object %s is kept only in memory. %s", source, error)
            return False
        return True
