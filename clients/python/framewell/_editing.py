"""Edits of several steps: clips, joins, and the settings and deletes that reach a multi flow's tracks."""

from __future__ import annotations

import contextlib
import importlib
import logging
import uuid
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from framewell import _history
from framewell._flow_entry import FlowEntry
from framewell.model.arrays import ArrayType
from framewell.model.containers import is_media_file
from framewell.model.cut import Cut, Ending
from framewell.model.errors import (
    BadRequest,
    Conflict,
    FlowNotFound,
    Forbidden,
    FrameNotFound,
    FramewellError,
    NotFound,
    ReadOnly,
    Unavailable,
    WriteFailed,
)
from framewell.model.time import TimeRange, Timestamp
from framewell.model.words import counted, numbered

F = TypeVar("F", bound=FlowEntry)
_INHERITED = (
    *("format", "codec", "container", "container_mapping", "essence_parameters", "segment_duration"),
    *("avg_bit_rate", "max_bit_rate", "generation", "description"),
)
_APPEND_TAG = "framewell_append"
_CODEC_TAG = "framewell_codec"
# A clip is made to be kept, and an ingest or a recorder that resumes must not mistake it for its own flow.
_UNINHERITED_TAGS = (
    "segment_retention_offset",
    "flow_retention_offset",
    "framewell_ingest",
    "framewell_record",
    _APPEND_TAG,
)

_logger = logging.getLogger("framewell")


def with_tracks(flow: F) -> list[F]:
    """A flow's tracks at any depth, and then the flow. In that order, a repeat finds what is left to do."""
    found, seen = [flow], {flow.id}
    for one in found:
        for track in one._members():
            if track and track.id not in seen:
                seen.add(track.id)
                found.append(track)
    return [*found[1:], flow]


def refuse_read_only(flows: Iterable[FlowEntry]) -> None:
    """Checked first, so that no track is changed if another cannot be."""
    for flow in flows:
        if flow._is_in_snapshot:
            raise ReadOnly(f"Flow {flow.id} is in a snapshot, and never changes. Clip it to edit it.", 403)
        if flow.metadata.get("read_only"):
            raise ReadOnly(
                f"Flow {flow.id} is read-only. `framewell edit {flow.id} --writable` unlocks it.", 403
            )


def _as_it_stands(flow: FlowEntry) -> list[FlowEntry]:
    if flow.format.endswith(":multi"):
        flow.refresh()
        return with_tracks(flow)
    return [flow]


def update(flow: FlowEntry, fields: dict[str, Any]) -> None:
    read_only = fields.pop("read_only", None)
    if read_only is False:
        _set_read_only(flow, False)
    # Retention spares a track's last keyframe by the track's own status.
    tracks = _as_it_stands(flow)[:-1] if "status" in fields else []
    refuse_read_only(tracks)
    _set_fields(flow, fields)
    for track in tracks:
        _set_fields(track, {"status": fields["status"]})
    if read_only:
        _set_read_only(flow, True)
    flow.refresh()


def _set_read_only(flow: FlowEntry, value: bool) -> None:
    for whole in (*flow._in_tree(), flow):
        for one in _as_it_stands(whole):
            one._set_field("read_only", value)


def _set_fields(flow: FlowEntry, fields: dict[str, Any]) -> None:
    if fields.keys() <= {"label", "description"}:
        for name, value in fields.items():
            flow._set_field(name, value)
        return
    flow.refresh()
    # Sent back in a repeat, the old version would be stored as the new document's.
    merged = flow.metadata | {"metadata_version": None} | fields
    merged = {name: value for name, value in merged.items() if value is not None}
    if merged.pop("profile_id", None):
        merged["profile_id"] = ""  # how TAMS lets a flow depart from its profile
    flow._service.call("PUT", flow._path, json=merged)


def delete(flow: FlowEntry, timerange: TimeRange) -> datetime | None:
    """Returns until when it can be undone."""
    flows = _as_it_stands(flow)
    if len(flows) > 1:
        refuse_read_only(flows)
    # With a cursor, a try that is repeated or arrives late spares the frames written since this call began.
    cursors = [one._service.exchange("GET", f"{one._path}/summary")[1].header("Flow-Cursor") for one in flows]
    removal, until = _history.new_removal_id(), None
    for one, cursor in zip(flows, cursors, strict=True):
        params = {"timerange": timerange, "cursor": cursor, "removal": removal}
        _, reply = one._service.exchange("DELETE", f"{one._path}/frames", params)
        until = until or _history.undo_until(reply)
    return until


def destroy(flow: FlowEntry, removal: str | None = None) -> datetime | None:
    """Returns until when it can be undone. Flows that are given the same `removal` come back together."""
    try:
        return _history.undo_until(flow._service.exchange("DELETE", flow._path, {"removal": removal})[1])
    except NotFound:  # a try whose reply was lost may have done it
        return None


def removal_plan(flow: F) -> list[tuple[list[F], list[F]]]:
    """For a tree's movies and sequences and then the flow: what goes, and the tracks that others collect too.

    In that order, a repeat finds what is left to do.
    """
    plan = []
    for whole in (*flow._in_tree(), flow):
        tracks = [track for track in whole._members() if track and track != whole]
        shared = [track for track in tracks if set(track.metadata.get("collected_by") or ()) - {whole.id}]
        doomed = [*(track for track in tracks if track not in shared), whole]
        refuse_read_only(doomed)
        plan.append((doomed, shared))
    return plan


def destroy_tree(tree: FlowEntry) -> None:
    removal = _history.new_removal_id()
    for doomed, _ in removal_plan(tree):
        for flow in doomed:
            destroy(flow, removal)


def _first_start(flow: FlowEntry, timerange: TimeRange) -> int | None:
    page, _ = flow._lookup.first_page(timerange, 1)
    return page[0].timestamp.ns if page else None


def _holds_media_files(flow: FlowEntry) -> bool:
    return is_media_file(flow.metadata.get("container"))


def refer(
    target: FlowEntry,
    origin: FlowEntry,
    timerange: TimeRange,
    offset: int = 0,
    as_of: str | None = None,
    trim: bool = False,
) -> TimeRange:
    wish: dict[str, object] = {
        "flow_id": origin.id,
        "timerange": str(timerange),
        "ts_offset": str(Timestamp.from_ns(offset)),
    }
    wish |= {"as_of": as_of} if as_of else {}
    wish |= {"trim": True} if trim else {}
    wish |= {"exact": True} if _holds_media_files(origin) else {}
    return TimeRange.parse(target._service.call("POST", f"{target._path}/references", json=wish)["timerange"])


def _nothing_there(flow: FlowEntry, timerange: TimeRange) -> FrameNotFound:
    return FrameNotFound(f"Flow {flow.id} has no frames in {timerange}. Choose a range that it covers.")


def inherited(flow: FlowEntry) -> dict[str, Any]:
    fields = {name: flow.metadata[name] for name in _INHERITED if name in flow.metadata}
    fields["tags"] = {
        name: value for name, value in flow.tags.items() if not name.startswith(_UNINHERITED_TAGS)
    }
    if flow.rate and not flow._stated_rate():
        fields["tags"]["framewell_rate"] = str(flow.rate)
    return fields


def _origins(flow: FlowEntry, timerange: TimeRange, as_of: str | None) -> dict[str, tuple[FlowEntry, bool]]:
    """A flow and its tracks by id, each with whether it has frames in `timerange`."""

    def find(flow_id: str) -> tuple[FlowEntry, bool]:
        if as_of:
            return _history.as_it_was(flow, flow_id, as_of, timerange)
        one = flow.client.flow(flow_id)
        return one, _first_start(one, timerange) is not None

    found = {flow.id: find(flow.id)}
    waiting = [found[flow.id][0]]
    for one in waiting:
        for item in one.metadata.get("flow_collection") or ():
            if item["id"] not in found:
                try:
                    found[item["id"]] = find(item["id"])
                    waiting.append(found[item["id"]][0])
                except FlowNotFound:
                    (flow if one == flow else one)._warn_of_missing(item)
    return found


def clip(flow: FlowEntry, timerange: TimeRange, label: str | None, as_of: str | None) -> FlowEntry:
    client = flow.client
    made: dict[str, str] = {}

    def copy(origin_id: str, label: str | None) -> FlowEntry:
        origin, has_frames = origins[origin_id]
        made[origin.id] = clip_id = str(uuid.uuid4())
        fields = inherited(origin)
        members = origin.metadata.get("flow_collection") or ()
        for item, role in zip(members, numbered([item.get("role") for item in members]), strict=True):
            if item["id"] not in origins:
                continue
            if item["id"] not in made:
                copy(item["id"], f"{label} ({role})" if label and role else None)
            fields.setdefault("flow_collection", []).append(item | {"id": made[item["id"]]})
        if "container" in fields or origin.format.endswith(":multi"):
            target = client.create_flow(id=clip_id, label=label, **fields)
        else:  # Its media is in its multi flow's segments, and `create_flow` would give it a container.
            fields |= {"id": clip_id, "source_id": str(uuid.uuid4())} | ({"label": label} if label else {})
            client.request("PUT", f"/flows/{clip_id}", json=fields)
            target = client.flow(clip_id)
        if has_frames and not refer(target, origin, timerange, as_of=as_of).is_empty:
            filled.append(clip_id)
        return target

    origins, filled = _origins(flow, timerange, as_of), list[str]()
    if not any(has_frames for _, has_frames in origins.values()):
        raise _nothing_there(flow, timerange)
    try:
        target = copy(flow.id, label)
        if not filled:
            raise _nothing_there(flow, timerange)
    except BaseException:
        for clip_id in made.values():
            with contextlib.suppress(FramewellError):
                client.request("DELETE", f"/flows/{clip_id}")
        raise
    return target


def traits(flow: FlowEntry) -> dict[str, object]:
    """What flows must share if they are to be joined."""
    essence = flow.metadata.get("essence_parameters") or {}
    return {
        **{name: flow.metadata.get(name) for name in ("format", "codec", "container")},
        "rate": flow.rate,
        **{name: essence.get(name) for name in ("frame_width", "frame_height", "sample_rate", "channels")},
        "array type": ArrayType.stated_in(flow.metadata),
        "encoding": flow.tags.get(_CODEC_TAG),
    }


def _check_alike(target: FlowEntry, origin: FlowEntry) -> None:
    theirs = traits(origin)
    for name, ours in traits(target).items():
        if ours != theirs[name] and (name != "encoding" or _are_media([(target, origin)])):
            raise BadRequest(
                f"Flow {origin.id} cannot be appended to {target.id}: its {name} is {theirs[name]}, "
                f"not {ours}. Convert it first."
            )


class _Append(msgspec.Struct):
    """What an append is to place. It is kept in a tag of the flow until every track has it."""

    origin: str
    timerange: str
    offset: int
    stretches: dict[str, str]
    """The range of its origin that each track gets. Each has an end, so a repeat places the same frames."""
    cuts: dict[str, Cut] = {}
    """Ingested media has these instead."""
    endings: dict[str, Ending] = {}
    trimmed: list[str] = []
    """The tracks that get a stock TAMS client's segments, which are cut where a frame would go whole."""


def append(flow: FlowEntry, other: FlowEntry, timerange: TimeRange) -> TimeRange:
    flow.refresh()
    pairs = _pairs(flow, other)
    refuse_read_only([flow, *(target for target, _ in pairs)])
    for target, origin in pairs:
        _check_alike(target, origin)
    unfinished = _unfinished(flow, other, timerange)
    plan = unfinished or _plan(pairs, other, timerange)
    note = f"{flow._path}/tags/{_APPEND_TAG}"
    flow._service.call("PUT", note, json=msgspec.json.encode(plan).decode())
    placed: list[TimeRange] = []
    begun = bool(unfinished)
    try:
        try:
            for target, _ in pairs:
                if target.id in plan.endings:
                    _joining().shorten(target, plan.endings[target.id])
                    begun = True
        except Forbidden:
            if begun:
                raise
            # A token that may not delete leaves the old sound to play out.
            plan = _plan(pairs, other, timerange, may_delete=False)
            flow._service.call("PUT", note, json=msgspec.json.encode(plan).decode())
        for target, origin in pairs:
            if cut := plan.cuts.get(target.id):
                _joining().place(target, origin, cut)
                placed.append(TimeRange.from_ns(cut.at, cut.at + cut.end - cut.start))
                _joining().mark_joined(target)
            if stretch := plan.stretches.get(target.id):
                trim = target.id in plan.trimmed
                placed.append(refer(target, origin, TimeRange.parse(stretch), plan.offset, trim=trim))
    except Unavailable:
        raise
    except FramewellError as error:
        # A failed write may follow a delete, and then only the plan has the samples.
        if not (placed or begun or isinstance(error, WriteFailed)):
            with contextlib.suppress(FramewellError):
                flow._service.call("DELETE", note)
        elif isinstance(error, Conflict):
            raise Conflict(
                f"{error} The append is unfinished, and the same call completes it. To give it up, "
                f"remove the tag {_APPEND_TAG} from flow {flow.id}.",
                409,
            ) from None
        raise
    flow._service.call("DELETE", note)
    flow.metadata.get("tags", {}).pop(_APPEND_TAG, None)
    if not (bounds := [extent.bounds_ns() for extent in placed if not extent.is_empty]):
        raise _nothing_there(other, timerange)
    return TimeRange.from_ns(min(start for start, _ in bounds), max(end for _, end in bounds))


def _pairs(flow: FlowEntry, other: FlowEntry) -> list[tuple[FlowEntry, FlowEntry]]:
    """Each track with the one that it is to get frames from. A missing track keeps its place in the order."""
    targets, origins = (
        [one] if _holds_media_files(one) else one._members() or [one] for one in (flow, other)
    )
    if len(targets) != len(origins):
        targets, origins = list(filter(None, targets)), list(filter(None, origins))
    if len(targets) != len(origins):
        raise BadRequest(
            f"Flow {other.id} has {counted(len(origins), 'track')}, but {flow.id} has {len(targets)}."
        )
    return [(target, origin) for target, origin in zip(targets, origins, strict=True) if target and origin]


def _unfinished(flow: FlowEntry, other: FlowEntry, timerange: TimeRange) -> _Append | None:
    if _APPEND_TAG not in flow.tags:
        return None
    plan = msgspec.json.decode(flow.tags[_APPEND_TAG], type=_Append)
    if (plan.origin, plan.timerange) == (other.id, str(timerange)):
        return plan
    _logger.warning(
        "An append of flow %s to %s never finished, and may have left a gap.", plan.origin, flow.id
    )
    return None


def _are_media(pairs: list[tuple[FlowEntry, FlowEntry]]) -> bool:
    return all(_CODEC_TAG in flow.tags for pair in pairs for flow in pair)


def _joining() -> Any:
    """Imported here, since the media package is built on this one."""
    return importlib.import_module("framewell.media.joining")


def _plan(
    pairs: list[tuple[FlowEntry, FlowEntry]], other: FlowEntry, timerange: TimeRange, may_delete: bool = True
) -> _Append:
    if _are_media(pairs):
        cuts, endings = _joining().plan_append(pairs, timerange, may_delete)
        if not cuts:
            raise _nothing_there(other, timerange)
        return _Append(other.id, str(timerange), 0, {}, cuts, endings)
    stretches, offsets, trimmed = {}, [], []
    low, high = timerange.bounds_ns()
    for target, origin in pairs:
        for first in origin._lookup.first_page(timerange, 1)[0]:
            start = first.timestamp.ns
            if first.crc32c is None and _holds_media_files(origin):
                start = max(start, low)
                trimmed.append(target.id)
            end = min(high, origin.summary().timerange.bounds_ns()[1])
            stretches[target.id] = str(TimeRange.from_ns(max(low, start), end))
            extent = target.summary().timerange
            offsets.append((0 if extent.is_empty else extent.bounds_ns()[1]) - start)
    if not offsets:
        raise _nothing_there(other, timerange)
    # One offset keeps the tracks in sync, and the largest lets none overlap.
    return _Append(other.id, str(timerange), max(offsets), stretches, trimmed=trimmed)
