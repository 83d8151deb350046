"""The remux of one object as the store holds it: an index, and then each track's bytes."""

import struct
from functools import cached_property
from typing import Any

import msgspec

from framewell.model.crc import crc32c
from framewell.model.remuxed import Remuxed
from framewell.model.segment_header import stated_crc
from framewell.model.stream_format import DISCARD
from framewell_service.objects.record import StoredObject
from framewell_service.objects.remux_names import RemuxName, remux_key
from framewell_service.store import Bytes, Changed, Missing, Store
from framewell_service.timeline.segment import SLIVER_NS

_VERSION = 1
"""Raise it when the same segment comes to give another result. One of another version is made again."""
_OPENING = struct.Struct(">HII")
"""The version, the index's length and its CRC."""
_FIRST_READ = 16 << 10
"""The least size of the whole, so that one request, made with no knowledge of it, gets most indexes."""


class Track(msgspec.Struct, array_like=True, dict=True):
    name: str
    index: int
    id: int
    document: dict[str, Any]
    """These four are as in `RemuxedTrack`."""
    object: StoredObject
    offset: int
    """Where the object's bytes begin, counted from the end of the index."""

    @property
    def is_video(self) -> bool:
        return self.name.startswith("v")

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """The stretches that its frames cover, in the media's own time."""
        table, runs = self.object.table, list[tuple[int, int]]()
        for rank, start in enumerate(table.starts):
            if runs and start - runs[-1][1] <= SLIVER_NS:
                start = runs.pop()[0]
            runs.append((start, table.end_of(rank)))
        return runs

    @cached_property
    def shown(self) -> tuple[int, int]:
        """Its extent, less what an edit list hides."""
        table = self.object.table
        ranks = [rank for rank, index in enumerate(table.index_of) if not table.flags[index] & DISCARD]
        return (table.starts[ranks[0]], table.end_of(ranks[-1])) if ranks else (self.object.start,) * 2


class Result(msgspec.Struct, array_like=True):
    tracks: list[Track]
    is_transport_stream: bool
    left_out: list[str]
    """These three are as in `Remuxed`."""
    index_end: int = 0
    """Known only once it is encoded."""

    def track(self, name: str) -> Track | None:
        return next((track for track in self.tracks if track.name == name), None)


def encode_result(remuxed: Remuxed, source: str, prefix: str) -> tuple[Result, list[Bytes]]:
    """With the bytes to keep."""
    result, offset = Result([], remuxed.is_transport_stream, remuxed.left_out), 0
    for track in remuxed.tracks:
        name = RemuxName(source, prefix, track.name, f"{crc32c(track.data):08x}")
        stored = StoredObject(str(name), len(track.data), "", 0, 0).with_frames(track.rows)
        stored.header_crc = stated_crc(track.data)
        result.tracks.append(Track(track.name, track.index, track.id, track.document, stored, offset))
        offset += stored.size
    index = msgspec.msgpack.encode(result)
    result.index_end = _OPENING.size + len(index)
    opening = _OPENING.pack(_VERSION, len(index), crc32c(index))
    padding = bytes(max(_FIRST_READ - result.index_end - offset, 0))
    return result, [opening + index, *(track.data for track in remuxed.tracks), padding]


async def read_result(store: Store, source: str) -> Result | None:
    """None if the store has none that is sound and of this version."""
    try:
        data = await store.get(remux_key(source), 0, _FIRST_READ)
        version, length, crc = _OPENING.unpack_from(data)
        if version != _VERSION or length > 64 << 20:
            return None
        if (end := _OPENING.size + length) > _FIRST_READ:
            data += await store.get(remux_key(source), _FIRST_READ, end - _FIRST_READ)
    except (Missing, Changed):
        return None
    if crc32c(index := data[_OPENING.size : end]) != crc:
        return None
    return msgspec.structs.replace(msgspec.msgpack.decode(index, type=Result), index_end=end)
