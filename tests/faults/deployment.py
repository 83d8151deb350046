"""Several instances on one store and one Redis, each with a store that a test can sabotage."""

import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import httpx

from framewell_service.root import ensure_root
from framewell_service.settings import Settings
from framewell_service.store import Missing, open_store
from tests.api.remote import http
from tests.faults.sabotage import Sabotage
from tests.faults.wires import NoisyRelay
from tests.servers import ROOT, Process, Service, wait_until
from tests.servers.network import Loopback
from tests.servers.service import clean_environment

FLOOR_PERIOD = 2
_LAUNCH = (sys.executable, "-m", "tests.faults.launch")


class Instance(Service):
    def __init__(self, store, redis, env, host=Loopback, **options):
        command = (*host.prefix, *_LAUNCH, "serve", "--host", host.address)
        super().__init__(store, redis, command=command, env=env, **options)
        self.host = host
        self.sabotage = Sabotage(self.directory / "sabotage")
        self.env["FAULTS_RULES"] = str(self.sabotage.directory)

    def wait_until_ready(self):
        wait_until(lambda: http().get(f"{self.url}/readyz").is_success, "/readyz", ignoring=httpx.HTTPError)


class Deployment(contextlib.ExitStack):
    def __init__(self, store, redis, count=2, env=None, own_envs=(), mirror=None, hosts=None):
        """`own_envs` adds to the environment of the first few instances. `mirror` is a folder.

        With `hosts`, each instance runs on one, and no relay stands before the bucket.
        """
        super().__init__()
        self.store = store
        self.mirror = mirror
        self.redis = redis
        self._env = {"PYTHONPATH": str(ROOT), "FRAMEWELL_UPKEEP_INTERVAL": "0", **(env or {})}
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fw-faults-")))
        self._upkeep_runs = itertools.count()
        self.upkeep_sabotage = Sabotage(self._directory / "sabotage")
        own_envs = [*own_envs, *[{}] * count][:count]
        self.bucket_url = store.env.get("AWS_ENDPOINT_URL")
        route = {}
        if self.bucket_url and not hosts:
            self.to_bucket = NoisyRelay(self.bucket_url, spare_repeats=True)
            self.callback(self.to_bucket.close)
            route = {"AWS_ENDPOINT_URL": self.to_bucket.url, "FRAMEWELL_S3_PUBLIC_ENDPOINT": self.bucket_url}
        args = ["--mirror", mirror.url] if mirror else []
        self.instances = [
            Instance(store, redis, self._env | route | own, host, args=args)
            for own, host in zip(own_envs, hosts or [Loopback] * count, strict=True)
        ]
        for instance in self.instances:
            self.callback(instance.close)

    def __enter__(self):
        try:
            self.with_store(lambda store: ensure_root(store, floor_period=FLOOR_PERIOD))
            self._start_all()
        except BaseException:
            self.close()
            raise
        return self

    def lose_everything_but_the_store(self):
        for instance in self.instances:
            instance.kill()
        self.redis.flush()
        self._start_all()

    def destroy_store(self):
        async def empty(store):
            keys = [found.key async for found in store.list()]
            for at in range(0, len(keys), 32):
                await asyncio.gather(*map(store.delete, keys[at : at + 32]))

        self.with_store(empty)
        self.redis.flush()

    def promote_mirror(self):
        """One instance serves it, at the address of the first, which must have been killed."""
        promoted = Instance(
            self.mirror, self.redis, self._env, args=["--promote"], port=self.instances[0].port
        )
        self.instances[:] = [self.enter_context(promoted)]

    @contextlib.contextmanager
    def redis_missing(self):
        """Afterwards, Redis holds just what it did before, and looks healthy."""
        client = self.redis.client
        before = {key: client.dump(key) for key in client.keys("*:tail")}
        yield
        with client.pipeline() as atomically:
            atomically.flushall()
            for key, value in before.items():
                atomically.restore(key, 0, value)
            atomically.execute()

    def begin_upkeep(self, command, *arguments, clock_ahead=0, store=None):
        """Starts `gc` or `scrub`."""
        env = clean_environment() | self.store.env | self._env
        env |= {"FAULTS_RULES": str(self.upkeep_sabotage.directory), "FAULTS_CLOCK_AHEAD": str(clock_ahead)}
        log = self._directory / f"log-{next(self._upkeep_runs)}"
        process = Process([*_LAUNCH, command, "--store", (store or self.store).url, *arguments], log, env)
        self.callback(process.kill)
        return process

    def with_store(self, job):
        """Runs an async function on the store itself."""

        async def run():
            store = await open_store(Settings(store=self.store.url))
            try:
                return await job(store)
            finally:
                await store.close()

        with patch.dict(os.environ, self.store.env):
            return asyncio.run(run())

    def stored(self, key):
        async def get(store):
            with contextlib.suppress(Missing):
                return await store.get(key)

        return self.with_store(get)

    def keys(self, containing):
        async def find(store):
            return {found.key async for found in store.list() if containing in found.key}

        return self.with_store(find)

    def _start_all(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Instance.start, self.instances))
