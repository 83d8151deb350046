"""Storing frames that come through the service: the object first, then the log entry."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from framewell.model import stream_format
from framewell.model.crc import ObjectCrc, RunningCrc, combine
from framewell.model.rate import place_on_grid
from framewell.model.stream_format import DISCARD, HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME
from framewell.model.time import format_ns
from framewell_service.errors import DigestMismatch, TooSlow
from framewell_service.index import Transaction
from framewell_service.keys import new_object_name, object_key, origin_of
from framewell_service.store import Bytes, Store
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.frame import Row, StoredObject, check_times, tabled_object
from framewell_service.timeline.placing import Placement
from framewell_service.timeline.segment import Window
from framewell_service.timeline.urls import header_safe
from framewell_service.transfer import Transfer

BUFFERED_BYTES = 512 << 10
"""A frame up to this size is read whole before it is stored. A larger one is streamed."""
DEADLINE_MARGIN = 120
"""Registration closes this long before an upload's deadline, so that its commit lands before it."""
_SLOWEST_BYTES_PER_SECOND = 100_000


class Timing(NamedTuple):
    timestamp: int
    duration: int
    dts: int
    flags: int


def timing_on(flow: Flow, timestamp: int, duration: int, dts: int, flags: int) -> Timing:
    """A frame's checked times, on the flow's grid if it has no duration of its own."""
    if not flags & HAS_DURATION:
        check_times(timestamp)
        timestamp, duration = place_on_grid(timestamp, flow.head.rate)
    check_times(timestamp, duration)
    if flags & HAS_DTS:
        check_times(dts)
    else:
        dts = 0
    return Timing(timestamp, duration, dts, flags & (KEYFRAME | DISCARD | HAS_DTS) | HAS_DURATION)


def check_deadline(name: str) -> None:
    # Race: `gc` may delete an unregistered object once its deadline has passed.
    origin = origin_of(name)
    if origin is None or time.time() + DEADLINE_MARGIN > origin.deadline:
        raise TooSlow(f"The upload of object {name} has expired. Upload it again.")


def wrong_crc(timestamp: int, claimed: int, found: int) -> DigestMismatch:
    return DigestMismatch(
        f"The frame at {format_ns(timestamp)} arrived with CRC-32C {found}, not the {claimed} that was sent "
        "with it. Send it again."
    )


def place_new(flow: Flow, stored: StoredObject, *, whole: bool) -> Placement:
    """Place all the frames of an object that this process has just stored."""

    async def admit(_: Transaction) -> Mapping[str, StoredObject]:
        check_deadline(stored.name)
        return {stored.name: stored}

    return Placement(flow, Window.onto(stored, stored.start, stored.end), admit, whole=whole)


class FrameWriter:
    def __init__(self, store: Store, transfer: Transfer) -> None:
        self._store = store
        self._transfer = transfer

    async def store_frames(self, flow: Flow, frames: Sequence[tuple[Timing, int, Bytes]]) -> StoredObject:
        """One object for frames with their CRCs and bytes. Only the default container holds several."""
        container = flow.writable_container()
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
        name = _new_name(flow, 0)
        stat = await self._store.put(object_key(name), b"".join(pieces), header_safe(container), whole.value)
        return tabled_object(name, stat.size, stat.etag, whole.value, rows)

    async def store_large_frame(
        self, flow: Flow, timing: Timing, chunks: AsyncIterator[Bytes], size: int, claimed_crc: int | None
    ) -> StoredObject:
        container = flow.writable_container()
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
            crc_before = whole.value
            async for chunk in chunks:
                yield chunk
            crc = combine(crc_before, whole.value, size)
            if claimed_crc not in (None, crc):
                raise wrong_crc(timing.timestamp, claimed_crc or 0, crc)
            if after:
                yield after

        name = _new_name(flow, size)
        stat = await self._transfer.upload(
            object_key(name), content(), len(before) + size + len(after), header_safe(container), crc=whole
        )
        return tabled_object(name, stat.size, stat.etag, whole.value, [_row(timing, crc, len(before), size)])


def upload_lifetime(size: int) -> float:
    return 5 * DEADLINE_MARGIN + size / _SLOWEST_BYTES_PER_SECOND


def _new_name(flow: Flow, size: int) -> str:
    return new_object_name(flow.incarnation, upload_lifetime(size))


def _row(timing: Timing, crc: int, offset: int, size: int) -> Row:
    return timing.timestamp, timing.duration, timing.dts, timing.flags | HAS_CRC, crc, offset, size
