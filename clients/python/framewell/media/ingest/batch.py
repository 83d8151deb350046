"""Storing a short file in one request, which costs the store a third of what the usual way does."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from framewell import (
    BadRequest,
    Client,
    Conflict,
    Flow,
    FlowSummary,
    Forbidden,
    NotFound,
    TimeRange,
    TooLarge,
)
from framewell.media.ingest.destination import users_tags
from framewell.media.ingest.placement import Segment
from framewell.media.ingest.plan import Delivery
from framewell.model import stream_format
from framewell.model.buffers import MIB
from framewell.model.crc import crc32c
from framewell.model.time import Timestamp
from framewell.writing.upload import NewObject, describe

LARGEST_FILE = 4 * MIB
_MOST_SEGMENTS = 64
_splitting = threading.RLock()


@contextmanager
def turn_to_split(path: Path) -> Iterator[None]:
    """Threads that split files together trade the GIL at every packet, which doubles their work."""
    path.read_bytes()  # into the page cache, so that nobody's turn is spent waiting for a slow disk
    with _splitting:
        yield


def store_batch(
    client: Client, deliveries: Sequence[Delivery], tags: Mapping[str, Mapping[str, str]]
) -> dict[Flow, FlowSummary] | None:
    """None if the usual way has to do it: that resumes flows that exist, and says what is wrong."""
    documents: dict[str, dict[str, Any]] = {}
    segments: defaultdict[str, list[Segment]] = defaultdict(list)
    for delivery in deliveries:
        documents |= delivery.documents
        segments[delivery.flow_id].append(delivery.segment)
    if any(id not in segments and "flow_collection" not in document for id, document in documents.items()):
        return None
    if max(map(len, segments.values())) > _MOST_SEGMENTS:
        return None
    batch = [
        {
            "flow": document | {"id": id, "tags": document.get("tags", {}) | users_tags(tags, id)},
            "segments": _inline(segments[id], document.get("container", stream_format.MEDIA_TYPE)),
        }
        for id, document in documents.items()
    ]
    try:
        made = client._service.call("POST", "/flow-batches", json=batch)
    except (BadRequest, Conflict, Forbidden, NotFound, TooLarge):
        return None
    sizes = (sum(len(data) for one in segments[id] for _, data in one.frames) for id in documents)
    return {
        Flow(client, one["flow"]): FlowSummary(one["frames"], size, TimeRange.parse(one["timerange"]))
        for one, size in zip(made, sizes, strict=True)
    }


def _inline(segments: Sequence[Segment], container: str) -> list[dict[str, Any]]:
    """As the route takes them. Lone frames share an object where the container lets them."""
    inline, packs = [], list[NewObject]()
    for segment in segments:
        if segment.rows:
            placing = {"timerange": str(segment.timerange), "ts_offset": str(segment.ts_offset)}
            inline.append({"data": b"".join(segment.pieces), "frames": segment.rows, **placing})
            continue
        if not (packs and packs[-1].packed):
            packs.append(NewObject.for_frames(container == stream_format.MEDIA_TYPE))
        [(ns, data)] = segment.frames
        row = describe(Timestamp.from_ns(ns), len(data), crc32c(data), segment.duration, True, None)
        packs[-1].add(*row, data)
    for pack in packs:
        pack.finish()
        inline.append({"data": b"".join(pack.chunks), "frames": pack.rows})
    return inline
