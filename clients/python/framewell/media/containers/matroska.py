"""The display size of a Matroska file's video, which PyAV cannot pass to FFmpeg's muxer.

Each video track is written with an overlong name, which is then shortened to make room for the size.
"""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

NAME_PADDING = "_" * 24

_SEGMENT, _TRACKS, _TRACK, _NAME, _VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0x536E, 0xE0
_WIDTH, _HEIGHT, _DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = 0xB0, 0xBA, 0x54B0, 0x54BA, 0x54B2
_VOID = 0xEC
_HEAD_BYTES = 1 << 20


def _elements(data: bytes, at: int = 0, end: int | None = None) -> Iterator[tuple[int, int, int]]:
    """Each one's id, and where its body starts and ends."""
    while at < (len(data) if end is None else end):
        size_at = at + 9 - data[at].bit_length()
        width = 9 - data[size_at].bit_length()
        body = size_at + width
        stop = body + (int.from_bytes(data[size_at:body]) & (1 << 7 * width) - 1)
        yield int.from_bytes(data[at:size_at]), body, stop
        at = stop


def _children(data: bytes) -> list[tuple[int, bytes]]:
    return [(id, data[body:end]) for id, body, end in _elements(data)]


def _element(id: int, body: bytes, width: int = 0) -> bytes:
    width = width or -(-(len(body) + 1).bit_length() // 7)
    return id.to_bytes((id.bit_length() + 7) // 8) + (1 << 7 * width | len(body)).to_bytes(width) + body


def state_display_sizes(path: Path, pixel_ratios: list[Fraction | None]) -> None:
    """One ratio for each video track. The file must have been written with no CRC elements."""
    ratios = iter(pixel_ratios)
    with path.open("r+b") as file:
        head = file.read(_HEAD_BYTES)
        segment = next(body for id, body, _ in _elements(head) if id == _SEGMENT)
        tracks = next(extent for id, *extent in _elements(head, segment) if id == _TRACKS)
        for id, body, end in _elements(head, *tracks):
            children = _children(head[body:end]) if id == _TRACK else []
            if _VIDEO in dict(children):
                entry = _entry(children, next(ratios))
                file.seek(body)
                file.write(entry + _element(_VOID, bytes(end - body - len(entry) - 3), 2))


def _entry(children: list[tuple[int, bytes]], ratio: Fraction | None) -> bytes:
    parts = []
    for id, body in children:
        if id == _NAME and not (body := body.removesuffix(NAME_PADDING.encode())):
            continue
        if id == _VIDEO and ratio:
            video = {key: value for key, value in _children(body) if key != _DISPLAY_UNIT}
            width, height = int.from_bytes(video[_WIDTH]) * ratio, int.from_bytes(video[_HEIGHT])
            if ratio != 1:
                video[_DISPLAY_WIDTH] = width.numerator.to_bytes(5)
                video[_DISPLAY_HEIGHT] = (height * width.denominator).to_bytes(5)
            body = b"".join(_element(*item) for item in video.items())
        parts.append(_element(id, body))
    return b"".join(parts)
