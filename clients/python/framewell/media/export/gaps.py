"""The stretches of an export's range in which a track has nothing."""

from collections.abc import Iterator

from framewell import Flow, TimeRange
from framewell.media.export.flow_track import FlowTrack
from framewell.media.muxing.excerpt import Excerpt
from framewell.model.time import SECOND

_LEAST_GAP = SECOND // 200
_LEAST_AT_AN_END = SECOND // 10
"""Tracks seldom begin and end at the same instant."""
_MOST_LISTED = 20


def gap_notes(tracks: list[Flow], parts: list[Excerpt[FlowTrack]], wanted: TimeRange | None) -> Iterator[str]:
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    asked = (wanted or TimeRange()).bounds_ns()
    for track in tracks:
        part = next((part for part in parts if part.track.flow is track), None)
        first = asked[0] if wanted and wanted.start is not None else None
        last = asked[1] if wanted and wanted.end is not None else None
        if part is None:
            gaps = [(start, end)] if wanted else []
        else:
            before = [(first, part.start)] if first is not None else []
            after = [(part.end, last)] if last is not None else []
            ends = [(a, b) for a, b in (*before, *after) if b - a >= _least_at_an_end(part)]
            gaps = sorted([*ends, *_inner_gaps(part)])
        if gaps:
            listed = [
                f"{TimeRange.from_ns(a, b)} ({(b - a) / SECOND:,.2f} s)" for a, b in gaps[:_MOST_LISTED]
            ]
            more = f", and {len(gaps) - _MOST_LISTED:,} more" if len(gaps) > _MOST_LISTED else ""
            count = "a gap" if len(gaps) == 1 else f"{len(gaps):,} gaps"
            yield f"{track.label or track.id} has {count} in the export: {', '.join(listed)}{more}."


def _least_at_an_end(part: Excerpt[FlowTrack]) -> int:
    return _LEAST_GAP if part.kind == "video" else _LEAST_AT_AN_END


def _inner_gaps(part: Excerpt[FlowTrack]) -> Iterator[tuple[int, int]]:
    flow, covered = part.track.flow, part.start
    query = {"timerange": TimeRange.from_ns(part.start, part.end), "limit": 1000, "accept_get_urls": ""}
    for page in flow._service.pages(f"{flow._path}/segments", query):
        for item in page:
            start, end = TimeRange.parse(item["timerange"]).bounds_ns()
            if start - covered >= _LEAST_GAP:
                yield covered, start
            covered = max(covered, end)
