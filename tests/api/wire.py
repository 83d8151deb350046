"""Timestamps and the stream format, written from the docs so that a bug in the SDK cannot hide one here."""

import json
import struct
from typing import NamedTuple

from crc32c import crc32c

SECOND = 10**9
MS = 10**6
OPENING = b"FRAMEW\x00\x01"
FRAME, CURSOR, HEARTBEAT, ERROR, END = 1, 2, 3, 4, 5
_RECORD = struct.Struct(">BQ")
_FIELDS = struct.Struct(">BqqqI")


def stamp(ns):
    return f"{'-' * (ns < 0)}{abs(ns) // SECOND}:{abs(ns) % SECOND}"


def nanoseconds(text):
    seconds, rest = text.lstrip("-").split(":")
    return (int(seconds) * SECOND + int(rest)) * (-1 if text.startswith("-") else 1)


def span(start, end):
    return f"[{stamp(start)}_{stamp(end)})"


class Frame(NamedTuple):
    time: int
    data: bytes
    duration: int | None = None
    keyframe: bool = True
    dts: int | None = None
    discard: bool = False


class CutShort(Exception):
    """The bytes stopped before an end or error record."""


class WrongCrc(Exception):
    """A frame's bytes fail the CRC in its record."""


def record(kind, payload=b""):
    return _RECORD.pack(kind, len(payload)) + payload


def frame_record(frame, crc=None):
    flags = frame.keyframe | 2 * frame.discard | 4 * (frame.dts is not None)
    flags |= 8 * (frame.duration is not None) | 16
    crc = crc32c(frame.data) if crc is None else crc
    fields = _FIELDS.pack(flags, frame.time, frame.duration or 0, frame.dts or 0, crc)
    return record(FRAME, fields + frame.data)


def encode(frames):
    return b"".join([OPENING, *map(frame_record, frames), record(END)])


def records(chunks):
    """Yields (type, value), up to and including an end or error record."""
    chunks, pending = iter(chunks), bytearray()

    def take(size):
        while len(pending) < size:
            if (chunk := next(chunks, None)) is None:
                raise CutShort
            pending.extend(chunk)
        taken = bytes(pending[:size])
        del pending[:size]
        return taken

    assert take(len(OPENING)) == OPENING
    while True:
        kind, length = _RECORD.unpack(take(_RECORD.size))
        if kind == FRAME:
            flags, time, duration, dts, crc = _FIELDS.unpack(take(_FIELDS.size))
            data = take(length - _FIELDS.size)
            if flags & 16 and crc != crc32c(data):
                raise WrongCrc
            yield (
                kind,
                Frame(time, data, duration, bool(flags & 1), dts if flags & 4 else None, bool(flags & 2)),
            )
        else:
            payload = take(length)
            yield kind, json.loads(payload) if kind == ERROR else payload.decode()
        if kind in (END, ERROR):
            return


def decode(body):
    """The frames of a stream that must be whole."""
    found = list(records([body]))
    assert found[-1][0] == END, found[-1]
    return [value for kind, value in found if kind == FRAME]
