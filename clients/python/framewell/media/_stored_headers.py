"""Finding the headers of stored segments."""

from collections.abc import Iterator, Sequence

from framewell import Flow, FrameInfo, TimeRange, Timestamp
from framewell.media.containers.segment import damaged_header, header_of
from framewell.model.errors import Damaged
from framewell.reading.download import Download

_USUAL_HEADER = 4096


def headers(flow: Flow, frames: Sequence[FrameInfo]) -> Iterator[bytes]:
    """The header of each frame's object."""
    starts = flow.fetch_ranges((info, 0, min(info.offset, _USUAL_HEADER)) for info in frames)
    with starts:
        for info, start in zip(frames, starts, strict=True):
            try:
                header = _header(flow, info, start)
            except Damaged:
                again = memoryview(bytearray(info.offset))
                if not (again and Download(flow._lookup).read_through_service(info, 0, again)):
                    raise
                header = _header(flow, info, again)
            yield header


def _header(flow: Flow, info: FrameInfo, start: memoryview) -> bytes:
    header = header_of(start, info.object_id)
    if header is None:
        [start] = flow.fetch_ranges([(info, 0, info.offset)])
        header = header_of(start, info.object_id)
    if header is None:
        raise damaged_header(info.object_id)
    return header


def header_changes(flow: Flow, timerange: TimeRange) -> list[tuple[int, bytes]]:
    """Each time from which another header applies, as after a join of two recordings."""
    changes: list[tuple[int, bytes]] = []
    query = {"timerange": timerange, "limit": 1000, "accept_get_urls": ""}
    for page in flow._service.pages(f"{flow._path}/segments", query):
        starts = [Timestamp.from_ns(TimeRange.parse(item["timerange"]).bounds_ns()[0]) for item in page]
        frames = [info for info in flow.lookup(starts, match="after") if info]
        for info, header in zip(frames, headers(flow, frames), strict=True):
            if not changes or changes[-1][1] != header:
                changes.append((info.timestamp.ns, header))
    return changes
