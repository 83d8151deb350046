"""The tracks of a multi flow."""

import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterable

from framewell_service.errors import FlowNotFound
from framewell_service.timeline.flow import Document, Flow
from framewell_service.timeline.flows import Flows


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
        if (track_id := waiting.popleft()) not in seen:
            seen.add(track_id)
            with contextlib.suppress(FlowNotFound):
                track = await flows.open(track_id)
                document = await track.document()
                waiting += track_ids(document)
                yield track, document
