"""The timecode and reel in the headers of DPX files."""

from fractions import Fraction
from pathlib import Path

from framewell.model.rate import nearest_frame
from framewell.model.timecode import format_timecode, parse_timecode
from framewell.sequences.layout import Layout
from framewell.sequences.scan import FrameFile

_HEADER_BYTES = 2048
_INPUT_DEVICE = slice(1556, 1588)
"""Where grading systems and scanners write the reel."""
_TIMECODE = slice(1920, 1924)
_DROP_FRAME = 0x40


def header_tags(first: FrameFile, last: FrameFile, layout: Layout) -> dict[str, str]:
    """A timecode counts only if it runs at the sequence's rate: many programs write one value everywhere."""
    header, tags, rate = _header(first.path), {}, layout.rate
    reel = header[_INPUT_DEVICE].partition(b"\0")[0].strip(b" \xff")
    if reel:
        tags["framewell_reel"] = reel.decode(errors="replace")
    opening, closing = _timecode(header, rate), _timecode(_header(last.path), rate)
    if opening and closing:
        number, drop = parse_timecode(opening, rate), ";" in opening
        if format_timecode(number + last.number - first.number, rate, drop) == closing:
            origin = number - nearest_frame(layout.time_of(first.number), rate)
            tags["framewell_timecode"] = format_timecode(origin, rate, drop)
            tags["framewell_timecode_rate"] = str(rate)
    return tags


def _header(path: Path) -> bytes:
    """Up to where the picture starts. Nothing, if it is no DPX file."""
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
    if head[:4] not in (b"SDPX", b"XPDS"):
        return b""
    return head[: int.from_bytes(head[4:8], "big" if head[:4] == b"SDPX" else "little")]


def _timecode(header: bytes, rate: Fraction) -> str | None:
    field = header[_TIMECODE] if header[:4] == b"SDPX" else header[_TIMECODE][::-1]
    if len(field) < 4:
        return None
    hours, minutes, seconds, frames = field  # two decimal digits each, under flag bits
    mark = ";" if frames & _DROP_FRAME and rate.denominator == 1001 else ":"
    text = f"{hours & 0x3F:02x}:{minutes & 0x7F:02x}:{seconds & 0x7F:02x}{mark}{frames & 0x3F:02x}"
    try:
        parse_timecode(text, rate)
    except ValueError:
        return None
    return text
