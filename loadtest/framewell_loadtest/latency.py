"""Latency histograms, which can be stored and merged without losing their percentiles.

The buckets and the stored form are HdrHistogram's, version 2, for microseconds to three significant digits.
Its Python package is not used, since it has no wheel for ARM Linux.
"""

import base64
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

_LONGEST_MICROSECONDS = 3600 * 10**6
_STEPS = 1024
"""Buckets for each doubling."""
_WRAPPER, _WRAPPER_MARK = struct.Struct(">II"), 0x1C849314
_HEADER, _HEADER_MARK = struct.Struct(">IIIIQQd"), 0x1C849313


class Latency(msgspec.Struct, frozen=True):
    """In milliseconds."""

    count: int
    p50: float
    p99: float
    p999: float
    max: float


class Histogram:
    def __init__(self, encoded: Iterable[str] = ()) -> None:
        """Starts as the sum of the `encoded` histograms."""
        self._counts: Counter[int] = Counter()
        for one in filter(None, encoded):
            bucket = 0
            for number in _numbers_in(one):
                if number > 0:
                    self._counts[bucket] += number
                bucket += -number if number < 0 else 1

    def record(self, seconds: float, count: int = 1) -> None:
        value = min(max(round(seconds * 1e6), 0), _LONGEST_MICROSECONDS)
        shift = max(value.bit_length() - _STEPS.bit_length(), 0)
        self._counts[shift * _STEPS + (value >> shift)] += count

    def encode(self) -> str:
        """Empty if nothing was recorded."""
        body, following = bytearray(), 0
        for bucket, count in sorted((+self._counts).items()):
            # A negative number stands for that many empty buckets.
            body += (_varint(following - bucket) if bucket > following else b"") + _varint(count)
            following = bucket + 1
        packed = zlib.compress(
            _HEADER.pack(_HEADER_MARK, len(body), 0, 3, 1, _LONGEST_MICROSECONDS, 1) + body
        )
        return base64.b64encode(_WRAPPER.pack(_WRAPPER_MARK, len(packed)) + packed).decode() if body else ""

    def summary(self) -> Latency | None:
        count = self._counts.total()
        return Latency(count, *map(self._milliseconds_at, (0.5, 0.99, 0.999, 1))) if count else None

    def _milliseconds_at(self, share: float) -> float:
        """The top of the bucket by which that share of all has been counted."""
        left = max(int(share * self._counts.total() + 0.5), 1)
        for bucket in sorted(self._counts):
            if (left := left - self._counts[bucket]) <= 0:
                break
        shift = max(bucket // _STEPS - 1, 0)
        return (((bucket - shift * _STEPS + 1) << shift) - 1) / 1e3


def _varint(number: int) -> bytes:
    """Zigzag, then seven bits to a byte, lowest first."""
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _numbers_in(encoded: str) -> Iterator[int]:
    try:
        data = zlib.decompress(base64.b64decode(encoded)[_WRAPPER.size :])
    except zlib.error:
        raise ValueError("a histogram is damaged") from None
    number = shift = 0
    for byte in data[_HEADER.size :]:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield (number >> 1) ^ -(number & 1)
            number = shift = 0
