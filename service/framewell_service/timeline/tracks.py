"""The tracks of a multi flow."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable

from framewell_service.errors import FlowNotFound
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.flows import Flows

_AT_ONCE = 16


def track_ids(document: Document) -> list[str]:
    """Only a multi flow has tracks, though TAMS lets any flow collect others."""
    is_multi = document.get("format", "").endswith(":multi")
    return [item["id"] for item in document.get("flow_collection", ())] if is_multi else []


async def open_tracks(
    flows: Flows, multi_id: str, ids: Iterable[str]
) -> AsyncGenerator[tuple[Flow, Document]]:
    """Those of `ids` that exist, and their own tracks. Each comes once, even if collections form a loop."""
    seen, waiting = {multi_id}, deque(ids)
    while waiting:
        taken = dict.fromkeys(waiting.popleft() for _ in range(min(len(waiting), _AT_ONCE)))
        new = [track_id for track_id in taken if track_id not in seen]
        seen.update(new)
        # Side by side, since each waits for the store to confirm that it is current.
        for track, document in filter(None, await asyncio.gather(*(_open(flows, one) for one in new))):
            waiting += track_ids(document)
            yield track, document


async def _open(flows: Flows, track_id: str) -> tuple[Flow, Document] | None:
    try:
        track = await flows.open(track_id)
        return track, await track.document()
    except FlowNotFound:
        return None
