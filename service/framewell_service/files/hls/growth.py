"""Whether more frames are to come in a range, so that its playlist is live."""

import time
from datetime import UTC, datetime

from framewell.media import _tags
from framewell.model.time import MIN_NS, SECOND, Timestamp
from framewell_service.files.selection import Selection
from framewell_service.remuxing.tracks import RemuxedFlow
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.timeline import END_OF_TIME

_QUIET_SECONDS = 30
"""A feed that has written nothing for this long has ended, unless a recorder is waiting for it."""
_OUTAGE_SECONDS = 3600
"""A recorder that was killed leaves its tag behind."""


def is_frozen(selection: Selection) -> bool:
    """Whether it shows a flow as that once was, for a link or a snapshot."""
    return bool(selection.flow.newest) or selection.flow.is_in_snapshot


async def is_live(selection: Selection) -> bool:
    status, tags = selection.document.get("status"), selection.document.get("tags") or {}
    if is_frozen(selection) or status == "closed_complete":
        return False
    quiet = time.time() - max([(await flow.timeline.totals()).updated or 0 for flow, _ in selection.tracks])
    is_awaited = status == "ingesting" or (_tags.RECORDER in tags and quiet < _OUTAGE_SECONDS)
    if not is_awaited and (quiet > _QUIET_SECONDS or _tags.PATH in tags):
        return False
    ends = [await end_of(flow) for flow, _ in selection.tracks]
    if max(ends) >= selection.end:
        return False
    return is_awaited or any(
        [await _is_fed(flow, document.get("tags") or {}) for flow, document in selection.tracks]
    )


async def end_of(flow: Flow, start: int = MIN_NS, end: int = END_OF_TIME) -> int:
    """Of its last segment in a stretch."""
    last = await anext(flow.timeline.segments(start, end, reverse=True, page=1), None)
    return last[0].end if last else MIN_NS


async def _is_fed(flow: Flow, tags: dict[str, object]) -> bool:
    """Whether a flow that was written to just now takes a feed, and is no new clip or join."""
    timeline = flow.stock.timeline if isinstance(flow, RemuxedFlow) else flow.timeline
    last = await anext(timeline.segments(reverse=True, page=8), None)
    if not last or _tags.JOINED in tags or not last[0].object.startswith(flow.table.log.name):
        return False
    behind = Timestamp(datetime.now(UTC)).ns - last[0].end
    return abs(behind) < _QUIET_SECONDS * SECOND or last[0].position > last[-1].position
