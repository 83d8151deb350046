"""The boxes that describe a movie and its tracks."""

import math
import struct
from dataclasses import dataclass, field
from fractions import Fraction

from framewell.media.containers.boxes import box
from framewell.media.containers.edit_lists import Edit, edit_box, edit_entries
from framewell.media.muxing.metadata import handler, language_code, text_box, track_user_data
from framewell.media.muxing.sample_table import Parts, long_box

_UPRIGHT = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
NO_GEOMETRY = _UPRIGHT + bytes(8)
IS_DEFAULT = 1
"""Among FFmpeg's disposition flags."""
_ENABLED, _IN_MOVIE = 1, 2
_NAMES = {b"vide": "VideoHandler", b"soun": "SoundHandler", b"tmcd": "TimeCodeHandler"}
_GROUPS = {b"soun": 1, b"sbtl": 3}
"""A player plays one track of each group."""
_GENERIC = box(b"gmin", struct.pack(">IH3HHH", 0, 0x40, 0x8000, 0x8000, 0x8000, 0, 0))
_TIMECODE_STYLE = box(
    b"tcmi", struct.pack(">IHHHH3H3H", 0, 0, 0, 12, 0, 0, 0, 0, *[0xFFFF] * 3), b"\x0dLucida Grande"
)
_MEDIA_HEADERS = {
    b"vide": box(b"vmhd", struct.pack(">I8x", 1)),
    b"soun": box(b"smhd", bytes(8)),
    b"text": box(b"gmhd", _GENERIC, box(b"text", _UPRIGHT)),
}
_DATA_IS_HERE = box(b"dinf", box(b"dref", struct.pack(">II", 0, 1), box(b"url ", (1).to_bytes(4))))
CHAPTER_ENTRY = box(
    b"text",
    struct.pack(">6xHI", 1, 1),
    bytes(20),
    struct.pack(">H6x", 1),
    box(b"ftab", struct.pack(">HHB", 1, 1, 0)),
)


@dataclass
class Trak:
    kind: bytes
    """Its handler's, such as vide."""
    entry: bytes
    timescale: int
    geometry: bytes = NO_GEOMETRY
    metadata: dict[str, str] = field(default_factory=dict)
    disposition: int = 0
    duration: int = 0
    edits: list[Edit] = field(default_factory=list)
    index: Parts = field(default_factory=list)
    """The boxes of `stbl` that follow `stsd`."""
    refers_to: dict[bytes, int] = field(default_factory=dict)


def timecode_entry(rate: Fraction, drop: bool, reel: str | None) -> bytes:
    fields = struct.pack(">6xH4xIIIBx", 1, drop, rate.numerator, rate.denominator, round(rate) & 255)
    return box(b"tmcd", fields, text_box(b"name", reel, 0) if reel else b"")


def file_type(is_quicktime: bool, traks: list[Trak]) -> bytes:
    if is_quicktime:
        return box(b"ftyp", b"qt  ", (512).to_bytes(4), b"qt  ")
    dolby = any(kind in trak.entry for trak in traks for kind in (b"dvcC", b"dvvC", b"dec3", b"dac3"))
    return box(b"ftyp", b"isom", (512).to_bytes(4), b"isomiso2mp41", b"dby1" * dolby)


def movie_box(traks: list[Trak], is_quicktime: bool, created: int, *more: bytes) -> Parts:
    """`created` is in seconds since 1904. Tracks are numbered from 1."""
    scale = min(math.lcm(*(trak.timescale for trak in traks)), 1_000_000_000)
    edits = [edit_entries(trak.edits, scale, trak.timescale) for trak in traks]
    lengths = [sum(length for length, _ in entries) for entries in edits]
    ending = struct.pack(">IH10x36s24xI", 1 << 16, 1 << 8, _UPRIGHT, len(traks) + 1)
    parts: Parts = [_timed(b"mvhd", 0, created, scale.to_bytes(4), max(lengths), ending)]
    for number, (trak, entries, length) in enumerate(zip(traks, edits, lengths, strict=True), 1):
        alike = [other for other in traks if other.kind == trak.kind]
        chosen = [other for other in alike if other.disposition & IS_DEFAULT] or alike[:1]
        enabled = trak.kind in (b"vide", b"soun", b"sbtl") and any(other is trak for other in chosen)
        ending = (
            struct.pack(">10xHH2x", _GROUPS.get(trak.kind, 0), (trak.kind == b"soun") << 8) + trak.geometry
        )
        references = [box(kind, other.to_bytes(4)) for kind, other in trak.refers_to.items()]
        parts += long_box(
            b"trak",
            _timed(
                b"tkhd", _IN_MOVIE | _ENABLED * enabled, created, struct.pack(">I4x", number), length, ending
            ),
            edit_box(entries) if entries else b"",
            box(b"tref", *references) if references else b"",
            _media_box(trak, is_quicktime, created),
            track_user_data(trak.metadata, trak.disposition, is_quicktime),
        )
    return long_box(b"moov", parts, *more)


def _media_box(trak: Trak, is_quicktime: bool, created: int) -> Parts:
    language = language_code(trak.metadata.get("language", ""), is_quicktime)
    name = trak.metadata.get("handler_name") or _NAMES.get(trak.kind, "SubtitleHandler")
    header = _MEDIA_HEADERS.get(trak.kind) or box(b"nmhd", bytes(4))
    if trak.kind == b"tmcd" and is_quicktime:
        header = box(b"gmhd", _GENERIC, box(b"tmcd", _TIMECODE_STYLE))
    return long_box(
        b"mdia",
        _timed(b"mdhd", 0, created, trak.timescale.to_bytes(4), trak.duration, struct.pack(">H2x", language)),
        handler(trak.kind, name, b"mhlr" * is_quicktime),
        long_box(
            b"minf",
            header,
            handler(b"url ", "DataHandler", b"dhlr") if is_quicktime else b"",
            _DATA_IS_HERE,
            long_box(b"stbl", box(b"stsd", struct.pack(">II", 0, 1), trak.entry), trak.index),
        ),
    )


def _timed(kind: bytes, flags: int, created: int, between: bytes, duration: int, ending: bytes) -> bytes:
    """`mvhd`, `tkhd` and `mdhd` all have two dates, some fields, a duration, and more fields."""
    size = 8 if duration >= 1 << 31 or created >= 1 << 32 else 4
    version = ((size == 8) << 24 | flags).to_bytes(4)
    return box(kind, version, created.to_bytes(size) * 2, between, duration.to_bytes(size), ending)
