"""Retention as `serve` runs it: a flow is looked at when it falls due, or when it has changed."""

import asyncio
import logging
import math
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass

from framewell.model.moments import LONGEST_GRACE
from framewell.model.time import SECOND, Timestamp
from framewell_service.catalogue import Record, catalogue
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.catalogue.summaries import Summary, summaries_of
from framewell_service.dates import date_time, seconds_of
from framewell_service.errors import FlowNotFound, ReadOnly, ServiceError
from framewell_service.index import View
from framewell_service.index.feed import Cursor
from framewell_service.maintenance import retention
from framewell_service.tams.flows import FLOW_RETENTION, SEGMENT_RETENTION, retention_of
from framewell_service.timeline.flows import Flows

_SHORTEST_PAUSE = 5.0
_RETRY_SECONDS = 30.0
_LATENESS = 0.1
"""Frames may outstay their offset by this share of it, so that one cut takes many."""
_SECONDS_PER_RECORD = 0.002
_FLOWS_AT_ONCE = 8

_logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Plan:
    flow_id: str
    version: int
    due: float = 0
    looked: float = 0
    pause: float | None = 0
    """The wait between a look and one for a change. It doubles while the flow keeps changing.

    None if a change cannot make the flow fall due sooner.
    """


class RetentionSchedule:
    def __init__(self, flows: Flows, interval: float, grace: float) -> None:
        """Nothing is later than `interval` seconds. What goes can be undone for `grace` seconds."""
        self._grace = grace
        self._flows = flows
        self._interval = interval
        self._shortest = min(_SHORTEST_PAUSE, interval)
        self._plans: dict[str, _Plan] = {}
        """By log."""
        self._cursor: Cursor | None = None
        self._has_catalogue_changed = True
        self._next_read = 0.0

    async def run(self) -> None:
        async with aclosing(self._flows.tables.feed.follow(self._cursor)) as changes:
            async for changed in changes:
                for log in self._plans if changed.everything else changed.logs.keys() & self._plans.keys():
                    self._note_change(self._plans[log])
                self._has_catalogue_changed |= changed.includes(catalogue.LOG)
                self._cursor = changed.cursor
                if self._has_catalogue_changed and time.time() >= self._next_read:
                    await self._read_catalogue()
                await self._look_at_due_flows()
                await asyncio.sleep(min(1, self._shortest / 2))

    def _note_change(self, plan: _Plan) -> None:
        if plan.pause is not None:
            if time.time() - plan.looked > 2 * plan.pause:
                plan.pause = 0
            plan.due = min(plan.due, plan.looked + plan.pause)

    async def _read_catalogue(self) -> None:
        plans = {}
        async for record in retention.tagged_flows(await self._flows.catalogue.table.view()):
            plan = self._plans.get(record.incarnation)
            is_current = plan and plan.version == record.version
            plans[record.incarnation] = plan if plan and is_current else _Plan(record.id, record.version)
        self._plans, self._has_catalogue_changed = plans, False
        self._next_read = time.time() + max(self._shortest, len(plans) * _SECONDS_PER_RECORD)

    async def _look_at_due_flows(self) -> None:
        now = time.time()
        if due := [plan for plan in self._plans.values() if plan.due <= now]:
            view, waiting = await self._flows.catalogue.table.view(), iter(due)

            async def work() -> None:
                for plan in waiting:
                    await self._look(view, plan)

            await asyncio.gather(*(work() for _ in range(_FLOWS_AT_ONCE)))

    async def _look(self, view: View, plan: _Plan) -> None:
        wait = math.inf
        try:
            record = await FLOWS.get(view, plan.flow_id)
            if record and not record.document.get("read_only"):
                offset = retention_of(record.document, SEGMENT_RETENTION)
                lateness = max(self._shortest, min((offset or 0) / SECOND * _LATENESS, self._interval))
                pause = min(max(2 * (plan.pause or 0), self._shortest), lateness)
                plan.pause = None if offset is None else pause
                (summary,) = await summaries_of(view, [record])
                waits = summary and _waits_of_idle_flow(record, summary)
                if not waits or min(waits) <= 0:
                    waits = await self._apply(record)
                wait = min(waits.flow, waits.frames + lateness)
        except ServiceError as error:
            _logger.error("Retention passed over flow %s: %s", plan.flow_id, error)
            wait = min(_RETRY_SECONDS, self._interval)
        plan.looked = time.time()
        plan.due = plan.looked + max(wait, self._shortest)

    async def _apply(self, record: Record) -> retention.Waits:
        with suppress(FlowNotFound, ReadOnly):
            flow = await self._flows.open(record.id, record.incarnation)
            until = date_time(time.time() + min(self._grace, LONGEST_GRACE))
            waits = await retention.expire(self._flows, flow, expired := retention.Expired())
            if expired.flows_deleted:
                _logger.info(
                    "Retention deleted flow %s. `framewell undo` can put it back until %s.", flow.id, until
                )
            return waits
        return retention.Waits()


def _waits_of_idle_flow(record: Record, summary: Summary) -> retention.Waits:
    """Never longer than the true ones, which take opening the flow and its tracks."""
    waits = retention.Waits()
    if (offset := retention_of(record.document, FLOW_RETENTION)) is not None:
        changed = max(seconds_of(record.document["metadata_updated"]), summary.updated or 0)
        waits = waits._replace(flow=changed + offset / SECOND - time.time())
    if (offset := retention_of(record.document, SEGMENT_RETENTION)) is not None and summary.frames:
        waits = waits._replace(frames=(summary.start + offset - Timestamp.now().ns) / SECOND)
    return waits
