"""Keeps a delivery running for each webhook."""

import asyncio
import logging
from contextlib import aclosing

from framewell_service.catalogue import catalogue
from framewell_service.errors import ServiceError
from framewell_service.services import Services
from framewell_service.webhooks import cursors
from framewell_service.webhooks.delivery import Delivery
from framewell_service.webhooks.registry import active_webhooks

_RESTART_SECONDS = 2.0

_logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._running: dict[str, tuple[Delivery, asyncio.Task[None]]] = {}
        self._has_cursors: set[str] | None = None

    async def run(self) -> None:
        try:
            async with aclosing(self._services.tables.feed.follow()) as changes:
                async for changed in changes:
                    if changed.includes(catalogue.LOG) or any(t.done() for _, t in self._running.values()):
                        await self._match_catalogue()
        finally:
            await _cancel([task for _, task in self._running.values()])
            self._running.clear()

    async def _match_catalogue(self) -> None:
        table = self._services.tables.open(cursors.LOG)
        if self._has_cursors is None:
            # Read before the webhooks, so that a cursor that none of them owns is surely stale.
            self._has_cursors = await cursors.runs_with_cursors(table)
        active = {record.id: record for record in await active_webhooks(self._services.catalogue)}
        for webhook_id, (delivery, task) in list(self._running.items()):
            record = active.get(webhook_id)
            if task.done() or record is None or record.version != delivery.record.version:
                await _cancel([task])
                del self._running[webhook_id]
        for webhook_id in active.keys() - self._running.keys():
            delivery = Delivery(self._services, active[webhook_id])
            self._running[webhook_id] = delivery, asyncio.create_task(_deliver(delivery))
        runs = {delivery.private.run for delivery, _ in self._running.values()}
        await cursors.drop_cursors(table, self._has_cursors - runs)
        self._has_cursors = runs


async def _deliver(delivery: Delivery) -> None:
    try:
        await delivery.run()
    except Exception as error:
        is_bug = not isinstance(error, ServiceError)
        _logger.warning("Webhook %s restarts: %s", delivery.record.id, error, exc_info=is_bug)
        await asyncio.sleep(_RESTART_SECONDS)


async def _cancel(tasks: "list[asyncio.Task[None]]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
