"""How long an input should be, by the sizes that its own structure states.

Each format is a run of units, such as boxes or pages, that begin with their length.
"""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from framewell.media.containers.mp3 import id3_length, xing_at

_HEAD_BYTES = 1024
_MOVIE_BOXES = (b"moov", b"mdat", b"moof")
_EBML = bytes.fromhex("1a45dfa3")
_MATROSKA_IDS = bytes.fromhex("1a 18 11 15 16 1c 12 10 19 1f ec bf e7 a3 a0 a7 ab")
"""The first bytes of a segment, of its children, and of a cluster's."""
_MXF_KEY = bytes.fromhex("060e2b34")
_MXF_PARTITION = bytes.fromhex("060e2b34020501010d01020101")
_MXF_HEADER, _MXF_FOOTER = 2, 4
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SPHERE_HEADER = 1024
_UNKNOWN_RIFF_SIZE = 0x7FFFF000
"""A writer that cannot seek leaves this or more."""


class _Unit(NamedTuple):
    needs: int
    """How many bytes there must be from its start."""
    length: int = 0
    """How far on the next one starts. 0 if there is no more to learn."""
    counts_from_zero: bool = False
    """`needs` may include what came before, as some MP3 encoders count their tags."""


_UNKNOWN = _Unit(0)


def _box(head: bytes) -> _Unit:
    size, kind = int.from_bytes(head[:4]), head[4:8]
    size = int.from_bytes(head[8:16]) if size == 1 else size
    return _Unit((size + 8 * (kind == b"moof")) * (kind in _MOVIE_BOXES), size) if size >= 8 else _UNKNOWN


def _riff(head: bytes) -> _Unit:
    """A long AVI file is several."""
    size = int.from_bytes(head[4:8], "little")
    if head[:4] in (b"RF64", b"BW64"):
        return _Unit(int.from_bytes(head[20:28], "little", signed=True) + 7)
    return (
        _Unit(size + 7, size + 8 + size % 2)
        if head[:4] == b"RIFF" and size < _UNKNOWN_RIFF_SIZE
        else _UNKNOWN
    )


def _wave64(head: bytes) -> _Unit:
    return _UNKNOWN if head[23] else _Unit(int.from_bytes(head[16:24], "little") - 7)


def _matroska(head: bytes) -> _Unit:
    if head[0] not in _MATROSKA_IDS:
        return _UNKNOWN
    at = 9 - head[0].bit_length()
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(head[at : at + width]) & unknown
    length = at + width + (0 if size == unknown else size)  # written to a pipe: go on to its children
    return _Unit(length, 0 if head[0] == 0x18 and size != unknown else length)


def _mxf(head: bytes) -> _Unit:
    if not head.startswith(_MXF_KEY):
        return _UNKNOWN
    body = 17 + (head[16] & 0x7F if head[16] & 0x80 else 0)
    length = body + (int.from_bytes(head[17:body]) if head[16] & 0x80 else head[16])
    partition = head[13] if head.startswith(_MXF_PARTITION) else 0
    if partition == _MXF_HEADER and (footer := int.from_bytes(head[body + 24 : body + 32])):
        return _Unit(footer + 16)
    return _UNKNOWN if partition == _MXF_FOOTER else _Unit(length, length)


def _ogg(head: bytes) -> _Unit:
    if not head.startswith(b"OggS"):
        return _UNKNOWN
    length = 27 + head[26] + sum(head[27 : 27 + head[26]])
    return _Unit(length, length)


def _mp3(head: bytes) -> _Unit:
    if tag := id3_length(head):
        return _Unit(0, tag)
    if (at := xing_at(head)) and head[at + 7] & 3 == 3:
        return _Unit(int.from_bytes(head[at + 12 : at + 16]), counts_from_zero=True)
    return _UNKNOWN


def _caf(head: bytes) -> _Unit:
    if head.startswith(b"caff"):
        return _Unit(8, 8)
    length = 12 + int.from_bytes(head[4:12])
    return _Unit(length, length) if head[:4].isalpha() and not head[4] else _UNKNOWN


def _asf(head: bytes) -> _Unit:
    at = head.find(_ASF_PROPERTIES, 0, _HEAD_BYTES - 92)
    is_broadcast = at < 0 or head[at + 88] & 1
    return _UNKNOWN if is_broadcast else _Unit(int.from_bytes(head[at + 40 : at + 48], "little"))


def _au(head: bytes) -> _Unit:
    start, size = int.from_bytes(head[4:8]), int.from_bytes(head[8:12])
    return _UNKNOWN if size == 0xFFFFFFFF else _Unit(start + size)


def _sox(head: bytes) -> _Unit:
    """It counts samples of four bytes."""
    order: Literal["little", "big"] = "little" if head.startswith(b".SoX") else "big"
    return _Unit(int.from_bytes(head[4:8], order) + 4 * int.from_bytes(head[8:16], order))


def _sphere(head: bytes) -> _Unit:
    numbers = dict(re.findall(rb"\n(\w+) -i (\d{1,18})\b", head))
    factors = (int(numbers.get(name, 0)) for name in (b"sample_count", b"channel_count", b"sample_n_bytes"))
    is_compressed = b"embedded-" in head
    return _UNKNOWN if is_compressed else _Unit(_SPHERE_HEADER + math.prod(factors))


def _ivf(head: bytes) -> _Unit:
    is_header = head.startswith(b"DKIF")
    length = int.from_bytes(head[6:8], "little") if is_header else 12 + int.from_bytes(head[:4], "little")
    return _Unit(length, length)


def _real_media(head: bytes) -> _Unit:
    length = int.from_bytes(head[4:8])
    if head[:4] == b"DATA":
        return _Unit(length - 10)  # FFmpeg states that much more than it writes
    return _Unit(length, length) if head[:4] in (b".RMF", b"PROP", b"MDPR", b"CONT") else _UNKNOWN


_FORMATS: dict[bytes, Callable[[bytes], _Unit]] = {
    **dict.fromkeys((b"RIFF", b"RF64", b"BW64"), _riff),
    b"riff": _wave64,
    b"FORM": lambda head: _Unit(int.from_bytes(head[4:8], signed=True) + 7),
    b"caff": _caf,
    b".snd": _au,
    **dict.fromkeys((b".SoX", b"XoS."), _sox),
    b"NIST_1A": _sphere,
    b"DKIF": _ivf,
    b".RMF": _real_media,
    b"OggS": _ogg,
    b"ID3": _mp3,
    b"\xff": _mp3,
    _EBML: _matroska,
    _MXF_PARTITION: _mxf,
    _ASF_HEADER: _asf,
}


def _format_of(head: bytes) -> Callable[[bytes], _Unit]:
    if head[4:8] in (b"ftyp", b"wide", b"free", *_MOVIE_BOXES):
        return _box
    return next((read for magic, read in _FORMATS.items() if head.startswith(magic)), lambda _: _UNKNOWN)


class Structure:
    """Follows an input that can be read only once."""

    def __init__(self) -> None:
        self._read: Callable[[bytes], _Unit] | None = None
        self._next: int | None = 0
        self._ahead = bytearray()
        """What has arrived from `_next` on."""
        self._size = self._needed = 0

    def feed(self, data: bytes) -> None:
        if self._next is not None:
            self._ahead += data[max(self._next - self._size, 0) :]
            self._follow(_HEAD_BYTES)
        self._size += len(data)

    def missing_bytes(self) -> int:
        """Ask once the input has ended."""
        self._follow(1)
        return max(self._needed - self._size, 0)

    def skim(self, file: BinaryIO) -> int:
        """The same for a whole file, of which only the units' heads are read."""
        self._size = file.seek(0, os.SEEK_END)
        while self._next is not None and self._next < self._size:
            file.seek(self._next)
            self._step(file.read(_HEAD_BYTES))
        return self.missing_bytes()

    def _follow(self, least: int) -> None:
        while self._next is not None and len(self._ahead) >= least:
            del self._ahead[: self._step(bytes(self._ahead[:_HEAD_BYTES]))]

    def _step(self, head: bytes) -> int:
        assert self._next is not None
        self._read = self._read or _format_of(head)
        unit = self._read(head.ljust(_HEAD_BYTES, b"\0"))
        self._needed = max(self._needed, unit.needs + (0 if unit.counts_from_zero else self._next))
        self._next = self._next + unit.length if unit.length else None
        return unit.length


def missing_bytes(path: Path) -> int:
    """How much shorter a file is, at least, than its own structure says."""
    with path.open("rb", buffering=0) as file:
        return Structure().skim(file)
