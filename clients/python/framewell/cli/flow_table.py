"""The table of flows that `ls` prints. A multi flow is one row, which sums up its tracks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from framewell import Flow, FlowNotFound, FlowSummary, TimeRange
from framewell.cli.report import print_table, size_text
from framewell.media import _tags
from framewell.media.timecodes import FlowTimecode
from framewell.model.moments import range_text
from framewell.model.time import SECOND
from framewell.model.words import counted
from framewell.transport.workers import Lanes
from framewell.trees.index import is_tree, totals

_LOOKUPS_AT_ONCE = 8
_UNSTATED_CODEC = "application/octet-stream"


@dataclass(frozen=True)
class Listed:
    flow: Flow
    tracks: dict[Flow, FlowSummary]
    """The main one first: the video, if there is any. A flow that collects none is its own track."""

    def overlaps(self, timerange: TimeRange) -> bool:
        """As in TAMS, all of time has every flow, and the empty range has those with no frames."""
        if timerange.is_empty or timerange == TimeRange():
            return not timerange.is_empty or not any(held.frames for held in self.tracks.values())
        start, end = timerange.bounds_ns()
        extents = (held.timerange.bounds_ns() for held in self.tracks.values())
        return any(max(start, low) < min(end, high) for low, high in extents)


def look_up(flows: Sequence[Flow], known: Sequence[Flow] = ()) -> list[Listed]:
    """Less those that were deleted since they were listed. Tracks among `known` are not fetched again."""
    by_id, lanes = {flow.id: flow for flow in known}, Lanes(lambda: _LOOKUPS_AT_ONCE)
    asked = [lanes.submit(_look_up, flow, by_id) for flow in flows]
    return [listed for answer in asked if (listed := answer.result())]


def _look_up(flow: Flow, known: Mapping[str, Flow]) -> Listed | None:
    ids = [item["id"] for item in flow.metadata.get("flow_collection") or ()]
    is_known = kind_of(flow.format) == "multi" and ids and all(id_ in known for id_ in ids)
    tracks = [known[id_] for id_ in ids] if is_known else flow.tracks()
    held = {track: summary for track in sorted(tracks, key=_rank) if (summary := summary_of(track))}
    # A stock TAMS client may keep the media in the multi flow itself.
    if flow not in held and (not held or "container" in flow.metadata):
        if not (own := summary_of(flow)):
            return None
        held = {flow: own} if own.frames or not held else held
    return Listed(flow, held)


def _rank(track: Flow) -> tuple[bool, bool]:
    return kind_of(track.format) != "video", kind_of(track.format) != "audio"


def summary_of(flow: Flow) -> FlowSummary | None:
    try:
        return flow.summary()
    except FlowNotFound:  # deleted since it was listed
        return None


def kind_of(format: str) -> str:
    return format.rpartition(":")[2]


def print_flows(flows: Sequence[Listed]) -> None:
    rows = [_cells(listed) for listed in flows]
    unused = [name for name in ("CODEC", "REEL", "TIMECODE") if not any(row[name] for row in rows)]
    headings = [name for name in rows[0] if name not in unused]
    print_table(headings, ([row[name] for name in headings] for row in rows))


def _cells(listed: Listed) -> dict[str, object]:
    flow = listed.flow
    main, held = min(listed.tracks.items(), key=lambda item: not item[1].frames)
    reel = flow.tags.get(_tags.REEL) or main.tags.get(_tags.REEL)
    timecode = FlowTimecode.of(main.metadata)
    start, end = held.timerange.bounds_ns()
    cells: dict[str, object] = {
        "ID": flow.id,
        "LABEL": flow.label,
        "FORMAT": kind_of(flow.format),
        "CODEC": "+".join(dict.fromkeys(filter(None, map(_codec, listed.tracks)))) or None,
        "RATE": main.rate,
        "FRAMES": held.frames or (None if kind_of(main.format) == "multi" else 0),
        "LENGTH": _length_text(end - start) if held.frames else None,
        "SIZE": size_text(sum(one.bytes for one in listed.tracks.values())) if held.frames else None,
        "REEL": ", ".join(reel) if isinstance(reel, list) else reel,
        "TIMECODE": "-".join(ends) if timecode and (ends := timecode.ends(held.timerange)) else None,
        "TIMERANGE": range_text(held.timerange) if held.frames else None,
    }
    if is_tree(flow):  # its own frames are only its index and its plain files
        files, size = totals(flow)
        cells = dict.fromkeys(cells) | {"ID": flow.id, "LABEL": flow.label, "FORMAT": "tree"}
        cells |= {"FRAMES": counted(files, "file"), "SIZE": size_text(size)} if files else {}
    return cells


def _codec(track: Flow) -> str | None:
    codec = str(track.tags.get(_tags.CODEC) or track.metadata.get("codec", _UNSTATED_CODEC))
    return None if codec == _UNSTATED_CODEC else codec.rpartition("/")[2].removeprefix("x-")


def _length_text(ns: int) -> str:
    seconds, hundredths = divmod(round(ns * 100 / SECOND), 100)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{hundredths:02}"
