"""Objects on their way in: what they hold, and how they reach the store."""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec

from framewell.model import stream_format
from framewell.model.buffers import KIB, MIB, Chunk, slice_chunks
from framewell.model.crc import ObjectCrc, crc32c
from framewell.model.errors import BadRequest, FramewellError, Unavailable
from framewell.model.frame import FrameRow
from framewell.model.segment_header import stated_crc
from framewell.model.time import MAX_NS, MIN_NS, Time, Timestamp, format_ns, to_ns
from framewell.transport.http import CannotConnect, Untrusted
from framewell.transport.service import Service, error_of, until_intact

# S3's limits.
_MAX_PARTS, _SMALLEST_PART, _LARGEST_PART = 10_000, 5 * MIB, 5 << 30
_SMALL_CHUNK = 32 * KIB
_CHUNKS_JOINED = 64


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of a frame table, as it is sent."""

    timestamp: str
    offset: int
    size: int
    crc32c: int
    duration: str | None = None
    keyframe: bool = True
    dts: str | None = None
    discard: bool = False
    gradual: bool = False


def _in_range(timestamp: Time) -> int:
    ns = to_ns(timestamp)
    if not MIN_NS <= ns <= MAX_NS:
        raise ValueError(f"{format_ns(ns)} is out of range: a frame's times must fit in 64-bit nanoseconds.")
    return ns


def describe(
    timestamp: Time,
    size: int,
    crc: int,
    duration: str | Timestamp | None,
    keyframe: bool,
    dts: Time | None,
) -> tuple[Row, bytes]:
    """A frame's row, with no offset yet, and its header in the stream format."""
    ns = _in_range(timestamp)
    row = Row(format_ns(ns), 0, size, crc, None, bool(keyframe))
    flags = stream_format.HAS_CRC | stream_format.KEYFRAME if keyframe else stream_format.HAS_CRC
    duration_ns = dts_ns = 0
    if duration is not None:
        duration_ns = _in_range(duration)
        if duration_ns < 0:
            raise ValueError(f"The frame at {row.timestamp} has a negative duration, {duration}.")
        row.duration = format_ns(duration_ns)
        flags |= stream_format.HAS_DURATION
    if dts is not None:
        dts_ns = _in_range(dts)
        row.dts = format_ns(dts_ns)
        flags |= stream_format.HAS_DTS
    return row, stream_format.frame_header(size, flags, ns, duration_ns, dts_ns, crc)


@dataclass(eq=False)
class NewObject:
    chunks: list[Chunk] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    size: int = 0
    packed: bool = False
    """Whether it is in the stream format, and so can also be sent as a stream."""
    timerange: str | None = None
    ts_offset: str | None = None
    upload: dict[str, Any] | None = None
    """The parts that it went up in, which the service joins as it registers the object."""
    long_frames: list[tuple[int, ObjectCrc]] = field(default_factory=list)
    """The offset of each frame that a part may end in, with the notes taken along with its CRC."""

    @classmethod
    def for_frames(cls, packed: bool) -> NewObject:
        return cls([stream_format.OPENING], [], len(stream_format.OPENING), True) if packed else cls()

    @classmethod
    def from_table(cls, chunks: list[Chunk], rows: Sequence[FrameRow]) -> NewObject:
        new = cls(chunks, [], sum(map(len, chunks)))
        if not rows:
            raise ValueError("An object needs at least one row in its frame table.")
        # Most often each frame is a chunk, and slicing would pass over all the chunks for each.
        starting_at = dict(zip(accumulate(map(len, chunks), initial=0), chunks, strict=False))
        for given in rows:
            if not 0 <= given.offset <= given.offset + given.size <= new.size:
                raise ValueError(f"The row at {given.timestamp} lies outside the object's {new.size} bytes.")
            crc, chunk = 0, starting_at.get(given.offset, b"")
            for piece in (
                [chunk] if len(chunk) == given.size else slice_chunks(chunks, given.offset, given.size)
            ):
                crc = crc32c(piece, crc)
            row, _ = describe(given.timestamp, given.size, crc, given.duration, given.keyframe, given.dts)
            row.offset, row.discard, row.gradual = given.offset, bool(given.discard), bool(given.gradual)
            new.rows.append(row)
        return new

    def add(self, row: Row, header: bytes, data: Chunk, measured: ObjectCrc | None = None) -> None:
        row.offset = self.size + (len(header) if self.packed else 0)
        # No call or loop from here on: Python could raise KeyboardInterrupt at one, with half a frame added.
        self.chunks += (header, data) if self.packed else (data,)
        self.rows += (row,)
        self.long_frames += ((row.offset, measured),) if measured else ()
        self.size = row.offset + row.size

    def finish(self) -> None:
        if self.packed:
            self.chunks.append(stream_format.CLOSING)
            self.size += len(stream_format.CLOSING)

    @cached_property
    def crc(self) -> ObjectCrc:
        """Of the finished object. It is combined from the frames' CRCs, unless they are small."""
        crc = ObjectCrc()
        if self.size < _SMALL_CHUNK * len(self.chunks) and not self.long_frames:
            for at in range(0, len(self.chunks), _CHUNKS_JOINED):
                crc.add(b"".join(self.chunks[at : at + _CHUNKS_JOINED]))
            return crc
        known, long_frames = {(row.offset, row.size): row.crc32c for row in self.rows}, dict(self.long_frames)
        for chunk in self.chunks:
            if (measured := long_frames.get(crc.size)) and measured.size == len(chunk):
                crc.extend(chunk, measured)
            else:
                crc.add(chunk, known.get((crc.size, len(chunk))))
        return crc

    def segment(self, object_id: str) -> dict[str, Any]:
        optional = {"timerange": self.timerange, "ts_offset": self.ts_offset, "upload": self.upload}
        segment = {"object_id": object_id, "crc32c": self.crc.value, "frames": self.rows}
        if self.chunks and (header_crc := stated_crc(self.chunks[0])) is not None:
            segment["header_crc32c"] = header_crc
        return {**segment, **{k: v for k, v in optional.items() if v}}


class _Part(msgspec.Struct):
    offset: int
    size: int
    url: str
    headers: dict[str, str] = {}


class _Plan(msgspec.Struct):
    id: str
    object_id: str
    parts: list[_Part]
    md5: bool = False


class _StartAgain(Exception):
    """These URLs will never work, but others may."""

    def __init__(self, cause: FramewellError, unreachable: bool) -> None:
        self.cause, self.unreachable = cause, unreachable


class Uploads:
    """Sends one flow's objects, with a bound on the requests in flight."""

    def __init__(self, service: Service, flow_path: str) -> None:
        self._service = service
        self._path = f"{flow_path}/uploads"
        self._lanes = service.lanes()

    def _begin(self, new: NewObject, alone: bool) -> _Plan:
        service, size = self._service, new.size
        wish = service.tuning.upload_part_size(size, alone=alone)
        part_size = min(max(wish, _SMALLEST_PART, size // _MAX_PARTS + 1), _LARGEST_PART)
        asked, params = {"size": size, "part_size": part_size}, {"proxy": service.proxied or None}
        crcs = {"crc32c": new.crc.of_parts(new.chunks, part_size)}
        try:
            plan: _Plan = service.call("POST", self._path, params, asked | crcs, _Plan)
        except BadRequest as error:
            if "unknown field `crc32c`" not in error.summary:
                raise
            plan = service.call("POST", self._path, params, asked, _Plan)  # A service from before checksums.
        return plan

    def send(self, new: NewObject, *, alone: bool) -> str:
        """Returns the object's id."""
        service = self._service
        tries = 0
        while True:
            tries += 1
            plan = self._begin(new, alone)
            try:
                return self._carry_out(plan, new)
            except _StartAgain as failure:
                store = service.is_store(plan.parts[0].url)
                fell_back = store and (failure.unreachable or tries == 3) and service.fall_back()
                if tries >= (4 if fell_back else 3):
                    raise failure.cause from None

    def _carry_out(self, plan: _Plan, new: NewObject) -> str:
        new.upload = None
        if len(plan.parts) == 1:
            self._lanes.submit(self._put, plan.parts[0], new.chunks, plan.md5).result()
            return plan.object_id
        sent = [
            self._lanes.submit(self._put, part, slice_chunks(new.chunks, part.offset, part.size), plan.md5)
            for part in plan.parts
        ]
        try:
            etags = [part.result() for part in sent]
        except BaseException as error:
            running = [part for part in sent if not part.cancel()]
            if isinstance(error, Exception):  # Ctrl-C does not wait: the object is never committed
                wait(running)
            raise
        new.upload = {"id": plan.id, "etags": etags}
        return plan.object_id

    def _put(self, part: _Part, body: list[Chunk], with_md5: bool) -> str:
        service = self._service
        store = service.is_store(part.url)
        headers = {name: value for name, value in part.headers.items() if name.lower() != "content-length"}
        if with_md5:
            md5 = hashlib.md5(usedforsecurity=False)
            for chunk in body:
                md5.update(chunk)
            headers["Content-MD5"] = base64.b64encode(md5.digest()).decode()

        def send() -> str:
            began = time.monotonic()
            with service.connections.send("PUT", part.url, headers, body) as reply:
                # 412: an earlier try arrived, though its reply did not.
                if reply.status >= 300 and reply.status != 412:
                    raise error_of(reply, "The store")
                reply.read()
                service.tuning.note_transfer(part.size, time.monotonic() - began)
                return reply.header("ETag") or ""

        backoff = service.backoff()
        while True:
            try:
                return until_intact(send)
            except FramewellError as error:
                silent = error.status is None and backoff.failures >= 2
                unreachable = isinstance(error, CannotConnect | Untrusted) or silent
                if store and unreachable and service.options.transfer == "auto":
                    raise _StartAgain(error, unreachable=True) from None
                if error.status in (400, 401, 403, 404, 409):
                    raise _StartAgain(error, unreachable=False) from None
                if not isinstance(error, Unavailable):
                    raise
                backoff.pause(error)
