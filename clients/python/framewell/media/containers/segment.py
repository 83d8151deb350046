"""A stored segment: a fragmented MP4 file of one track, as ftyp, moov, free, moof and mdat.

FFmpeg writes ftyp and moov, the header, once for each track. The rest is written here, so that the
samples are never copied and their offsets are known.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from framewell import Damaged, FramewellError
from framewell.media.containers.boxes import box, boxes
from framewell.model.buffers import Chunk
from framewell.model.crc import crc32c
from framewell.model.segment_header import CHECKSUM, NAME, VERSION

_BASE_IS_MOOF = 0x020000
_RUN_HAS_EVERY_FIELD = 0x000F01
SYNC, NOT_SYNC = 0x02000000, 0x01010000


@dataclass(slots=True)
class Sample:
    """A frame, timed in its track's ticks."""

    pts: int
    dts: int
    duration: int
    keyframe: bool
    discard: bool
    data: Chunk
    packet: tuple[int, int] = (-1, 0)
    """The position in the input that FFmpeg gave its packet, or -1, and the packet's size."""
    gradual: bool = False
    """As in `FrameRow`."""
    proven_crc: int | None = None
    """Its CRC, once its bytes have been found in the input at the position in `packet`."""


def _with_checksum(header: bytes) -> bytes:
    return header + box(b"free", CHECKSUM.pack(NAME, VERSION, crc32c(header)))


def segment_head(header: bytes, samples: Sequence[Sample], origin: int, number: int) -> bytes:
    """All of a segment that comes before its first sample. Tick `origin` is the object's time zero."""
    ends = [*(sample.dts for sample in samples[1:]), samples[-1].dts + samples[-1].duration]
    table = b"".join(
        struct.pack(">IIII", end - s.dts, len(s.data), SYNC if s.keyframe else NOT_SYNC, s.pts - s.dts)
        for s, end in zip(samples, ends, strict=True)
    )
    size = sum(len(sample.data) for sample in samples)
    return _with_checksum(header) + fragment_head(table, samples[0].dts - origin, number, size)


def fragment_head(table: bytes, first_dts: int, number: int, size: int) -> bytes:
    """moof, and the start of mdat. `table` has each sample's duration, size, flags and delay."""

    def moof(data_offset: int) -> bytes:
        track = box(
            b"traf",
            box(b"tfhd", struct.pack(">II", _BASE_IS_MOOF, 1)),
            box(b"tfdt", struct.pack(">IQ", 1 << 24, first_dts)),
            box(b"trun", struct.pack(">III", _RUN_HAS_EVERY_FIELD, len(table) // 16, data_offset), table),
        )
        return box(b"moof", box(b"mfhd", struct.pack(">II", 0, number % (1 << 32))), track)

    return moof(len(moof(0)) + 8) + struct.pack(">I4s", 8 + size, b"mdat")


def header_of(start: Chunk, object_id: str) -> bytes | None:
    """The header of the segment that begins with these bytes. None if more bytes are needed."""
    for each, expected in zip(boxes(start), (b"ftyp", b"moov", b"free"), strict=False):
        if each.kind != expected:
            raise damaged_header(object_id)
        if each.kind == b"free" and each.end <= len(start):
            if each.end - each.body < CHECKSUM.size:
                raise damaged_header(object_id)
            name, version, crc = CHECKSUM.unpack_from(start, each.body)
            if name == NAME and version > VERSION:
                raise FramewellError(f"Object {object_id} is in media format {version}. Upgrade Framewell.")
            if name != NAME or crc != crc32c(start[: each.start]):
                raise damaged_header(object_id)
            return bytes(start[: each.start])
    return None


def damaged_header(object_id: str) -> Damaged:
    return Damaged(
        f"Object {object_id} does not begin with the header that `framewell ingest` writes: it is damaged, "
        "or another program stored it. Its frames can still be read as bytes."
    )
