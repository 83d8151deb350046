"""Broadcast WAV: where it states its reel and its timecode's rate, and its `bext` chunk on the way out."""

import html
import os
import re
from fractions import Fraction
from pathlib import Path

from framewell.model.rate import parse_rate

TIME_REFERENCE = "time_reference"
"""FFmpeg's name for the count of samples from midnight to the first one."""
UNSTATED_RATE = Fraction(25)
"""What the timecode of sound counts in, if its file does not say."""
_BEXT_NAMES = {
    "comment": "description",
    "encoded_by": "originator",
    "date": "origination_date",
    "creation_time": "origination_time",
}
"""FFmpeg reads these fields under one name, and writes them from another."""
_MOST_IXML = 1 << 20
_DESCRIPTION_BYTES = 256


def read_ixml(path: Path) -> str:
    """The iXML chunk, which FFmpeg skips."""
    with path.open("rb") as file:
        file.seek(12)
        data_size = 0
        while len(head := file.read(8)) == 8:
            kind, size = head[:4], int.from_bytes(head[4:], "little")
            if kind == b"iXML":
                return file.read(min(size, _MOST_IXML)).decode(errors="replace")
            if not kind.isascii() or not kind.decode().isprintable():
                break
            if kind == b"ds64" and size >= 16:  # RF64 has the size of its samples here
                data_size, size = int.from_bytes(file.read(16)[8:], "little"), size - 16
            elif kind == b"data":
                size = data_size or size
            file.seek(min(size + size % 2, 1 << 40), os.SEEK_CUR)
    return ""


def _stated(ixml: str, element: str, description: str, line: str) -> str:
    """Recorders write iXML, or lines such as sTAPE=A003 with a maker's letter first, or both."""
    if found := re.search(f"<{element}>([^<]+)<", ixml):
        return html.unescape(found[1]).strip()
    found = re.search(f"^[a-z]{line}=(.*)", description, re.MULTILINE)
    return found[1].strip() if found else ""


def stated_reel(ixml: str, description: str) -> str:
    return _stated(ixml, "TAPE", description, "TAPE")


def stated_rate(ixml: str, description: str) -> tuple[Fraction, bool] | None:
    """The timecode's rate, and whether it is drop-frame."""
    text = _stated(ixml, "TIMECODE_RATE", description, "(?:SPEED|FRAMERATE)")
    found = re.fullmatch(r"0*([0-9./]+)-?(N?DF?)?", text)
    try:
        rate = parse_rate(found[1].rstrip("0").rstrip(".") if "." in text else found[1]) if found else None
    except ValueError:
        return None
    if not found or not rate:
        return None
    drop = (found[2] or _stated(ixml, "TIMECODE_FLAG", "", "")) in ("D", "DF")
    return rate, drop and rate in (Fraction(30000, 1001), Fraction(60000, 1001))


def bext_fields(metadata: dict[str, str], reel: str | None, rate: Fraction, drop: bool) -> dict[str, str]:
    """What FFmpeg's muxer needs to write the chunk, from what its demuxer gave."""
    fields = {_BEXT_NAMES.get(name, name): value for name, value in metadata.items()}
    if created := re.match(r"([0-9-]{10})T([0-9:]{8})", fields.get("origination_time", "")):
        fields["origination_date"], fields["origination_time"] = created.groups()  # from a movie
    text = fields.get("description", "")
    added = [f"sTAPE={reel}"] if reel and stated_reel("", text) != reel else []
    if (stated_rate("", text) or (UNSTATED_RATE, False)) != (rate, drop):
        added.append(f"sSPEED={float(rate):07.3f}-{'D' if drop else 'ND'}")
    description = "".join(f"{line}\r\n" for line in added) + text
    if len(description.encode()) > _DESCRIPTION_BYTES:
        fields["comment"] = description  # goes in a chunk that has room
    return fields | {"description": description}
