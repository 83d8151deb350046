"""Clips and joins, made of references to media that is already stored."""

from __future__ import annotations

import contextlib
import uuid
from typing import TYPE_CHECKING, Any

from framewell.model.errors import BadRequest, FrameNotFound, FramewellError
from framewell.model.time import TimeRange, Timestamp
from framewell.model.words import counted

if TYPE_CHECKING:
    from framewell._flow import Flow

_INHERITED = (
    *("format", "codec", "container", "container_mapping", "essence_parameters", "segment_duration"),
    *("avg_bit_rate", "max_bit_rate", "generation", "description"),
)
# A clip is made to be kept, and an ingest that resumes must not mistake it for its own flow.
_UNINHERITED_TAGS = ("segment_retention_offset", "flow_retention_offset", "framewell_ingest")


def _first_start(flow: Flow, timerange: TimeRange) -> int | None:
    page, _ = flow._lookup.first_page(timerange, 1)
    return page[0].timestamp.ns if page else None


def _refer(target: Flow, origin: Flow, timerange: TimeRange, offset: int = 0) -> TimeRange:
    wish = {"flow_id": origin.id, "timerange": str(timerange), "ts_offset": str(Timestamp.from_ns(offset))}
    return TimeRange.parse(target._service.call("POST", f"{target._path}/references", json=wish)["timerange"])


def _nothing_there(flow: Flow, timerange: TimeRange) -> FrameNotFound:
    return FrameNotFound(f"Flow {flow.id} has no frames in {timerange}. Choose a range that it covers.")


def _inherited(flow: Flow) -> dict[str, Any]:
    fields = {name: flow.metadata[name] for name in _INHERITED if name in flow.metadata}
    fields["tags"] = {
        name: value for name, value in flow.tags.items() if not name.startswith(_UNINHERITED_TAGS)
    }
    if flow.rate and not flow._stated_rate():
        fields["tags"]["framewell_rate"] = str(flow.rate)
    return fields


def clip(flow: Flow, timerange: TimeRange, label: str | None) -> Flow:
    client = flow.client
    made: dict[str, str] = {}

    def copy(origin: Flow, label: str | None) -> tuple[Flow, bool]:
        made[origin.id] = clip_id = str(uuid.uuid4())
        fields = _inherited(origin)
        filled = False
        for item in origin.metadata.get("flow_collection") or ():
            if item["id"] not in made:
                role = item.get("role")
                filled |= copy(client.flow(item["id"]), f"{label} ({role})" if label and role else None)[1]
            fields.setdefault("flow_collection", []).append(item | {"id": made[item["id"]]})
        target = client.create_flow(id=clip_id, label=label, **fields)
        if _first_start(origin, timerange) is None:
            return target, filled
        _refer(target, origin, timerange)
        return target, True

    flow.refresh()
    if all(_first_start(track, timerange) is None for track in {flow, *flow.tracks()}):
        raise _nothing_there(flow, timerange)
    try:
        target, filled = copy(flow, label)
        if not filled:
            raise _nothing_there(flow, timerange)
    except BaseException:
        for clip_id in made.values():
            with contextlib.suppress(FramewellError):
                client.request("DELETE", f"/flows/{clip_id}")
        raise
    return target


def _check_alike(target: Flow, origin: Flow) -> None:
    def traits(flow: Flow) -> dict[str, object]:
        essence = flow.metadata.get("essence_parameters") or {}
        return {
            **{name: flow.metadata.get(name) for name in ("format", "codec", "container")},
            "rate": flow.rate,
            **{
                name: essence.get(name) for name in ("frame_width", "frame_height", "sample_rate", "channels")
            },
        }

    theirs = traits(origin)
    for name, ours in traits(target).items():
        if ours != theirs[name]:
            raise BadRequest(
                f"Flow {origin.id} cannot be appended to {target.id}: its {name} is {theirs[name]}, "
                f"not {ours}. Convert it first."
            )


def append(flow: Flow, other: Flow, timerange: TimeRange) -> TimeRange:
    targets, origins = flow.tracks(), other.tracks()
    if len(targets) != len(origins):
        raise BadRequest(
            f"Flow {other.id} has {counted(len(origins), 'track')}, but {flow.id} has {len(targets)}."
        )
    moves = []
    for target, origin in zip(targets, origins, strict=True):
        _check_alike(target, origin)
        start = _first_start(origin, timerange)
        if start is not None:
            extent = target.summary().timerange
            moves.append((target, origin, (0 if extent.is_empty else extent.bounds_ns()[1]) - start))
    if not moves:
        raise _nothing_there(other, timerange)
    # One offset keeps the tracks in sync, and the largest lets none overlap.
    offset = max(move[2] for move in moves)
    placed: list[tuple[Flow, TimeRange]] = []
    try:
        for target, origin, _ in moves:
            placed.append((target, _refer(target, origin, timerange, offset)))
    except BaseException:
        for target, extent in placed:
            with contextlib.suppress(FramewellError):
                target.delete(extent)
        raise
    starts, ends = zip(*(extent.bounds_ns() for _, extent in placed), strict=True)
    return TimeRange.from_ns(min(starts), max(ends))
