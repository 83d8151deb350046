import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from framewell_service.keys import object_key, parts_of
from framewell_service.maintenance.gc import Collector
from framewell_service.maintenance.retention import apply_retention
from framewell_service.root import ensure_root
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from framewell_service.store import open_store
from tests.api.remote import RemoteFlow
from tests.servers.forked import run_framewell


class Site:
    """A store whose logs can be trimmed in a moment, with a service on it that does no upkeep itself."""

    def __init__(self, location, start_service, redis, env):
        self.settings = Settings(store=location.url)
        self.on_store(lambda store: ensure_root(store, floor_period=2))
        self.service = start_service(location, redis, env={"FRAMEWELL_UPKEEP_INTERVAL": 0} | env)

    def flow(self, **fields):
        return RemoteFlow.create(self.service, rate="25", **fields)

    def settle(self):
        """Waits for what the service does after a write, such as a fold."""
        self.service.stop()
        self.service.start()

    def on_store(self, work):
        async def run():
            store = await open_store(self.settings)
            try:
                return await work(store)
            finally:
                await store.close()

        return asyncio.run(run())

    def offline(self, work, may_write=True):
        async def run():
            async with open_offline(self.settings, may_write=may_write) as services:
                return await work(services)

        return asyncio.run(run())

    def gc(self, grace=0, dry_run=False):
        """A grace below zero looks ahead, to when uploads have expired."""
        return self.offline(lambda services: Collector(services, grace, dry_run=dry_run).run(), not dry_run)

    def retain(self):
        return self.offline(lambda services: apply_retention(services.flows))

    def keys(self, kind=None):
        async def listed(store):
            return {stat.key async for stat in store.list() if kind in (None, *parts_of(stat.key)[:1])}

        return self.on_store(listed)

    def backdate(self, seconds):
        for path in Path(self.settings.store).glob("*/*"):
            os.utime(path, (time.time() - seconds,) * 2)

    def path(self, key):
        return Path(self.settings.store, key)

    def path_of_frame(self, flow, index):
        return self.path(object_key(flow.listing()[index]["object_id"]))

    def command(self, *words, full=False):
        if not full:
            return run_framewell(*words, "--store", self.settings.store)
        command = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "sh", sys.executable, "-m", "framewell", *words]
        command += ["--store", self.settings.store]
        return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)


@pytest.fixture
def make_site(new_store, start_service, redis_server):
    return lambda redis=redis_server, **env: Site(new_store(), start_service, redis, env)


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def any_site(store_location, start_service, own_redis):
    return Site(store_location, start_service, own_redis, {})
