"""A stock flow's tracks, each as a flow that can be read like an ingested one."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from framewell.model.containers import is_media_file
from framewell.model.time import format_ns
from framewell_service.catalogue.collections import collectors_of
from framewell_service.errors import FlowNotFound
from framewell_service.objects.allocation import owner_of
from framewell_service.objects.record import StoredObject
from framewell_service.objects.remux_names import is_remuxed
from framewell_service.objects.rows import read_record
from framewell_service.remuxing.result import Result, Track
from framewell_service.remuxing.results import Results
from framewell_service.remuxing.segments import StockSegments
from framewell_service.remuxing.timeline import JUST_BEFORE, RemuxedTimeline
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.flows import Flows, rate_of
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import Timeline

Opened = list[tuple[Flow, Document]]
"""A flow, and then the tracks that it collects, or else its `holder_of`."""

_TRACKS_AT_ONCE = 16
_KINDS = {"v": "video", "a": "audio"}
_IDS_IN_A_MAPPING = (
    ("mp2ts_container", "pid"),
    ("isobmff_container", "track_id"),
    ("mxf_container", "track_id"),
)
_OF_THE_FIRST_SEGMENT = ("framewell_codec", "framewell_extradata", "framewell_start")


@dataclass(frozen=True, slots=True, kw_only=True)
class RemuxedFlow(Flow):
    """Its table is the stock flow's, so it must reach nothing that writes."""

    stock: StockSegments
    track: Track
    is_main: bool
    described: Document

    @property
    def timeline(self) -> Timeline:
        return RemuxedTimeline(self.stock, self.track.name, self.head.rate, self.is_main)

    async def document(self) -> Document:
        return self.described

    def frames_in(self, start: int, end: int, segment: Segment) -> int:
        """About how many of this track's a stock segment has in a stretch, without remuxing it."""
        sample, length = self.track.object, min(segment.end, end) - max(segment.start, start)
        return max(length, 0) * len(sample.table) // (sample.end - sample.start)

    async def remuxed_object(self, name: str) -> StoredObject | None:
        """By a name that a client gives, which must not lead to another flow's objects."""
        source = name.partition("~")[0]
        if owner_of(source) and (stored := await read_record(self.view, source)):
            track = (await self.stock.remux(stored, 0)).track(self.track.name)
            return track.object if track and track.object.name == name else None
        return None


async def remux_all(tracks: Sequence[Flow], start: int, end: int) -> None:
    """So that listing a stretch of them is quick. Tracks that share their segments take one pass."""
    remuxed = {track.stock.flow_id: track for track in tracks if isinstance(track, RemuxedFlow)}
    for track in remuxed.values():
        async for _ in track.timeline.segments(start, end):
            pass


async def object_of(flow: Flow, name: str) -> StoredObject | None:
    """One that a flow or a remuxed track uses, by a name that a client gives."""
    if isinstance(flow, RemuxedFlow) and is_remuxed(name):
        return await flow.remuxed_object(name)
    return await read_record(flow.view, name) if owner_of(name) else None


def split_track_id(text: str) -> tuple[str, str]:
    """Into the flow's id, and the name of a remuxed track or nothing."""
    flow_id, _, name = text.partition("~")
    return (flow_id, name) if name else (text, "")


def _kind(document: Document) -> str:
    return str(document["format"]).rpartition(":")[2]


class RemuxedTracks:
    def __init__(self, flows: Flows, results: Results) -> None:
        self._flows = flows
        self.results = results

    async def open(self, flow_id: str, name: str) -> Flow:
        flow = await self._flows.open(flow_id)
        for track, _ in await self._of(flow, await flow.document()):
            if track.track.name == name:
                return track
        raise FlowNotFound(f"{flow_id}~{name[:20]}", f"GET /flows/{flow_id}/tracks lists its tracks.")

    async def holder_of(self, flow: Flow, document: Document) -> Opened:
        """For video or sound with no container, the multi flow whose segments have it, if there is one."""
        if flow.head.container is None and _kind(document) in _KINDS.values():
            (collectors,) = await collectors_of(await self._flows.catalogue.table.view(), [flow.id])
            for collector in collectors:
                with contextlib.suppress(FlowNotFound):
                    multi = await self._flows.open(collector)
                    if (
                        is_media_file(multi.head.container)
                        and _kind(theirs := await multi.document()) == "multi"
                    ):
                        return [(multi, theirs)]
        return []

    async def tracks(self, opened: Opened) -> Opened:
        """Those that a flow is played from: remuxed ones in place of any stock flow."""
        (flow, document), *others = opened
        if others and _kind(document) != "multi":
            return list(_mapped(await self._of(*others[0]), document, others[0][1])) or [(flow, document)]
        if own := await self._of(flow, document):
            if "container_mapping" in document and _kind(document) != "multi":
                own = _mapped(own, document, {})
            return [*own, *((one, theirs) for one, theirs in others if _kind(theirs) == "data")]
        found: Opened = []
        for at in range(0, len(others), _TRACKS_AT_ONCE):
            for some in await asyncio.gather(
                *(self.tracks([one]) for one in others[at : at + _TRACKS_AT_ONCE])
            ):
                found += some
        return found or [(flow, document)]

    async def _of(self, flow: Flow, document: Document) -> list[tuple[RemuxedFlow, Document]]:
        """Empty for any but a stock flow."""
        kind = _kind(document)
        if not is_media_file(flow.head.container) or kind not in (*_KINDS.values(), "multi"):
            return []
        stock = StockSegments(flow.id, flow.timeline, self.results)
        found: dict[str, tuple[RemuxedFlow, Document]] = {}
        # An ingested flow's tags may have been copied, so one look is taken even at that.
        for result in await stock.at_the_ends(only_last="framewell_codec" in document.get("tags", {})):
            for track in result.tracks:
                if track.name not in found and not (kind == "audio" and track.is_video):
                    described = await _describe(stock, document, result, track)
                    found[track.name] = _as_flow(flow, document, stock, track, described), described
        return [found[name] for name in sorted(found, key=lambda name: (name[0] != "v", int(name[1:])))]


def _as_flow(
    flow: Flow, document: Document, stock: StockSegments, track: Track, described: Document
) -> RemuxedFlow:
    rate = rate_of(described) if track.is_video else None
    head = msgspec.structs.replace(
        flow.head,
        flow_id=described["id"],
        container=described["container"],
        rate_text=str(rate) if rate else None,
        read_only=True,
    )
    fields = {field.name: getattr(flow, field.name) for field in dataclasses.fields(flow)}
    fields |= {"incarnation": f"{flow.incarnation}~{track.name}", "head": head}
    is_main = track.name == f"{_kind(document)[0]}1"
    return RemuxedFlow(**fields, stock=stock, track=track, is_main=is_main, described=described)


async def _describe(stock: StockSegments, document: Document, result: Result, track: Track) -> Document:
    """As an ingest would, but for the rate, where the flow's own statement covers more than one segment."""
    kind = _KINDS[track.name[0]]
    role = kind if track.name[1:] == "1" else f"{kind} {track.name[1:]}"
    tags = {k: v for k, v in document.get("tags", {}).items() if not k.startswith(_OF_THE_FIRST_SEGMENT)}
    tags = tags | track.document["tags"]
    if result.left_out:
        tags["framewell_left_out"] = result.left_out
    if not track.is_video:  # An export begins here, inside the first frame.
        tags["framewell_start"] = format_ns((await stock.timeline.extent()).bounds_ns()[0] - JUST_BEFORE)
    essence = track.document["essence_parameters"]
    stated = document.get("essence_parameters", {})
    if track.name == "v1" and _kind(document) == "video":
        essence = {name: value for name, value in essence.items() if name not in ("frame_rate", "vfr")}
        essence |= {"frame_rate": stated["frame_rate"]} if "frame_rate" in stated else {"vfr": True}
    return track.document | {
        "id": f"{stock.flow_id}~{track.name}",
        "source_id": document["source_id"],
        "label": f"{document.get('label') or stock.flow_id} ({role})",
        "read_only": True,
        "tags": tags,
        "essence_parameters": essence,
    }


def _mapped(
    tracks: Sequence[tuple[RemuxedFlow, Document]], document: Document, multi: Document
) -> list[tuple[RemuxedFlow, Document]]:
    """The track that a flow's `container_mapping` names. Without one, the first of its kind."""
    items = [item for item in multi.get("flow_collection", ()) if item["id"] == document["id"]]
    mapping = (items and items[0].get("container_mapping")) or document.get("container_mapping", {})
    alike = [one for one in tracks if _kind(one[1]) == _kind(document)]
    ids = (mapping.get(name, {}).get(key) for name, key in _IDS_IN_A_MAPPING)
    if (wanted := next(filter(None, ids), None)) is not None:
        return [one for one in alike if one[0].track.id == wanted]
    if "track_index" in mapping:
        return [one for one in alike if one[0].track.index == mapping["track_index"]]
    return alike[mapping.get("format_track_index", 0) :][:1]
