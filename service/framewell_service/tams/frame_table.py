"""The `frames` table that a client registers with an object."""

from fractions import Fraction
from typing import Annotated

import msgspec

from framewell.model.stream_format import DISCARD, GRADUAL, HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME
from framewell.model.time import parse_ns
from framewell_service.errors import BadRequest
from framewell_service.objects.record import Crc, Row
from framewell_service.timeline.timing import timing_at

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
    gradual: bool = False


def parse_table(table: list[FrameRow], rate: Fraction | None, object_size: int, ts_offset: int) -> list[Row]:
    if not table:
        raise BadRequest("frames is empty. Give a row for each frame, or leave it out.")
    rows: list[Row] = []
    durations: dict[str | None, int] = {None: 0}
    for at, row in enumerate(table):
        flags = KEYFRAME * row.keyframe | DISCARD * row.discard | GRADUAL * row.gradual
        flags |= HAS_DURATION * (row.duration is not None) | HAS_DTS * (row.dts is not None)
        try:
            timestamp = parse_ns(row.timestamp)
            if (duration := durations.get(row.duration)) is None:
                duration = durations[row.duration] = parse_ns(row.duration or "")
            dts = 0 if row.dts is None else parse_ns(row.dts)
            if row.duration is None and ts_offset:
                # The grid is the flow's, and the table is in the object's time.
                placed = timing_at(rate, timestamp + ts_offset, 0, dts, flags)
                timestamp, duration, flags = placed.timestamp - ts_offset, placed.duration, placed.flags
            timestamp, duration, dts, flags = timing_at(rate, timestamp, duration, dts, flags)
        except (ValueError, BadRequest) as error:
            raise BadRequest(f"frames[{at}]: {error}") from None
        if row.offset + row.size > object_size:
            raise BadRequest(
                f"frames[{at}] ends at byte {row.offset + row.size}, but the object has {object_size} bytes."
            )
        rows.append((timestamp, duration, dts, flags | HAS_CRC, row.crc32c, row.offset, row.size))
    return rows
