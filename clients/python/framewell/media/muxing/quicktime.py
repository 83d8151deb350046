"""What QuickTime says in another way than the MP4 header that a track was stored with."""

import struct
from dataclasses import replace
from fractions import Fraction

from framewell.media.containers.boxes import box, boxes
from framewell.media.containers.description import Description

_XDCAM = {
    (1, 1280, 720): {"24p": b"xdv4", "25p": b"xdv5", "30p": b"xdv1", "50p": b"xdva", "60p": b"xdv9"},
    (1, 1440, 1080): {"24p": b"xdv6", "25p": b"xdv7", "30p": b"xdv8", "25i": b"xdv3", "30i": b"xdv2"},
    (1, 1920, 1080): {"24p": b"xdvd", "25p": b"xdve", "30p": b"xdvf", "25i": b"xdvc", "30i": b"xdvb"},
    (2, 1280, 720): {"24p": b"xd54", "25p": b"xd55", "30p": b"xd51", "50p": b"xd5a", "60p": b"xd59"},
    (2, 1920, 1080): {"24p": b"xd5d", "25p": b"xd5e", "30p": b"xd5f", "25i": b"xd5c", "30i": b"xd5b"},
}
"""Editing programs know MPEG-2 by these tags. By chroma format (4:2:0 or 4:2:2), width and height."""
_SEQUENCE_EXTENSION = b"\0\0\1\xb5"


def quicktime_entry(stored: Description, codec: str, rate: Fraction | None) -> bytes:
    if codec == "mp3" and stored.tag == b"mp4a":
        return _mp3_entry(stored)
    if not stored.is_video:
        return stored.entry
    tag, children = stored.tag, stored.children
    if codec in ("mpeg1video", "mpeg2video") and tag == b"mp4v":
        tag = b"m1v " if codec == "mpeg1video" else _mpeg2_tag(stored, rate)
    for each in boxes(stored.children):
        whole = stored.children[each.start : each.end]
        if each.kind == b"esds" and tag != stored.tag:
            children = children.replace(whole, box(b"glbl", stored.config) if stored.config else b"")
        elif whole[4:12] == b"colrnclx" and not whole[-1] & 0x80:  # QuickTime's own cannot say full range
            children = children.replace(whole, box(b"colr", b"nclc", whole[12:18]))
    return replace(stored, tag=tag, children=children).entry


def _mp3_entry(stored: Description) -> bytes:
    """Of version 1, with packets of varying size."""
    rate = stored.sample_rate
    fields = struct.pack(">6xHH6xHHh2xH2x", 1, 1, stored.channels, 16, -2, rate)
    return box(b".mp3", fields, struct.pack(">4I", 1152 if rate >= 32000 else 576, 0, 0, 2))


def _mpeg2_tag(stored: Description, rate: Fraction | None) -> bytes:
    flags = int.from_bytes(stored.config.partition(_SEQUENCE_EXTENSION)[2][1:2])
    size = int.from_bytes(stored.fields[24:26]), int.from_bytes(stored.fields[26:28])
    return _XDCAM.get((flags >> 1 & 3, *size), {}).get(f"{round(rate or 0)}{'ip'[flags >> 3 & 1]}", b"m2v1")
