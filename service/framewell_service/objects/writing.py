"""Objects that the service makes of frames that come through it."""

from collections.abc import AsyncIterator, Sequence

from framewell.model import stream_format
from framewell.model.buffers import Chunk
from framewell.model.crc import ObjectCrc, RunningCrc, combine, crc32c
from framewell.model.stream_format import HAS_CRC
from framewell.model.time import format_ns
from framewell_service.errors import DigestMismatch
from framewell_service.keys import object_key
from framewell_service.objects.allocation import allocate
from framewell_service.objects.record import Row, StoredObject, Timing
from framewell_service.objects.urls import header_safe
from framewell_service.store import Bytes, Stat, Store
from framewell_service.transfer import Transfer
from framewell_service.transfer.upload import inflow_source

BUFFERED_BYTES = 512 << 10
"""A frame up to this size is read whole before it is stored. A larger one is streamed."""


def wrong_crc(timestamp: int, claimed: int, found: int) -> DigestMismatch:
    return DigestMismatch(
        f"The frame at {format_ns(timestamp)} arrived with CRC-32C {found}, not the {claimed} that was sent "
        "with it. Send it again."
    )


class ObjectWriter:
    def __init__(self, store: Store, transfer: Transfer) -> None:
        self._store = store
        self._transfer = transfer

    async def store(self, owner: str, container: str, data: Chunk) -> tuple[str, Stat, int]:
        """An object that a client has made. Returns its name, what the store says of it, and its CRC."""
        name, crc = allocate(owner), crc32c(data)
        return name, await self._store.put(object_key(name), data, header_safe(container), crc), crc

    async def store_frames(
        self, owner: str, container: str, frames: Sequence[tuple[Timing, int, Bytes]]
    ) -> StoredObject:
        """One object for frames with their CRCs and bytes. Only the default container holds several."""
        rows: list[Row] = []
        pieces: list[Bytes]
        whole = ObjectCrc()
        if container == stream_format.MEDIA_TYPE:
            pieces, offset = [stream_format.OPENING], len(stream_format.OPENING)
            whole.add(stream_format.OPENING)
            for (timestamp, duration, dts, flags), crc, data in frames:
                size, flags = len(data), flags | HAS_CRC
                header = stream_format.frame_header(size, flags, timestamp, duration, dts, crc)
                pieces += header, data
                whole.add(header)
                whole.add(data, crc)
                offset += stream_format.FRAME_RECORD.size
                rows.append((timestamp, duration, dts, flags, crc, offset, size))
                offset += size
            pieces.append(stream_format.CLOSING)
            whole.add(stream_format.CLOSING)
        else:
            ((timing, crc, data),) = frames
            pieces, rows = [data], [_row(timing, crc, 0, len(data))]
            whole.add(data, crc)
        name = allocate(owner)
        stat = await self._store.put(object_key(name), b"".join(pieces), header_safe(container), whole.value)
        return StoredObject.of(name, stat, whole.value).with_frames(rows)

    async def store_large_frame(
        self,
        owner: str,
        container: str,
        timing: Timing,
        chunks: AsyncIterator[Bytes],
        size: int,
        claimed_crc: int | None,
    ) -> StoredObject:
        before = after = b""
        if container == stream_format.MEDIA_TYPE:
            flags = timing.flags if claimed_crc is None else timing.flags | HAS_CRC
            header = stream_format.frame_header(size, flags, *timing[:3], claimed_crc or 0)
            before, after = stream_format.OPENING + header, stream_format.CLOSING
        whole, crc = RunningCrc(), 0

        async def content() -> AsyncIterator[Bytes]:
            nonlocal crc
            if before:
                yield before
            async for chunk in chunks:
                yield chunk
            crc = combine(crc32c(before), whole.value, size)
            if claimed_crc not in (None, crc):
                raise wrong_crc(timing.timestamp, claimed_crc or 0, crc)
            if after:
                yield after

        name = allocate(owner, size=size)
        stat = await self._transfer.upload(
            object_key(name),
            content(),
            len(before) + size + len(after),
            header_safe(container),
            crc=whole,
            source=inflow_source(chunks),
        )
        return StoredObject.of(name, stat, whole.value).with_frames([_row(timing, crc, len(before), size)])


def _row(timing: Timing, crc: int, offset: int, size: int) -> Row:
    return timing.timestamp, timing.duration, timing.dts, timing.flags | HAS_CRC, crc, offset, size
