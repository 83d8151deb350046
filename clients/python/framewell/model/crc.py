"""CRC-32C. `crc32c(data, crc)` goes on from `crc`, and lets other threads run while it works."""

import base64
from bisect import bisect_right
from functools import lru_cache
from operator import itemgetter
from urllib.parse import unquote_to_bytes

from fastcrc.crc32 import iscsi as crc32c

from framewell.model.buffers import KIB, MIB, BytesLike, Chunk, slice_chunks

__all__ = ["ObjectCrc", "RunningCrc", "as_base64", "combine", "crc32c", "digest_header", "url_crc"]

_ONES = 0xFFFFFFFF
_LOW_BITS = int.from_bytes(b"\1" * 64)
_ASCII_ZEROS = int.from_bytes(b"0" * 64)
_CHEAPER_TO_READ = 32 * KIB
"""Below this size, a second pass over the bytes takes less time than `combine`."""


def _multiply(a: int, b: int) -> int:
    """Two polynomials, modulo the CRC's. Bit 31 is the coefficient of x⁰.

    A loop over the bits would take as long as the CRC of 100 KB. So each bit gets a byte of its own, where
    one integer multiplication cannot carry into the next, and the CRC of four bytes does the reduction.
    """
    spread = int.from_bytes(f"{a:b}".encode()) & _LOW_BITS
    spread *= int.from_bytes(f"{b:b}".encode()) & _LOW_BITS
    product = int((spread & _LOW_BITS | _ASCII_ZEROS).to_bytes(64), 2) << 1
    return product >> 32 ^ crc32c(b"\0\0\0\0", ~product & _ONES) ^ _ONES


@lru_cache(4096)
def _shift(size: int) -> int:
    """x to the power of 8 * `size`: what that many more bytes multiply a CRC by."""
    if size < 2:
        return 0x80000000 >> 8 * size
    # Split off the lowest byte that is set, so that frames of many sizes share their cached factors.
    low = size & 0xFF << ((size & -size).bit_length() - 1) // 8 * 8
    part = low if low < size else size // 2
    return _multiply(_shift(part), _shift(size - part))


def combine(first: int, second: int, second_size: int) -> int:
    """The CRC of two runs of bytes, one after the other, from the CRC of each.

    Given the CRC of both runs as `second`, it returns the CRC of the second run alone.
    """
    return _multiply(first, _shift(second_size)) ^ second


def as_base64(crc: int) -> str:
    return base64.b64encode(crc.to_bytes(4)).decode()


def digest_header(crc: int) -> str:
    """The value of a Content-Digest, Repr-Digest or Url-Digest header."""
    return f"crc32c=:{as_base64(crc)}:"


def url_crc(method: str, target: str | bytes) -> int:
    """For Url-Digest. The path and query are decoded first, since a proxy may escape them differently."""
    return crc32c(b"%s %s" % (method.encode(), unquote_to_bytes(target)))


class RunningCrc:
    """A CRC in the shape of hashlib's hashes."""

    value = 0

    def update(self, data: BytesLike) -> None:
        self.value = crc32c(data, self.value)

    def digest(self) -> bytes:
        return self.value.to_bytes(4)


class ObjectCrc:
    """The CRC of an object made of frames, and of its parts, with no second pass over large frames.

    It notes the CRC so far about once a MiB. A part's CRC follows from the notes before its two ends.
    """

    __slots__ = ("_notes", "size", "value")

    def __init__(self, data: Chunk = b"") -> None:
        self._notes = [(0, 0)]
        if len(data) > MIB:
            view, crc = memoryview(data), 0
            for start in range(0, len(view), MIB):
                crc = crc32c(view[start : start + MIB], crc)
                self._notes.append((min(start + MIB, len(view)), crc))
        self.size, self.value = len(data), self._notes[-1][1] if len(data) > MIB else crc32c(data)

    def add(self, data: BytesLike, crc: int | None = None) -> None:
        """Append `data`. `crc` is its own, if that is known."""
        size = len(data)
        if crc is None or size < _CHEAPER_TO_READ:
            self.value = crc32c(data, self.value)
        else:
            self.value = combine(self.value, crc, size)
        self.size += size
        if self.size - self._notes[-1][0] >= MIB:
            self._notes.append((self.size, self.value))

    def extend(self, data: Chunk, measured: "ObjectCrc") -> None:
        """Append `data`, which `measured` was made from, and keep its notes."""
        for size, crc in measured._notes[1:-1]:
            self._notes.append((self.size + size, combine(self.value, crc, size)))
        self.add(data, measured.value)

    def of_parts(self, chunks: list[Chunk], part_size: int) -> list[int]:
        """The CRC of each `part_size` bytes. `chunks` are all that was appended."""
        crcs, before, start = [], 0, 0
        for end in [*range(part_size, self.size, part_size), self.size]:
            crc = self.value
            if end < self.size:
                noted, crc = self._notes[bisect_right(self._notes, end, key=itemgetter(0)) - 1]
                for piece in slice_chunks(chunks, noted, end - noted):
                    crc = crc32c(piece, crc)
            crcs.append(combine(before, crc, end - start))
            before, start = crc, end
        return crcs
