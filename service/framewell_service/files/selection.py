"""What a request for a file, a playlist or a picture is about."""

from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from framewell_service.catalogue.shelf import FLOWS
from framewell_service.errors import NotFound, ServiceError
from framewell_service.index.background import start_task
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
    # A multi flow and its tracks each wait on the store, so those that the catalogue lists open meanwhile.
    listed = start_task(_open_listed_tracks(flows, flow_id))
    flow = await flows.open(flow_id)
    document = await flow.document()
    if holder := await remuxed.holder_of(flow, document):
        return [(flow, document), *holder]
    if not (ids := track_ids(document)):
        return [(flow, document)]
    listed_ids, tracks = await listed
    return [(flow, document), *(tracks if listed_ids == ids else await _open_all(flows, flow_id, ids))]


async def _open_listed_tracks(flows: Flows, flow_id: str) -> tuple[list[str], Opened]:
    """Their ids are only a guess: the catalogue may be behind the flow, and has no snapshot's flows."""
    with suppress(ServiceError):
        if record := await FLOWS.get(flows.catalogue.table.view_from(0), flow_id):
            ids = track_ids(record.document)
            return ids, await _open_all(flows, flow_id, ids)
    return [], []


async def _open_all(flows: Flows, flow_id: str, ids: list[str]) -> Opened:
    async with aclosing(open_tracks(flows, flow_id, ids)) as tracks:
        return [track async for track in tracks]


async def selection_of(remuxed: RemuxedTracks, opened: Opened, start: int, end: int) -> Selection:
    return Selection(*opened[0], await remuxed.tracks(opened), start, end)
