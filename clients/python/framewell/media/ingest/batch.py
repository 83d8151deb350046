"""Storing a short file in one request, which costs the store a third of what the usual way does."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from framewell.media.ingest.placement import Segment
from framewell.media.ingest.plan import Delivery
from framewell.model import stream_format
from framewell.model.buffers import MIB
from framewell.model.crc import crc32c
from framewell.model.time import Timestamp
from framewell.writing.upload import NewObject, describe

LARGEST_FILE = 4 * MIB


def store_batch(
    client: Client, deliveries: Sequence[Delivery], tags: Mapping[str, Mapping[str, str]]
) -> dict[Flow, FlowSummary] | None:
    """None if the usual way has to do it: that resumes flows that exist, and says what is wrong."""
    documents: dict[str, dict[str, Any]] = {}
    segments: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for delivery in deliveries:
        documents |= delivery.documents
        container = documents[delivery.flow_id].get("container", stream_format.MEDIA_TYPE)
        segments[delivery.flow_id].append(_inline(delivery.segment, container == stream_format.MEDIA_TYPE))
    if any(id not in segments and "flow_collection" not in document for id, document in documents.items()):
        return None
    batch = [
        {
            "flow": document | {"id": id, "tags": document.get("tags", {}) | tags.get(id, {})},
            "segments": segments[id],
        }
        for id, document in documents.items()
    ]
    try:
        made = client._service.call("POST", "/flow-batches", json=batch)
    except (BadRequest, Conflict, Forbidden, NotFound, TooLarge):
        return None
    sizes = dict.fromkeys(documents, 0)
    for delivery in deliveries:
        sizes[delivery.flow_id] += sum(len(data) for _, data in delivery.segment.frames)
    return {
        Flow(client, one["flow"]): FlowSummary(one["frames"], size, TimeRange.parse(one["timerange"]))
        for one, size in zip(made, sizes.values(), strict=True)
    }


def _inline(segment: Segment, packed: bool) -> dict[str, Any]:
    if segment.rows:
        new = NewObject.from_table(segment.pieces, segment.rows)
        placing = {"timerange": str(segment.timerange), "ts_offset": str(segment.ts_offset)}
    else:
        new, placing, [(ns, data)] = NewObject.for_frames(packed), {}, segment.frames
        new.add(*describe(Timestamp.from_ns(ns), len(data), crc32c(data), segment.duration, True, None), data)
        new.finish()
    return {"data": b"".join(new.chunks), "frames": new.rows, **placing}
