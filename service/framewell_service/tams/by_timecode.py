"""The filter of a list of flows by timecode."""

import asyncio
from collections.abc import Sequence

from framewell.media.timecodes import FlowTimecode, TimecodeRange
from framewell_service.catalogue import Record
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.catalogue.summaries import summaries_of
from framewell_service.errors import Damaged, FlowNotFound, NewerFormat
from framewell_service.index import View
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.tracks import track_ids


async def with_timecode(
    flows: Flows, view: View, records: Sequence[Record | None], wanted: TimecodeRange
) -> list[Record | None]:
    """None in the place of each that has none of the `wanted` timecodes. A multi flow has its tracks'."""

    async def covers(record: Record) -> bool:
        if not (timecode := FlowTimecode.of(record.document)):
            return False
        (summary,) = await summaries_of(view, [record])
        if summary:
            return timecode.covers(summary.extent, wanted)
        try:
            flow = await flows.open(record.id, record.incarnation)
            return timecode.covers(await flow.timeline.extent(), wanted)
        except FlowNotFound:
            return False
        except (Damaged, NewerFormat):
            return True  # It may be the one that is sought, and opening it names the fault.

    async def kept(record: Record | None) -> Record | None:
        ids = track_ids(record.document) if record else []
        for track in await FLOWS.get_many(view, ids) if ids else [record]:
            if track and flows.reach.admits(track.document) and await covers(track):
                return record
        return None

    return await asyncio.gather(*map(kept, records))
