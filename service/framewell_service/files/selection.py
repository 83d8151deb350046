"""What a request for a file, a playlist or a picture is about."""

from contextlib import aclosing
from dataclasses import dataclass, replace

from framewell_service.errors import NotFound
from framewell_service.remuxing.tracks import Opened, RemuxedTracks
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.tracks import open_tracks, track_ids


@dataclass(frozen=True)
class Selection:
    """A stretch of a flow and its tracks. Show no frame outside it, beyond what decoding needs."""

    flow: Flow
    document: Document
    tracks: list[tuple[Flow, Document]]
    """A flow that collects none is its own only track. A stock TAMS client's are remuxed."""
    start: int
    end: int

    def only(self, track_id: str) -> "Selection":
        if tracks := [track for track in self.tracks if track[0].id == track_id]:
            return replace(self, tracks=tracks)
        raise NotFound(f"Flow {self.flow.id} has no track {track_id[:80]!r}. Give the id of one of its own.")


async def open_with_tracks(flows: Flows, remuxed: RemuxedTracks, flow_id: str) -> Opened:
    flow = await flows.open(flow_id)
    document = await flow.document()
    if holder := await remuxed.holder_of(flow, document):
        return [(flow, document), *holder]
    async with aclosing(open_tracks(flows, flow_id, track_ids(document))) as tracks:
        return [(flow, document), *[track async for track in tracks]]


async def selection_of(remuxed: RemuxedTracks, opened: Opened, start: int, end: int) -> Selection:
    return Selection(*opened[0], await remuxed.tracks(opened), start, end)
