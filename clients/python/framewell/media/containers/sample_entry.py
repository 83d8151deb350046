"""The boxes that describe a video track, where FFmpeg leaves some out: a second eye, Dolby Vision, colour."""

import struct
from pathlib import Path

from framewell.media.containers.boxes import (
    SAMPLE_DESCRIPTION,
    VIDEO_ENTRY_BOXES,
    box,
    boxes,
    file_boxes,
    find,
)

_OF_THE_OLD_FILE = (b"btrt", b"sinf", b"glbl", b"esds", b"pasp", b"\0\0\0\0")
"""These are untrue of a copy, or FFmpeg has written what they say in another way."""
_LAYERED = (b"hvcC", b"lhvC", b"vexu", b"hfov")
"""FFmpeg rewrites these for a track with several layers, and what it does not know is lost."""
_DOLBY_VISION = (b"dvcC", b"dvvC", b"dvwC")
_MOST_INDEX_BYTES = 256 << 20


def entry_boxes(trak: bytes) -> list[bytes]:
    """Those in the first sample entry of a track. No boxes unless it is video."""
    description = find(trak, *SAMPLE_DESCRIPTION)
    entry = next(boxes(description, 8), None)
    if entry is None or find(trak, b"mdia", b"hdlr")[8:12] != b"vide":
        return []
    whole = description[: entry.end]
    children = list(boxes(whole, VIDEO_ENTRY_BOXES))
    # A palette comes before the boxes, and reads as nonsense.
    sound = all(each.end <= len(whole) for each in children)
    return [whole[each.start : each.end] for each in children if sound]


def source_entry_boxes(path: Path, track_id: int) -> list[bytes]:
    """The same for a track of an MP4 or QuickTime file."""
    with path.open("rb") as file:
        moov = next((each for each in file_boxes(file) if each.kind == b"moov"), None)
        if moov is None:
            return []
        file.seek(moov.body)
        data = file.read(min(moov.end - moov.body, _MOST_INDEX_BYTES))
    return track_entry_boxes(data, track_id)


def track_entry_boxes(moov: bytes, track_id: int) -> list[bytes]:
    """The same, given the body of its `moov`."""
    for each in boxes(moov):
        trak = moov[each.body : each.end] if each.kind == b"trak" else b""
        head = find(trak, b"tkhd")
        if head and int.from_bytes(head[20:24] if head[0] else head[12:16]) == track_id:
            return entry_boxes(trak)
    return []


def colour_box(primaries: int, transfer: int, matrix: int, full_range: bool) -> bytes:
    return box(b"colr", b"nclx", struct.pack(">HHHB", primaries, transfer, matrix, full_range << 7))


def with_boxes(description: bytes, wanted: list[bytes]) -> bytes:
    """The body of `stsd`, with those of `wanted` that its first entry lacks."""
    entry = next(boxes(description, 8))
    whole = description[: entry.end]
    present = [whole[each.start : each.end] for each in boxes(whole, VIDEO_ENTRY_BOXES)]
    if sum(map(len, present)) > len(whole) - VIDEO_ENTRY_BOXES:
        return description
    ending = whole[VIDEO_ENTRY_BOXES + sum(map(len, present)) :]
    theirs = {_meaning(each): each for each in wanted if each[4:8] not in _OF_THE_OLD_FILE}
    children = {_meaning(each): each for each in present}
    for meaning, each in theirs.items():
        full_range = each[4:12] == b"colrnclx" and each[-1] & 0x80  # which QuickTime's own box cannot say
        if meaning not in children or full_range or (meaning in _LAYERED and b"lhvC" in theirs):
            children[meaning] = each
    if set(children.values()) <= set(present):
        return description
    entry_box = box(entry.kind, whole[entry.body : VIDEO_ENTRY_BOXES], *children.values(), ending)
    return description[:8] + entry_box + description[entry.end :]


def _meaning(child: bytes) -> bytes:
    """Two boxes with one meaning cannot both be in an entry."""
    kind = child[4:8]
    if kind == b"colr":
        return b"colr" if child[8:11] == b"ncl" else b"profile"
    return _DOLBY_VISION[0] if kind in _DOLBY_VISION else child[4:24] if kind == b"uuid" else kind
