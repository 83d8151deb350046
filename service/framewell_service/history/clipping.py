"""Showing, in one flow, a stretch of another as it was at some time."""

from collections.abc import Awaitable, Callable

from framewell.model.time import TimeRange
from framewell_service.dates import date_time
from framewell_service.errors import FlowNotFound
from framewell_service.history.lineage import Past, open_lineage
from framewell_service.timeline.clipping import Origin
from framewell_service.timeline.flow import read_head
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.past import holding
from framewell_service.timeline.timeline import Timeline


async def open_past(flows: Flows, flow_id: str, moment: float) -> Past:
    if past := await (await open_lineage(flows, flow_id)).as_of(moment):
        return past
    raise FlowNotFound(flow_id, f"That is as of {date_time(moment)}. Give a time at which it existed.")


async def add_past_clip(
    add: Callable[[Origin], Awaitable[tuple[int, TimeRange]]], origin_id: str, past: Past
) -> tuple[int, TimeRange]:
    """`add` is `add_clip`, given all but its origin."""
    head = await read_head(past.rows, origin_id)
    async with holding(past.table, past.position) as hold:
        origin = Origin(head, past.table.log.name, Timeline(past.rows), hold=hold)
        return await add(origin)
