"""Making a conform's flows. The label is given last, so that it never names half an edit."""

import contextlib
import hashlib
import uuid
from collections.abc import Callable
from typing import Any

from framewell import Client, Conflict, Flow, FramewellError, NotFound, Timestamp
from framewell._editing import inherited
from framewell.media import _tags
from framewell.media.conform.plan import Piece, Plan
from framewell.media.joining.pcm import holds_pcm
from framewell.media.joining.placing import cut_for, place
from framewell.model.cut import Cut
from framewell.model.rate import nearest_frame
from framewell.model.words import numbered

_DIGEST = "framewell_conform"
_UNFINISHED = "framewell_conform_unfinished"
_OF_THE_ESSENCE = (
    *(_tags.CODEC, _tags.CODEC_STRING, _tags.EXTRADATA, _tags.ROTATION, _tags.MIRRORED, _tags.DISPOSITION),
    *("framewell_alpha", "framewell_rate", "language"),
)


def made_before(client: Client, plan: Plan, label: str) -> Flow | None:
    """The flow that this very edit has made. Raises Conflict if the label is another flow's."""
    flows = client.flows(label=label)
    if same := [flow for flow in flows if flow.tags.get(_DIGEST) == _digest(plan)]:
        return same[0]
    if flows:
        raise Conflict(
            f"Nothing was made: flow {flows[0].id} has the label {label!r}. Give another, or remove it."
        )
    return None


def build(client: Client, plan: Plan, label: str, description: str, advance: Callable[[int], object]) -> Flow:
    mark = _hashed(label)
    for left in client.flows(tags={_UNFINISHED: mark}):  # by a run that was killed
        if not left.metadata.get("collected_by"):
            left.destroy()
    clock = {_tags.TIMECODE: plan.timecode, _tags.TIMECODE_RATE: str(plan.rate)}
    ids, whole = [str(uuid.uuid4()) for _ in plan.tracks], str(uuid.uuid4())
    try:
        tracks = []
        for id, ((kind, _), pieces) in zip(ids, plan.tracks.items(), strict=True):
            tracks.append(client.create_flow(id=id, **_fields(pieces[0].origin, clock | {_UNFINISHED: mark})))
            (_fill_pictures if kind == "video" else _fill_sound)(tracks[-1], pieces, advance)
        fields: dict[str, Any] = {"label": label, "description": description}
        if len(tracks) == 1:
            tracks[0].update(**fields, tags=_finished(tracks[0]) | {_DIGEST: _digest(plan)})
            return tracks[0]
        members = [{"id": id, "role": kind} for id, (kind, _) in zip(ids, plan.tracks, strict=True)]
        tags = clock | {_DIGEST: _digest(plan)}
        flow = client.create_flow(id=whole, format="multi", flow_collection=members, tags=tags, **fields)
        finish(flow)
        return flow
    except BaseException:
        with contextlib.suppress(FramewellError):
            for id in (whole, *ids):
                with contextlib.suppress(NotFound):
                    client.request("DELETE", f"/flows/{id}")
        raise


def finish(flow: Flow) -> None:
    """Label the tracks of a whole edit."""
    members = flow.metadata.get("flow_collection") or []
    roles = dict(
        zip((item["id"] for item in members), numbered([item.get("role") for item in members]), strict=True)
    )
    for track in flow.tracks():
        if _UNFINISHED in track.tags:
            track.update(label=f"{flow.label} ({roles[track.id]})", tags=_finished(track))


def _finished(track: Flow) -> dict[str, Any]:
    track.refresh()
    return {name: value for name, value in track.tags.items() if name != _UNFINISHED}


def _hashed(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _digest(plan: Plan) -> str:
    tracks = [[(piece.origin.id, *piece[1:]) for piece in pieces] for pieces in plan.tracks.values()]
    return _hashed((plan.timecode, tracks))


def _fields(model: Flow, tags: dict[str, str]) -> dict[str, Any]:
    fields = inherited(model)
    kept = {name: value for name, value in fields["tags"].items() if name in _OF_THE_ESSENCE}
    fields.pop("description", None)
    return fields | {"tags": kept | tags | {_tags.START: "0:0", _tags.JOINED: "true"}}


def _fill_pictures(track: Flow, pieces: list[Piece], advance: Callable[[int], object]) -> None:
    for origin, start, end, at, until in pieces:
        place(track, origin, Cut(start, min(end, start + until - at), at))
        advance(1)
    assert track.rate
    if track.frame_count() != sum(nearest_frame(piece.until - piece.at, track.rate) for piece in pieces):
        raise Conflict("Nothing was made: frames of a source were removed while the edit was being placed.")


def _fill_sound(track: Flow, pieces: list[Piece], advance: Callable[[int], object]) -> None:
    for origin, start, _, at, until in pieces:
        cut = cut_for(track, start, at, until, 0)
        if at == 0 and not holds_pcm(track) and (first := origin.lookup([Timestamp.from_ns(start)])[0]):
            # Nothing is in the way of the first frame, so it keeps its true time, as pre-roll does.
            cut = Cut(first.timestamp.ns, cut.end, first.timestamp.ns - start)
        if cut.start < cut.end:
            place(track, origin, cut)
        advance(1)
