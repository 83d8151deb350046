"""The stream format's layout, with no I/O. docs/stream-format.md is its description."""

import struct

MEDIA_TYPE = "application/x-framewell-frames"
MAGIC = b"FRAMEW"
VERSION = 1

PREAMBLE = struct.Struct(">6sH")
RECORD = struct.Struct(">BQ")
"""Type, and the length of what follows."""
FRAME_FIELDS = struct.Struct(">BqqqI")
"""Flags, timestamp, duration, decode timestamp, CRC-32C. The frame's bytes follow."""
FRAME_RECORD = struct.Struct(">BQBqqqI")
"""RECORD and FRAME_FIELDS, in one step."""

FRAME, CURSOR, HEARTBEAT, ERROR, END = 1, 2, 3, 4, 5
KEYFRAME, DISCARD, HAS_DTS, HAS_DURATION, HAS_CRC, GRADUAL = 1, 2, 4, 8, 16, 32

OPENING = PREAMBLE.pack(MAGIC, VERSION)
CLOSING = RECORD.pack(END, 0)


def record(kind: int, payload: bytes = b"") -> bytes:
    return RECORD.pack(kind, len(payload)) + payload


def frame_header(size: int, flags: int, timestamp: int, duration: int, dts: int, crc: int) -> bytes:
    """All of a frame record but its `size` bytes of data. Fields that `flags` leaves out are 0."""
    return FRAME_RECORD.pack(FRAME, FRAME_FIELDS.size + size, flags, timestamp, duration, dts, crc)


def check_preamble(data: bytes | bytearray | memoryview) -> None:
    magic, version = PREAMBLE.unpack(data)
    if magic != MAGIC or version == 0:
        raise ValueError(f"This is not a frame stream: it must begin with {OPENING!r}.")
    if version > VERSION:
        raise ValueError(
            f"The stream has format version {version}, but this Framewell reads up to version {VERSION}. "
            "Upgrade Framewell."
        )
