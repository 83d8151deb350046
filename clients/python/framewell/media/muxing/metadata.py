"""Titles and the like, by FFmpeg's names, as the boxes of MP4 and QuickTime hold them."""

import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from framewell.media import _tags
from framewell.media.containers.boxes import box
from framewell.model.time import SECOND, Timestamp

_MILLISECOND = SECOND // 1000
_UNDEFINED = 0x55C4
_IN_BOTH = {
    "title": b"\xa9nam",
    "artist": b"\xa9ART",
    "album": b"\xa9alb",
    "date": b"\xa9day",
    "comment": b"\xa9cmt",
    "genre": b"\xa9gen",
}
_IN_QUICKTIME = _IN_BOTH | {
    "author": b"\xa9aut",
    "encoder": b"\xa9swr",
    "copyright": b"\xa9cpy",
    "description": b"\xa9des",
    "make": b"\xa9mak",
    "model": b"\xa9mod",
    "location": b"\xa9xyz",
    "keywords": b"\xa9key",
}
_IN_ITUNES = _IN_BOTH | {
    "album_artist": b"aART",
    "composer": b"\xa9wrt",
    "encoder": b"\xa9too",
    "copyright": b"cprt",
    "grouping": b"\xa9grp",
    "lyrics": b"\xa9lyr",
    "description": b"desc",
    "synopsis": b"ldes",
    "show": b"tvsh",
    "episode_id": b"tven",
    "network": b"tvnn",
    "keywords": b"keyw",
}
_COUNTED_IN_ITUNES = {"track": b"trkn", "disc": b"disk"}
_ROLES = {0x2: "dub", 0x8: "commentary", 0x40: "forced-subtitle", 0x10080: "caption", 0x20100: "description"}
"""By FFmpeg's disposition flags."""


class Chapter(NamedTuple):
    """In milliseconds from the file's start."""

    start: int
    end: int
    title: str


def chapters_of(file_tags: Mapping[str, Any], origin: int, end: int) -> list[Chapter]:
    chapters = []
    for chapter in json.loads(file_tags.get(_tags.CHAPTERS, "[]")):
        first, last = (
            round((min(max(Timestamp(chapter[edge]).ns, origin), end) - origin) / _MILLISECOND)
            for edge in ("start", "end")
        )
        if first < last:
            chapters.append(Chapter(first, last, chapter["title"]))
    return chapters


def track_metadata(tags: Mapping[str, Any]) -> dict[str, str]:
    metadata: dict[str, str] = json.loads(tags.get(_tags.TRACK_METADATA, "{}"))
    return metadata | ({"language": tags["language"]} if "language" in tags else {})


def encoded(text: str, most: int) -> bytes:
    """As much as fits in `most` bytes."""
    return text.encode(errors="replace")[:most].decode(errors="ignore").encode()


def language_code(language: str, is_quicktime: bool) -> int:
    if len(language) != 3 or not all("a" <= letter <= "z" for letter in language) or language == "und":
        return 0x7FFF if is_quicktime else _UNDEFINED
    return sum((ord(letter) - 0x60) << shift for letter, shift in zip(language, (10, 5, 0), strict=True))


def text_box(kind: bytes, text: str, language: int = _UNDEFINED) -> bytes:
    data = encoded(text, 0xFFFF)
    return box(kind, struct.pack(">HH", len(data), language), data)


def handler(kind: bytes, name: str = "", component: bytes = b"") -> bytes:
    """QuickTime names a component, and counts a name's bytes where MP4 ends it with a zero."""
    text = encoded(name, 255)
    text = bytes([len(text)]) + text if component else text + b"\0"
    return box(b"hdlr", bytes(4), component or bytes(4), kind, bytes(12), text)


def track_user_data(metadata: Mapping[str, str], disposition: int, is_quicktime: bool) -> bytes:
    boxes = (
        [box(b"name", encoded(title, 0xFFFF))]
        if (title := metadata.get("title") or metadata.get("name"))
        else []
    )
    for flags, role in () if is_quicktime else _ROLES.items():
        if disposition & flags:
            boxes.append(box(b"kind", bytes(4), b"urn:mpeg:dash:role:2011\0", role.encode(), b"\0"))
    return box(b"udta", *boxes) if boxes else b""


def user_data(metadata: Mapping[str, str], chapters: list[Chapter], is_quicktime: bool) -> bytes:
    """The `udta` box of a movie."""
    named = {name.lower(): value for name, value in metadata.items()}
    if any("." in name for name in metadata):  # such as com.apple.quicktime.model
        keys = [box(b"mdta", encoded(name, 0xFFFF)) for name in metadata]
        items = [_item(number.to_bytes(4), text) for number, text in enumerate(metadata.values(), 1)]
        boxes = [_meta(b"mdta", box(b"keys", struct.pack(">II", 0, len(keys)), *keys), box(b"ilst", *items))]
    elif is_quicktime:
        boxes = [text_box(kind, named[name]) for name, kind in _IN_QUICKTIME.items() if name in named]
    else:
        items = [_item(kind, named[name]) for name, kind in _IN_ITUNES.items() if name in named]
        items += [_numbered(kind, named[name]) for name, kind in _COUNTED_IN_ITUNES.items() if name in named]
        boxes = [_meta(b"mdir", box(b"ilst", *items))] if items else []
        boxes += [text_box(_IN_QUICKTIME["location"], named["location"])] if "location" in named else []
    if listed := chapters[:255]:
        titles = [encoded(chapter.title, 255) for chapter in listed]
        entries = [
            struct.pack(">QB", c.start * 10_000, len(t)) + t for c, t in zip(listed, titles, strict=True)
        ]
        boxes.append(box(b"chpl", struct.pack(">IIB", 1 << 24, 0, len(listed)), *entries))
    return box(b"udta", *boxes) if boxes else b""


def _meta(kind: bytes, *boxes: bytes) -> bytes:
    return box(b"meta", bytes(4), handler(kind), *boxes)


def _item(kind: bytes, text: str) -> bytes:
    return box(kind, box(b"data", struct.pack(">II", 1, 0), text.encode(errors="replace")))


def _numbered(kind: bytes, text: str) -> bytes:
    """From such text as 3/12."""
    numbers = [int(part[:9]) & 0xFFFF if part.isdecimal() else 0 for part in text.partition("/")[::2]]
    return box(kind, box(b"data", struct.pack(">10xHH2x", *numbers)))
