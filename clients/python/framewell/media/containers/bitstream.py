"""The framing of packets, which differs between MPEG-TS and MP4. No coded data is changed."""

from collections.abc import Iterator

from framewell.media.containers.bits import Bits
from framewell.model.buffers import Chunk

_START_CODE = b"\0\0\1"


def is_annex_b(extradata: bytes | None) -> bool:
    """Whether H.264 or HEVC packets separate their NAL units by start codes, not by lengths as in MP4."""
    return not extradata or extradata.startswith((_START_CODE, b"\0" + _START_CODE))


def length_prefixed(annex_b: bytes) -> bytes:
    units = filter(None, (unit.rstrip(b"\0") for unit in annex_b.split(_START_CODE)[1:]))
    return b"".join(part for unit in units for part in (len(unit).to_bytes(4), unit))


def is_adts(packet: bytes) -> bool:
    return len(packet) > 7 and packet[0] == 0xFF and packet[1] & 0xF6 == 0xF0


def adts_length(packet: bytes) -> int:
    return int.from_bytes(packet[3:6]) >> 5 & 0x1FFF


def split_adts(packet: bytes) -> tuple[bytes, bytes]:
    """An AAC packet's AudioSpecificConfig, and its payload."""
    fields = int.from_bytes(packet[2:4])
    profile, rate, channels = fields >> 14, fields >> 10 & 15, fields >> 6 & 7
    config = (profile + 1) << 11 | rate << 7 | channels << 3
    return config.to_bytes(2), packet[7 if packet[1] & 1 else 9 :]


def length_size(codec: str, record: bytes) -> int:
    """How many bytes state each NAL unit's length."""
    return (record[4 if codec == "h264" else 21] & 3) + 1


def parameter_sets(codec: str, record: bytes) -> bytes:
    """The NAL units of an avcC or hvcC record, framed as in a packet."""
    at = 5 if codec == "h264" else 23

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        return record[at - size : at]

    def counts() -> Iterator[int]:
        if codec == "h264":
            yield take(1)[0] & 31
            yield take(1)[0]
        else:
            yield from (int.from_bytes(take(3)[1:]) for _ in range(record[22]))

    units = [take(int.from_bytes(take(2))) for count in counts() for _ in range(count)]
    return b"".join(len(unit).to_bytes(length_size(codec, record)) + unit for unit in units)


def with_parameter_sets(codec: str, record: bytes, frame: Chunk) -> bytes:
    """They go first in a frame, but after its access unit delimiter."""
    size = length_size(codec, record)
    kind = frame[size] if len(frame) > size else 0
    delimited = kind & 31 == 9 if codec == "h264" else kind >> 1 & 63 == 35
    at = size + int.from_bytes(frame[:size]) if delimited else 0
    return b"".join((frame[:at], parameter_sets(codec, record), frame[at:]))


def nal_units(data: Chunk, size: int) -> Iterator[Chunk]:
    """Those of a frame in which each follows its length, of `size` bytes."""
    view, at = memoryview(data), 0
    while at + size < len(view):
        start = at + size
        at = start + int.from_bytes(view[at:start])
        if at > start:
            yield view[start:at]


def initial_units(codec: str, extradata: bytes) -> tuple[int, Iterator[Chunk]]:
    """The size of a track's NAL lengths once it is framed as in MP4, and the parameters it starts with."""
    if is_annex_b(extradata):
        return 4, nal_units(length_prefixed(extradata), 4)
    size = length_size(codec, extradata)
    return size, nal_units(parameter_sets(codec, extradata), size)


def unescaped(unit: Chunk) -> bytes:
    """Without the bytes that keep a NAL unit from holding a start code."""
    return bytes(unit).replace(b"\0\0\3", b"\0\0")


def unit_bits(unit: Chunk) -> Bits:
    return Bits(unescaped(unit))


def summed_bytes(data: bytes, at: int) -> tuple[int, int]:
    """A number written as bytes of 255 and then the rest, and where it ends."""
    start = at
    while data[at] == 255:
        at += 1
    return 255 * (at - start) + data[at], at + 1
