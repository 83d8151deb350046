"""The work that `serve` does by itself. One process of all the instances leads, by a lease in Redis.

The lease only saves repeated work: each job is safe when two processes do it at once.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from framewell_service.beat import next_beat
from framewell_service.catalogue import catalogue
from framewell_service.catalogue.search import index_older_flows
from framewell_service.errors import ServiceError, Unavailable
from framewell_service.first_start import remember_store
from framewell_service.index.connection import Connection
from framewell_service.index.feed import recovery
from framewell_service.maintenance.child_process import child_process
from framewell_service.maintenance.idle_logs import IdleLogs
from framewell_service.maintenance.mirroring import run_mirror
from framewell_service.maintenance.retention_schedule import RetentionSchedule
from framewell_service.maintenance.status.metrics import report_status
from framewell_service.services import Services
from framewell_service.webhooks.dispatcher import Dispatcher

_RENEW_EVERY = 1.0
_LEASE = 4 * _RENEW_EVERY
_POLL = 5.0
_RECOVERY_POLL = 1.0
_EXPIRY_POLL = 600.0
_GC_POLL = 300.0

_HOLD = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
-- A full Redis takes the SET only after a delete, and needs a leader to fold its idle tails away.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_LET_GO = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"

_logger = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def upkeep(services: Services) -> AsyncIterator[None]:
    if services.redis is None or services.root.is_copy:
        yield
        return
    task = asyncio.create_task(_Upkeep(services, services.redis).run())
    try:
        yield
    finally:
        await _stop(task)


async def _stop(task: "asyncio.Task[None] | None") -> None:
    if task:
        task.cancel()
        await asyncio.wait([task])


async def _keep_doing(name: str, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await job()
        except Exception as error:
            _logger.warning("%s failed: %s", name, error, exc_info=not isinstance(error, ServiceError))
            await asyncio.sleep(_POLL)


class _Upkeep:
    def __init__(self, services: Services, redis: Connection) -> None:
        self._services = services
        self._redis = redis
        self._me = secrets.token_hex(8)
        self._key = f"framewell:{{{services.tables.namespace}}}:upkeep"

    async def run(self) -> None:
        leading: asyncio.Task[None] | None = None
        marking = asyncio.create_task(_keep_doing("Marking logs", self._services.tables.marker.keep_flushing))
        try:
            while True:
                if not await self._hold(self._key, self._me, _LEASE):
                    leading, stopping = None, leading
                    await _stop(stopping)
                elif leading is None:
                    leading = asyncio.create_task(self._lead())
                await next_beat(_RENEW_EVERY)
        finally:
            await _stop(marking)
            await _stop(leading)
            with contextlib.suppress(Unavailable):
                await self._redis.run(_LET_GO, [self._key], [self._me])

    async def _hold(self, key: str, holder: str, seconds: float) -> bool:
        with contextlib.suppress(Unavailable):
            return bool(await self._redis.run(_HOLD, [key], [holder, max(1, int(seconds * 1000))]))
        return False

    async def _lead(self) -> None:
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "Webhook delivery": Dispatcher(self._services).run,
            "A deletion request": self._finish_deletions,
            "Telling Redis of the store": self._remember_store,
            "Looking for the commits of writers that died": self._follow_up_intents,
            "Folding idle logs": IdleLogs(self._services).run,
            "Indexing older flows for search": self._index_older_flows,
            "Reading the status": partial(report_status, self._services),
            "Listing the store": self._list_store,
        }
        if interval := self._services.settings.upkeep_interval:
            retention = RetentionSchedule(self._services.flows, interval, self._services.settings.gc_grace)
            jobs |= {"Retention": retention.run, "gc": self._collect}
        if self._services.mirror:
            jobs["The mirror"] = lambda: run_mirror(self._services)
        async with asyncio.TaskGroup() as group:
            for name, job in jobs.items():
                group.create_task(_keep_doing(name, job))

    async def _follow_up_intents(self) -> None:
        await recovery.follow_up_intents(self._services.tables)
        await next_beat(_RECOVERY_POLL)

    async def _list_store(self) -> None:
        await recovery.list_store_if_due(self._services.tables.feed, self._services.store)
        await next_beat(_RECOVERY_POLL)

    async def _index_older_flows(self) -> None:
        await index_older_flows(self._services.catalogue.table)
        await asyncio.sleep(_EXPIRY_POLL)

    async def _remember_store(self) -> None:
        """Again and again, since Redis may be emptied at any time."""
        await remember_store(self._redis, self._services.store, self._services.root)
        await next_beat(_POLL)

    async def _finish_deletions(self) -> None:
        worked = time.monotonic()
        async with contextlib.aclosing(self._services.tables.feed.follow()) as changes:
            async for changed in changes:
                if changed.includes(catalogue.LOG) or time.monotonic() - worked > _EXPIRY_POLL:
                    await self._services.deletion_requests.work()
                    worked = time.monotonic()

    async def _collect(self) -> None:
        settings = self._services.settings
        await asyncio.sleep(min(settings.upkeep_interval, _GC_POLL))
        if not await self._hold(f"{self._key}:gc", secrets.token_hex(8), settings.upkeep_interval):
            return
        # In a process of its own, at a low priority, so that it takes no time from requests.
        async with child_process("framewell_service.maintenance.gc.child", settings) as child:
            assert child.stdout
            report = (await child.stdout.read()).decode(errors="replace").strip()
            status = await child.wait()
        _logger.log(logging.ERROR if status else logging.INFO, "gc: %s", report or f"ended with {status}")
