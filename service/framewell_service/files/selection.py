"""What a request for a file, a playlist or a picture is about."""

from contextlib import aclosing
from dataclasses import dataclass

from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.tracks import open_tracks, track_ids


@dataclass(frozen=True)
class Selection:
    """A stretch of a flow and its tracks. Show no frame outside it, beyond what decoding needs."""

    flow: Flow
    document: Document
    tracks: list[tuple[Flow, Document]]
    """A flow that collects none is its own only track."""
    start: int
    end: int


async def open_selection(flows: Flows, flow_id: str, start: int, end: int) -> Selection:
    flow = await flows.open(flow_id)
    document = await flow.document()
    async with aclosing(open_tracks(flows, flow_id, track_ids(document))) as opened:
        tracks = [track async for track in opened]
    return Selection(flow, document, tracks or [(flow, document)], start, end)
