"""Deleting by age, for the flows whose TAMS tags ask for it."""

import contextlib
import logging
import time
from dataclasses import dataclass
from functools import partial

from framewell.model.stream_format import KEYFRAME
from framewell.model.time import MIN_NS, SECOND, Timestamp
from framewell_service.catalogue import Document, Selection, TagFilter
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.dates import seconds_of
from framewell_service.errors import Damaged, FlowNotFound, NewerFormat, ReadOnly
from framewell_service.index import Reader, Transaction
from framewell_service.tams.flows import FLOW_RETENTION, SEGMENT_RETENTION, retention_of
from framewell_service.timeline.deleting import Deletion
from framewell_service.timeline.flow import Flow, read_document
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.timeline import END_OF_TIME, Timeline
from framewell_service.timeline.tracks import open_tracks, track_ids

_LONGEST_GOP_NS = 10 * SECOND

_logger = logging.getLogger(__name__)


@dataclass
class Expired:
    checked: int = 0
    flows_deleted: int = 0
    flows_cut: int = 0


async def apply_retention(flows: Flows, *, dry_run: bool = False) -> Expired:
    """What is too old is judged again inside each commit, so a tag just removed or a late write counts."""
    expired, view = Expired(), await flows.catalogue.table.view()
    is_idle = partial(_is_idle_too_long, flows)
    for tag in (FLOW_RETENTION, SEGMENT_RETENTION):
        async for record in FLOWS.every(view, Selection(tags=TagFilter(exists={tag: True}))):
            expired.checked += 1
            try:
                with contextlib.suppress(FlowNotFound, ReadOnly):
                    flow = await flows.open(record.id, record.incarnation)
                    if flow.head.read_only:
                        continue
                    if tag == FLOW_RETENTION and await is_idle(flow.view, flow.id):
                        expired.flows_deleted += dry_run or await flows.delete(flow, is_idle)
                    elif tag == SEGMENT_RETENTION and await _has_old_frames(flow):
                        expired.flows_cut += 1
                        if not dry_run:
                            await _delete_old_frames(flow)
            except (Damaged, NewerFormat) as error:
                _logger.error("Retention passed over flow %s: %s", record.id, error)
    return expired


async def _is_idle_too_long(flows: Flows, rows: Reader, flow_id: str) -> bool:
    """A multi flow is idle only if all its tracks are."""
    document = await read_document(rows, flow_id)
    if (offset := retention_of(document, FLOW_RETENTION)) is None:
        return False
    if not await _unchanged_for(offset, Timeline(rows), document):
        return False
    async with contextlib.aclosing(open_tracks(flows, flow_id, track_ids(document))) as tracks:
        async for track, its_document in tracks:
            if not await _unchanged_for(offset, track.timeline, its_document):
                return False
    return True


async def _unchanged_for(offset: int, timeline: Timeline, document: Document) -> bool:
    changed = max(seconds_of(document["metadata_updated"]), (await timeline.totals()).updated or 0)
    return (time.time() - changed) * SECOND >= offset


async def _has_old_frames(flow: Flow) -> bool:
    boundary = await _first_kept(flow.timeline, await flow.document())
    oldest = await flow.timeline.first_frames(MIN_NS, boundary, 1)
    return bool(oldest) and oldest[0].end <= boundary


async def _delete_old_frames(flow: Flow) -> None:
    async def step(transaction: Transaction) -> Deletion | None:
        boundary = await _first_kept(Timeline(transaction), await read_document(transaction, flow.id))
        return await Deletion(MIN_NS, boundary, MIN_NS, split=True).step(transaction)

    while await flow.change(step):
        pass


async def _first_kept(timeline: Timeline, document: Document) -> int:
    """The time before which frames go: that of the keyframe which the oldest young frame needs."""
    if (offset := retention_of(document, SEGMENT_RETENTION)) is None:
        return MIN_NS
    cutoff = max(Timestamp.now().ns - offset, MIN_NS)
    young = await timeline.first_frames(cutoff, END_OF_TIME, 1)
    if young:
        cutoff = young[0].timestamp + 1
    elif not await _may_go_on(timeline, document, cutoff):
        return cutoff
    async for window in timeline.windows(MIN_NS, cutoff, reverse=True, page=16):
        for frame in reversed(window.frames()):
            if frame.flags & KEYFRAME:
                return frame.timestamp
    return MIN_NS


async def _may_go_on(timeline: Timeline, document: Document, cutoff: int) -> bool:
    """Whether a young frame may yet come that needs the last keyframe, as from a writer that is behind."""
    if (status := document.get("status")) in ("ingesting", "closed_complete"):
        return bool(status == "ingesting")
    last = await timeline.first_frames(MIN_NS, cutoff, 2, reverse=True)
    only_keyframes = len(last) == 2 and all(frame.flags & KEYFRAME for frame in last)
    return bool(last) and last[0].end > cutoff - _LONGEST_GOP_NS and not only_keyframes
