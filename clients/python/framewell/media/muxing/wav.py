"""The header of a WAV file: Broadcast WAV if it has a time reference, and RF64 from 4 GiB."""

import struct
from collections.abc import Mapping

from framewell.media.containers.boxes import find
from framewell.media.containers.description import Description
from framewell.media.containers.pcm import sample_size
from framewell.media.containers.wave import TIME_REFERENCE
from framewell.media.muxing.metadata import encoded

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_GUID_END = bytes.fromhex("00001000800000aa00389b71")
_UNKNOWN = 0xFFFFFFFF
_BEXT = {
    "description": 256,
    "originator": 32,
    "originator_reference": 32,
    "origination_date": 10,
    "origination_time": 8,
}
_INFO = {
    "artist": b"IART",
    "comment": b"ICMT",
    "copyright": b"ICOP",
    "date": b"ICRD",
    "genre": b"IGNR",
    "language": b"ILNG",
    "title": b"INAM",
    "album": b"IPRD",
    "track": b"IPRT",
    "encoder": b"ISFT",
    "encoded_by": b"ITCH",
}
_BY_LABELS, _BY_MASK = 0, 1
_LAYOUTS = {
    **{100: 0x4, 101: 0x3, 108: 0x33, 113: 0x7, 115: 0x107, 117: 0x37, 121: 0x3F, 125: 0x13F, 126: 0xFF},
    **{128: 0x63F, 131: 0x103, 132: 0x603, 133: 0xB, 134: 0x10B, 135: 0x3B, 136: 0xF, 137: 0x10F},
}
"""The speakers of those QuickTime layouts whose channels are in WAV's order."""


def wave_header(codec: str, sound: Description, size: int, metadata: Mapping[str, str]) -> bytes:
    """All that comes before `size` bytes of samples."""
    width = sample_size(codec) * sound.channels
    chunks = _chunk(b"fmt ", _format(codec, sound))
    if codec.startswith("pcm_f"):
        chunks += _chunk(b"fact", struct.pack("<I", min(size // width, _UNKNOWN)))
    if TIME_REFERENCE in metadata:
        chunks += _chunk(b"bext", _broadcast_extension(metadata))
    texts = [(_INFO[name.lower()], text) for name, text in metadata.items() if name.lower() in _INFO]
    if texts:
        chunks += _chunk(
            b"LIST", b"INFO", *(_chunk(kind, encoded(text, 1 << 20), b"\0") for kind, text in texts)
        )
    total = 4 + len(chunks) + 8 + size + size % 2
    if total < _UNKNOWN:
        return struct.pack("<4sI4s", b"RIFF", total, b"WAVE") + chunks + struct.pack("<4sI", b"data", size)
    sizes = _chunk(b"ds64", struct.pack("<QQQI", total + 36, size, size // width, 0))
    return (
        struct.pack("<4sI4s", b"RF64", _UNKNOWN, b"WAVE")
        + sizes
        + chunks
        + struct.pack("<4sI", b"data", _UNKNOWN)
    )


def _chunk(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def _format(codec: str, sound: Description) -> bytes:
    size, channels, rate = sample_size(codec), sound.channels, sound.sample_rate
    kind = _FLOAT if codec.startswith("pcm_f") else _INTEGER
    fields = struct.pack("<HIIHH", channels, rate, rate * channels * size, channels * size, 8 * size)
    if channels <= 2 and size <= 2 and rate <= 48000:
        return struct.pack("<H", kind) + fields
    more = struct.pack("<HHII", 22, 8 * size, _speakers(find(sound.children, b"chan")), kind)
    return struct.pack("<H", _EXTENSIBLE) + fields + more + _GUID_END


def _speakers(chan: bytes) -> int:
    """0 if they are not stated, or not in the order that WAV needs."""
    layout = int.from_bytes(chan[4:6])
    if layout == _BY_LABELS:
        labels = [int.from_bytes(chan[at : at + 4]) for at in range(16, len(chan), 20)]
        in_order = labels == sorted(set(labels)) and all(1 <= label <= 18 for label in labels)
        return sum(1 << label - 1 for label in labels) if in_order else 0
    return int.from_bytes(chan[8:12]) if layout == _BY_MASK else _LAYOUTS.get(layout, 0)


def _broadcast_extension(metadata: Mapping[str, str]) -> bytes:
    texts = b"".join(encoded(metadata.get(name, ""), size).ljust(size, b"\0") for name, size in _BEXT.items())
    try:
        samples, umid = int(metadata[TIME_REFERENCE]), bytes.fromhex(metadata.get("umid", "")[2:])
    except ValueError:
        raise ValueError("The flow's framewell_file_metadata has a wrong time_reference or umid.") from None
    history = metadata.get("coding_history", "").encode(errors="replace")
    return texts + struct.pack("<QH64s190x", samples % (1 << 64), 1, umid) + history
