"""A frame that is written again mends its stored copy, if that is damaged or missing.

The object is written anew under its own key. No row changes, so every flow that uses it is mended at once.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from logging import getLogger

from framewell.model import stream_format
from framewell.model.crc import RunningCrc
from framewell.model.stream_format import HAS_CRC, HAS_DTS
from framewell.model.time import format_ns
from framewell_service.errors import Damaged, DigestMismatch, ServiceError, Unavailable
from framewell_service.keys import object_key
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.urls import header_safe
from framewell_service.store import Bytes, Changed, Exists, Missing, Store
from framewell_service.transfer import Transfer
from framewell_service.transfer.chunks import ChunkReader

Pair = tuple[Frame, Frame]
"""A new frame, and the stored one whose timing, size and CRC it has."""

_logger = getLogger(__name__)
_ZEROS = memoryview(bytes(64 << 10))
_SLOWEST_BYTES_PER_SECOND = 1_000_000


def lease_key(name: str) -> str:
    """Named like the probes of start-up, so that `gc` collects one that a dead process left."""
    return f"{object_key(name)[:2]}/probe-mending-{name}"


@asynccontextmanager
async def lease(store: Store, stored: StoredObject) -> AsyncIterator[None]:
    """Race: two processes mend different frames of one object, and the later write undoes the earlier."""
    key, seconds = lease_key(stored.name), 60 + stored.size / _SLOWEST_BYTES_PER_SECOND
    busy = Unavailable(f"{object_key(stored.name)} is being mended. Try again shortly.")
    try:
        await store.create(key, b"")
    except Exists:
        if (held := await store.stat(key)) and time.time() - held.modified > 2 * seconds:
            await store.delete(key)  # Its holder died.
        raise busy from None
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise busy from None
    finally:
        with suppress(ServiceError):
            await store.delete(key)


class Mender:
    def __init__(self, store: Store, transfer: Transfer, reader: FrameReader) -> None:
        self._store = store
        self._transfer = transfer
        self._reader = reader
        self._one_at_a_time = asyncio.Lock()

    async def compare(self, pairs: Sequence[Pair], container: str) -> list[bool]:
        """Whether the frames of each pair have the same bytes, once the stored ones have been mended."""
        with suppress(Damaged):
            return await self._reader.compare(pairs)
        if arrived_damaged := await self._reader.damaged_among([new for new, _ in pairs]):
            frame = pairs[min(arrived_damaged)][0]
            if frame.flags & HAS_CRC:
                raise DigestMismatch(
                    f"The new bytes of the frame at {format_ns(frame.timestamp)} do not match its CRC. "
                    "Send them again."
                )
        # Without a CRC on both, nothing shows that the new bytes are the ones that were lost.
        provable = [(new, old) for new, old in pairs if new.flags & old.flags & HAS_CRC]
        by_object: defaultdict[str, list[Pair]] = defaultdict(list)
        async with self._one_at_a_time:
            for at in sorted(await self._reader.damaged_among([old for _, old in provable])):
                by_object[provable[at][1].object.name].append(provable[at])
            for patches in by_object.values():
                await self._mend(sorted(patches, key=lambda pair: pair[1].offset), container)
        return await self._reader.compare(pairs)

    async def _mend(self, patches: list[Pair], container: str) -> None:
        stored, crc = patches[0][1].object, RunningCrc()
        key = object_key(stored.name)
        changed = Unavailable(f"The bytes of {key} changed while it was being mended. Send the frames again.")

        async def checked() -> AsyncIterator[Bytes]:
            async with aclosing(self._mended(patches)) as chunks:
                async for chunk in chunks:
                    yield chunk
            if crc.value != expected.value:
                raise changed

        async with lease(self._store, stored):
            try:
                # The bytes that stay are read twice, so that a bit flipped in one read is never stored.
                expected = RunningCrc()
                async with aclosing(self._mended(patches)) as chunks:
                    async for chunk in chunks:
                        expected.update(chunk)
                await self._transfer.upload(key, checked(), stored.size, header_safe(container), crc=crc)
            except (Missing, Changed):
                raise changed from None
        _logger.warning("Mended %d of the frames in %s, which were damaged or missing.", len(patches), key)

    async def _mended(self, patches: list[Pair]) -> AsyncGenerator[Bytes]:
        """The object's bytes, with the new frames in the old ones' places."""
        stored, at = patches[0][1].object, 0
        async with (
            aclosing(self._background(stored, patches[0][0].object)) as chunks,
            aclosing(self._reader.each([new for new, _ in patches])) as loaded,
        ):
            background = ChunkReader(chunks)
            for new, old in patches:
                data = await anext(loaded)
                if old.offset < at:  # A frame table may use the same bytes twice.
                    continue
                async for piece in background.pieces(old.offset - at):
                    yield piece
                await background.skip(old.size)
                at = old.offset + old.size
                if data is not None:
                    yield data
                else:
                    async with aclosing(self._reader.chunks(new)) as large:
                        async for chunk in large:
                            yield chunk
            async for piece in background.pieces(stored.size - at):
                yield piece

    async def _background(self, stored: StoredObject, new: StoredObject) -> AsyncGenerator[Bytes]:
        """The best that is known of the whole object: what is left of it, then a stand-in for the rest."""
        found = await self._store.stat(object_key(stored.name))
        identical = stored.crc32c is not None and (stored.size, stored.crc32c) == (new.size, new.crc32c)
        left = 0 if identical or found is None else min(found.size, stored.size)
        sources = [(stored, 0, left)]
        if identical or (stored.size, stored.columns) == (new.size, new.columns):
            sources.append((new, left, stored.size))
            left = stored.size
        for source, start, end in sources:
            reading = self._transfer.read(object_key(source.name), start, end - start, cached=False)
            async with aclosing(reading) as chunks:
                async for chunk in chunks:
                    yield chunk
        if left < stored.size:
            blank = ChunkReader(_blank(stored))
            await blank.skip(left)
            async for piece in blank.pieces(stored.size - left):
                yield piece


async def _blank(stored: StoredObject) -> AsyncIterator[Bytes]:
    """The object with zeros for its frames, which fail their CRCs until they too are written again."""
    frames = stored.table.frames(range(len(stored.table)), 0, stored)
    header, at = stream_format.FRAME_RECORD.size, len(stream_format.OPENING)
    is_stream = True
    for frame in frames:
        is_stream &= frame.offset == at + header
        at = frame.offset + frame.size
    is_stream &= at + len(stream_format.CLOSING) == stored.size
    if not is_stream and sum(frame.size for frame in frames) < stored.size:
        raise Damaged(
            f"The object {object_key(stored.name)} is missing or cut short, and held more than its frames, "
            "as a media file does. Write the same file again, or restore it from a backup."
        )
    if is_stream:
        yield stream_format.OPENING
    for f in frames:
        if is_stream:
            dts = f.dts if f.flags & HAS_DTS else 0
            yield stream_format.frame_header(f.size, f.flags, f.timestamp, f.duration, dts, f.crc)
        for start in range(0, f.size, len(_ZEROS)):
            yield _ZEROS[: f.size - start]
    if is_stream:
        yield stream_format.CLOSING
