"""Folder stores of very many objects or flows, and what the hourly `gc` asks of them."""

import asyncio
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

from framewell.model.stream_format import MEDIA_TYPE
from framewell_loadtest.compare.long_flows import build_long_flow, on_store
from framewell_service import keys
from framewell_service.dates import date_time
from framewell_service.index.connection import connect
from framewell_service.index.feed import Feed, scripts
from framewell_service.maintenance.gc import Collector, Report
from framewell_service.maintenance.gc.schedule import Place, Schedule
from framewell_service.services import Services
from framewell_service.store import observed

T = TypeVar("T")

_LINKS_PER_FILE = 50_000
"""ext4 allows 65,000."""
_FLOWS_AT_ONCE = 500
_PATIENCE = 120


def _link_objects(store: Path, names: Iterable[str], media: bytes) -> None:
    for shard in range(256):
        (store / f"{shard:02x}").mkdir(exist_ok=True)
    original = ""
    for number, name in enumerate(names):
        path = f"{store}/{keys.object_key(name)}"
        if number % _LINKS_PER_FILE:
            os.link(original, path)
        else:
            Path(original := path).write_bytes(media)


def fill_with_one_flow(store: Path, objects: int) -> None:
    flow = build_long_flow(store, objects)
    _link_objects(store, map(flow.object_name, range(objects)), flow.media)


def fill_with_many_flows(store: Path, objects: int) -> None:
    """Each has a hundred uploads that may still be registered, so `gc` must judge every one."""
    logs = add_flows(store, objects // 100, {}).values()
    _link_objects(store, (keys.new_object_name(log, 86400) for log in logs for _ in range(100)), b"media")


def add_flows(store: Path, count: int, tags: dict[str, str]) -> dict[str, str]:
    """Each new flow's log, by its id."""

    async def add(services: Services) -> dict[str, str]:
        fields = {"format": "urn:x-nmos:format:data", "container": MEDIA_TYPE, "tags": tags}
        dates = dict.fromkeys(("created", "metadata_updated"), date_time())
        for first in range(0, count, _FLOWS_AT_ONCE):
            ids = [str(uuid.uuid4()) for _ in range(min(_FLOWS_AT_ONCE, count - first))]
            await asyncio.gather(
                *(services.flows.create({"id": id_, "source_id": id_, **fields, **dates}) for id_ in ids)
            )
        await services.catalogue.table.fold()
        return {flow.flow_id: flow.id async for flow in services.catalogue.incarnations()}

    return on_store(store, add)


class HourlyGc:
    """The run that `serve` makes, but in this process, where its requests can be counted."""

    def __init__(self, store: Path, redis_url: str) -> None:
        self._store = store
        self._redis_url = redis_url

    def start_from_now(self) -> None:
        """Leave `gc`'s table as a full pass would that found nothing to collect."""

        async def start(services: Services, feed: Feed) -> None:
            while not (await feed.run(scripts.STATUS))[2][1]:
                await asyncio.sleep(0.1)
            await Schedule(services.tables).save({}, Place(await feed.now(), time.time()))

        self._on_feed(start)

    def run(self, changed: Iterable[str]) -> tuple[Report, int]:
        """With no grace period, once the feed knows of these logs' ends. Also returns its store requests."""

        async def wait(services: Services, feed: Feed) -> None:
            for log in changed:
                end = (await services.tables.open(log).view()).position
                while (await feed.changes(None)).logs.get(log, 0) < end:
                    await asyncio.sleep(0.1)

        self._on_feed(wait)
        before = observed.request_count()
        report = self._on_feed(lambda services, feed: Collector(services, 0).run_scheduled(feed, 86400))
        return report, observed.request_count() - before

    def _on_feed(self, work: Callable[[Services, Feed], Awaitable[T]]) -> T:
        async def run(services: Services) -> T:
            redis = await connect(self._redis_url)
            try:
                async with asyncio.timeout(_PATIENCE):
                    return await work(services, Feed(redis, services.tables.namespace))
            finally:
                await redis.close()

        return on_store(self._store, run)
