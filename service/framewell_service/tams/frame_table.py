"""The `frames` table that a client registers with an object."""

from typing import Annotated

import msgspec

from framewell.model.stream_format import DISCARD, HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME
from framewell.model.time import parse_ns
from framewell_service.errors import BadRequest
from framewell_service.store import Stat
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.frame import Row, StoredObject, tabled_object
from framewell_service.timeline.writing import timing_on

Crc = Annotated[int, msgspec.Meta(ge=0, le=0xFFFFFFFF)]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class FrameRow(msgspec.Struct, gc=False):
    timestamp: str
    offset: _Count
    size: _Count
    crc32c: Crc
    duration: str | None = None
    keyframe: bool = True
    dts: str | None = None
    discard: bool = False


def object_with_table(
    flow: Flow, name: str, stat: Stat, table: list[FrameRow], ts_offset: int
) -> StoredObject:
    if not table:
        raise BadRequest("frames is empty. Give a row for each frame, or leave it out.")
    rows: list[Row] = []
    for at, row in enumerate(table):
        flags = KEYFRAME * row.keyframe | DISCARD * row.discard
        flags |= HAS_DURATION * (row.duration is not None) | HAS_DTS * (row.dts is not None)
        try:
            timestamp = parse_ns(row.timestamp)
            duration = 0 if row.duration is None else parse_ns(row.duration)
            dts = 0 if row.dts is None else parse_ns(row.dts)
            if row.duration is None and ts_offset:
                # The grid is the flow's, and the table is in the object's time.
                placed = timing_on(flow, timestamp + ts_offset, 0, dts, flags)
                timestamp, duration, flags = placed.timestamp - ts_offset, placed.duration, placed.flags
            timestamp, duration, dts, flags = timing_on(flow, timestamp, duration, dts, flags)
        except (ValueError, BadRequest) as error:
            raise BadRequest(f"frames[{at}]: {error}") from None
        if row.offset + row.size > stat.size:
            raise BadRequest(
                f"frames[{at}] ends at byte {row.offset + row.size}, but the object has {stat.size} bytes."
            )
        rows.append((timestamp, duration, dts, flags | HAS_CRC, row.crc32c, row.offset, row.size))
    return tabled_object(name, stat.size, stat.etag, stat.crc32c, rows)
