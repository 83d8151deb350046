"""The boxes that MP4 and QuickTime files are made of."""

import os
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from framewell.model.buffers import Chunk

MEDIA_HEADER = (b"mdia", b"mdhd")
SAMPLE_DESCRIPTION = (b"mdia", b"minf", b"stbl", b"stsd")
VIDEO_ENTRY_BOXES = 8 + 8 + 78
"""Where the child boxes of a video track's first sample entry start, in the body of `stsd`."""


class Box(NamedTuple):
    kind: bytes
    start: int
    body: int
    end: int
    """Where it claims to end, which in a truncated file is past the file's end."""


def box(kind: bytes, *parts: bytes) -> bytes:
    return b"".join((struct.pack(">I4s", 8 + sum(map(len, parts)), kind), *parts))


def _walk(read: Callable[[int], Chunk], at: int, end: int) -> Iterator[Box]:
    while at + 8 <= end:
        head = read(at)
        size, kind = struct.unpack_from(">I4s", head)
        body = at + 8
        if size == 1 and len(head) == 16:
            size, body = int.from_bytes(head[8:]), at + 16
        size = size or end - at
        if size < body - at:
            return
        yield Box(kind, at, body, at + size)
        at += size


def boxes(data: Chunk, at: int = 0) -> Iterator[Box]:
    return _walk(lambda start: data[start : start + 16], at, len(data))


def file_boxes(file: BinaryIO) -> Iterator[Box]:
    def read(start: int) -> bytes:
        file.seek(start)
        return file.read(16)

    return _walk(read, 0, file.seek(0, os.SEEK_END))


def find(data: bytes, *path: bytes) -> bytes:
    """The body of the first box along a path, or nothing."""
    for kind in path:
        data = next((data[each.body : each.end] for each in boxes(data) if each.kind == kind), b"")
    return data


def rewrite(data: bytes, path: tuple[bytes, ...], change: Callable[[bytes], bytes | None]) -> bytes:
    """`data`, with the body of each box along a path changed. None removes the box."""
    parts = []
    for each in boxes(data):
        if each.kind != path[0]:
            parts.append(data[each.start : each.end])
            continue
        body = data[each.body : each.end]
        changed = rewrite(body, path[1:], change) if path[1:] else change(body)
        if changed is not None:
            parts.append(box(each.kind, changed))
    return b"".join(parts)


def timescale_at(header: bytes) -> slice:
    """Where the timescale lies in the body of `mvhd` or `mdhd`."""
    return slice(20, 24) if header[0] else slice(12, 16)
