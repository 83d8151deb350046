"""The folder in which a recorder's segments wait until the service has them.

A segment is a file `NUMBER-FRAMES-END.segment`: the CRC-32C of the rest, the length of its description, the
description in MessagePack, and the segment's bytes. Nothing is synced, so a file that is soon removed again
never reaches the disk. It outlives the process all the same.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import struct
import time
from pathlib import Path
from typing import Any

import msgspec

from framewell import TimeRange, Timestamp
from framewell.media.ingest.placement import Segment
from framewell.media.ingest.plan import Delivery
from framewell.model.buffers import Chunk
from framewell.model.crc import crc32c
from framewell.model.time import format_ns, to_ns
from framewell.writing.upload import Row

_HEAD = struct.Struct(">II")
_split_name = re.compile(r"([0-9]+)-([0-9]+)-([0-9]+)\.segment").fullmatch
_LOCK_SECONDS = 2.0
"""The processes of a recorder that was just killed take a moment to end."""


class _Description(msgspec.Struct):
    flow_id: str
    documents: dict[str, dict[str, Any]]
    timerange: str
    ts_offset: int
    rows: list[tuple[int, int, int, int | None, bool, int | None, bool, bool]]
    """The fields of a FrameRow, with times in nanoseconds."""


class SpoolInUse(Exception):
    pass


def default_root() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "framewell/spool"


class Spool:
    """One for each service and label. This process has it to itself until `close`."""

    def __init__(self, root: Path, service: str, label: str, most_bytes: int) -> None:
        readable = re.sub(r"[^A-Za-z0-9]+", "-", label)[:40].strip("-")
        digest = hashlib.sha256(f"{service}\n{label}".encode()).hexdigest()[:16]
        self.folder, self.most_bytes = root / f"{readable}-{digest}".lstrip("-"), most_bytes
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = (self.folder / "lock").open("w")
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                self.close()
                raise SpoolInUse
            time.sleep(0.05)
        names = filter(None, (_split_name(path.name) for path in self.folder.iterdir()))
        found = sorted((int(name[1]), int(name[2]), int(name[3]), name[0]) for name in names)
        self.left = [(self.folder / name, frames) for _, frames, _, name in found]
        """What an earlier run left, oldest first, with the number of frames in each."""
        self.end = max((end for _, _, end, _ in found), default=0)
        """The time at which that ends."""
        self._number = found[-1][0] if found else 0

    def close(self) -> None:
        self._lock.close()

    def put(self, delivery: Delivery) -> Path:
        segment = delivery.segment
        rows = [
            (
                to_ns(r.timestamp),
                r.offset,
                r.size,
                _ns(r.duration),
                r.keyframe,
                _ns(r.dts),
                r.discard,
                r.gradual,
            )
            for r in segment.rows
        ]
        description = msgspec.msgpack.encode(
            _Description(
                delivery.flow_id, delivery.documents, str(segment.timerange), segment.ts_offset.ns, rows
            )
        )
        body = b"".join([description, *segment.pieces])
        self._number += 1
        end = segment.timerange.bounds_ns()[1]
        path = self.folder / f"{self._number:012}-{len(segment.frames)}-{end}.segment"
        try:
            with path.open("wb") as file:
                file.writelines([_HEAD.pack(crc32c(body), len(description)), body])
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path

    def get(self, path: Path) -> Delivery | None:
        """None if the file is gone or damaged."""
        try:
            data = memoryview(path.read_bytes())
            (crc, length), body = _HEAD.unpack_from(data), data[_HEAD.size :]
            if crc != crc32c(body):
                return None
            held = msgspec.msgpack.decode(body[:length], type=_Description)
        except (FileNotFoundError, struct.error, msgspec.DecodeError):
            return None
        media, timerange = body[length:], TimeRange.parse(held.timerange)
        start, end = timerange.bounds_ns()
        rows = [
            Row(
                format_ns(at),
                offset,
                size,
                crc32c(media[offset : offset + size]),
                _text(duration),
                keyframe,
                _text(dts),
                *flags,
            )
            for at, offset, size, duration, keyframe, dts, *flags in held.rows
        ]
        frames: list[tuple[int, Chunk]] = [
            (at + held.ts_offset, media[offset : offset + size])
            for at, offset, size, *_ in sorted(held.rows)
            if start <= at + held.ts_offset < end
        ]
        ts_offset = Timestamp.from_ns(held.ts_offset)
        segment = Segment([media], rows, timerange, ts_offset, frames if rows else [(start, media)])
        return Delivery(held.flow_id, segment, held.documents)


def _ns(time: str | None) -> int | None:
    return None if time is None else to_ns(time)


def _text(ns: int | None) -> str | None:
    return None if ns is None else format_ns(ns)
