"""Deleting by age, for the flows whose TAMS tags ask for it."""

import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

from framewell.model.stream_format import GRADUAL, KEYFRAME
from framewell.model.time import MIN_NS, SECOND, Timestamp
from framewell_service.catalogue import Document, Record, Selection, TagFilter
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.dates import seconds_of
from framewell_service.errors import Damaged, FlowNotFound, NewerFormat, ReadOnly
from framewell_service.index import Reader, Transaction
from framewell_service.tams.flows import FLOW_RETENTION, SEGMENT_RETENTION, retention_of
from framewell_service.timeline.deleting import Deletion
from framewell_service.timeline.flow import Flow, read_document
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.removals import RETENTION, Cause
from framewell_service.timeline.timeline import END_OF_TIME, Timeline
from framewell_service.timeline.tracks import open_tracks, track_ids

_LONGEST_GOP_NS = 10 * SECOND

_logger = logging.getLogger(__name__)


@dataclass
class Expired:
    flows_deleted: int = 0
    flows_cut: int = 0


class Waits(NamedTuple):
    """Seconds until there may be more to delete, if the flow does not change."""

    flow: float = math.inf
    frames: float = math.inf


async def tagged_flows(catalogue: Reader) -> AsyncIterator[Record]:
    for tags in ({FLOW_RETENTION: True}, {SEGMENT_RETENTION: True, FLOW_RETENTION: False}):
        async for record in FLOWS.every(catalogue, Selection(tags=TagFilter(exists=tags))):
            yield record


async def apply_retention(flows: Flows, *, dry_run: bool = False) -> Expired:
    expired = Expired()
    async for record in tagged_flows(await flows.catalogue.table.view()):
        try:
            with contextlib.suppress(FlowNotFound, ReadOnly):
                await expire(flows, await flows.open(record.id, record.incarnation), expired, dry_run=dry_run)
        except (Damaged, NewerFormat) as error:
            _logger.error("Retention passed over flow %s: %s", record.id, error)
    return expired


async def expire(flows: Flows, flow: Flow, expired: Expired, *, dry_run: bool = False) -> Waits:
    """What is too old is judged again inside each commit, so a tag just removed or a late write counts."""

    async def is_over(rows: Reader, flow_id: str) -> bool:
        return await _flow_wait(flows, rows, flow_id) <= 0

    if flow.head.read_only:
        return Waits()
    wait = await _flow_wait(flows, flow.view, flow.id)
    if wait <= 0 and (dry_run or await flows.delete(flow, is_over, Cause(by=RETENTION))):
        expired.flows_deleted += 1
        return Waits()
    # Before the cut, so that a frame that grows old meanwhile is not overlooked.
    waits = Waits(wait, await _frames_wait(flow))
    if await _has_old_frames(flow):
        expired.flows_cut += 1
        if not dry_run:
            await _delete_old_frames(flow)
            await flows.release_original(flow, RETENTION)
    return waits


async def _flow_wait(flows: Flows, rows: Reader, flow_id: str) -> float:
    """A multi flow is unchanged only if all its tracks are."""
    document = await read_document(rows, flow_id)
    if (offset := retention_of(document, FLOW_RETENTION)) is None:
        return math.inf
    changed = await _last_change(Timeline(rows), document)
    async for track, its_document in open_tracks(flows, flow_id, track_ids(document)):
        changed = max(changed, await _last_change(track.timeline, its_document))
    return changed + offset / SECOND - time.time()


async def _last_change(timeline: Timeline, document: Document) -> float:
    return max(seconds_of(document["metadata_updated"]), (await timeline.totals()).updated or 0)


async def _frames_wait(flow: Flow) -> float:
    """`_first_kept` moves when the oldest young frame grows old, or when no more frames are expected."""
    if (offset := retention_of(await flow.document(), SEGMENT_RETENTION)) is None:
        return math.inf
    cutoff = max(Timestamp.now().ns - offset, MIN_NS)
    if young := await flow.timeline.first_frames(cutoff, END_OF_TIME, 1):
        return (young[0].end - cutoff) / SECOND
    last = await flow.timeline.first_frames(MIN_NS, cutoff, 1, reverse=True)
    wait = last[0].end + _LONGEST_GOP_NS - cutoff if last else 0
    return wait / SECOND if wait > 0 else math.inf


async def _has_old_frames(flow: Flow) -> bool:
    boundary = await _first_kept(flow.timeline, await flow.document())
    oldest = await flow.timeline.first_frames(MIN_NS, boundary, 1)
    return bool(oldest) and oldest[0].end <= boundary


async def _delete_old_frames(flow: Flow) -> None:
    async def step(transaction: Transaction) -> Deletion | None:
        boundary = await _first_kept(Timeline(transaction), await read_document(transaction, flow.id))
        deletion = Deletion(MIN_NS, boundary, MIN_NS, split=True, removal_id=RETENTION, by=RETENTION)
        return await deletion.step(transaction)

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
    any_kind = False
    async for window in timeline.windows(MIN_NS, cutoff, reverse=True, page=16):
        for frame in reversed(window.frames()):
            if frame.flags & KEYFRAME:
                if any_kind or not frame.flags & GRADUAL:
                    return frame.timestamp
                any_kind = True
    return MIN_NS


async def _may_go_on(timeline: Timeline, document: Document, cutoff: int) -> bool:
    """Whether a young frame may yet come that needs the last keyframe, as from a writer that is behind."""
    if (status := document.get("status")) in ("ingesting", "closed_complete"):
        return bool(status == "ingesting")
    last = await timeline.first_frames(MIN_NS, cutoff, 2, reverse=True)
    only_keyframes = len(last) == 2 and all(frame.flags & KEYFRAME for frame in last)
    return bool(last) and last[0].end > cutoff - _LONGEST_GOP_NS and not only_keyframes
