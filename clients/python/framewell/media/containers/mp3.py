"""MP3: the length of a frame, and a file's delay and padding, which PyAV cannot pass to FFmpeg's muxer."""

from pathlib import Path

_DECODER_DELAY = 529
_MOST_SAMPLES = 4095
MOST_HIDDEN = _DECODER_DELAY + _MOST_SAMPLES
"""How many samples a file can hide at its start."""
_DELAY_AT, _CRC_AT = 141, 154
"""From the word Xing or Info."""
_CRC_COVERS = 190
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


def frame_length(frame: bytes) -> int:
    """In bytes, by its header. 0 if that does not say."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2 or frame[2] & 0x0C == 0x0C:
        return 0
    version, rate = frame[1] >> 3 & 3, (44100, 48000, 32000)[frame[2] >> 2 & 3]
    kbits = (_MPEG1_KBITS if version == 3 else _MPEG2_KBITS)[frame[2] >> 4]
    return (144_000 if version else 288_000) * kbits // rate


def id3_length(head: bytes) -> int:
    """Of the tag that a file starts with, if it has one."""
    return 10 + sum(byte << 7 * n for n, byte in enumerate(reversed(head[6:10]))) if head[:3] == b"ID3" else 0


def xing_at(frame: bytes | bytearray) -> int | None:
    """Where a first frame has the header that states the file's length, delay and padding."""
    return next((at for at in (13, 21, 36) if frame[at : at + 4] in (b"Xing", b"Info")), None)


def state_delay(path: Path, head: int, tail: int) -> None:
    """Hide this many samples at each end. A player hides its decoder's own delay in any case."""
    with path.open("r+b") as file:
        start = id3_length(file.read(10))
        file.seek(start)
        frame = bytearray(file.read(_CRC_COVERS + 2))
        if (at := xing_at(frame)) is None:
            return
        delay = min(max(head - _DECODER_DELAY, 0), _MOST_SAMPLES)
        padding = min(tail + _DECODER_DELAY, _MOST_SAMPLES) if tail else 0
        frame[at + _DELAY_AT : at + _DELAY_AT + 3] = (delay << 12 | padding).to_bytes(3)
        frame[at + _CRC_AT : at + _CRC_AT + 2] = bytes(2)
        frame[at + _CRC_AT : at + _CRC_AT + 2] = _crc16(frame[:_CRC_COVERS]).to_bytes(2)
        file.seek(start)
        file.write(frame)


def _crc16(data: bytearray) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return crc
