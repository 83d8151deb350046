"""Folding each log once it has been quiet for a while, so that Redis can let go of it."""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import aclosing, suppress
from itertools import islice

from framewell_service.catalogue import Selection
from framewell_service.catalogue.catalogue import flow_of_log
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.catalogue.summaries import summaries_of
from framewell_service.errors import Damaged, FlowNotFound, NewerFormat, ServiceError
from framewell_service.index.feed import Cursor
from framewell_service.keys import is_flow_log
from framewell_service.services import Services
from framewell_service.timeline.idle import make_idle

_LOGS_AT_ONCE = 32

_logger = logging.getLogger(__name__)


class IdleLogs:
    """It keeps no place in the store. A new leader starts with the whole feed, and the flows still awake."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._cursor: Cursor | None = None
        self._awake: OrderedDict[str, tuple[float, int]] = OrderedDict()
        """When each log falls idle, soonest first, and its position if that is known."""

    async def run(self) -> None:
        async with aclosing(self._services.tables.feed.follow(self._cursor)) as changes:
            async for changed in changes:
                if changed.everything:
                    await self._add_flows_without_summary()
                for log, position in changed.logs.items():
                    self._add(log, position)
                self._cursor, now = changed.cursor, time.monotonic()
                first = list(islice(self._awake.items(), _LOGS_AT_ONCE))
                await asyncio.gather(*(self._try_to_fold(log, at) for log, (due, at) in first if due <= now))

    def _add(self, log: str, position: int) -> None:
        self._awake[log] = (time.monotonic() + self._services.settings.tail_idle, position)
        self._awake.move_to_end(log)

    async def _add_flows_without_summary(self) -> None:
        view = await self._services.catalogue.table.view()
        async for batch in FLOWS.select(view, Selection()):
            records = [record for _, record in batch]
            for record, summary in zip(records, await summaries_of(view, records), strict=True):
                if summary is None:
                    self._add(record.incarnation, 0)

    async def _try_to_fold(self, log: str, position: int) -> None:
        del self._awake[log]
        try:
            await self._fold(log, position)
        except (Damaged, NewerFormat) as error:
            _logger.error("Log %s cannot be folded: %s", log, error)
        except ServiceError as error:
            _logger.warning("Log %s will be folded later: %s", log, error)
            self._add(log, position)

    async def _fold(self, log: str, position: int) -> None:
        flows, table = self._services.flows, self._services.tables.open(log)
        view = await flows.catalogue.table.view() if is_flow_log(log) else None
        if view and (record := await flow_of_log(view, log)):
            (summary,) = await summaries_of(view, [record])
            if summary is None:
                with suppress(FlowNotFound):
                    return await make_idle(flows, await flows.open(record.id, log))
            elif summary.position == position and not await table.has_lasting_tail():
                # The change was the idle marker itself, and this Redis has heard of the fold that followed.
                return
        await table.fold(is_idle=True)
