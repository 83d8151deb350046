"""A store with a service on it, and ways to damage it from outside."""

import shlex
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from framewell_service.errors import Damaged
from framewell_service.keys import parts_of, spread
from framewell_service.root import ensure_root
from framewell_service.settings import Settings
from tests.api.remote import RemoteFlow, http, numbered, ok, refused
from tests.maintenance.conftest import Site
from tests.servers import wait_until
from tests.servers.forked import run_framewell
from tests.store import raw

FLOOR_PERIOD = 1
SMALL_TAILS = {"FRAMEWELL_TAIL_ENTRIES": 4, "FRAMEWELL_TAIL_SIZE": 2048}


class Scene(Site):
    def __init__(self, location, redis, start, env, **options):
        self.location, self.redis, self.settings = location, redis, Settings(store=location.url)
        self.on_store(lambda store: ensure_root(store, floor_period=FLOOR_PERIOD))
        self.start = lambda **more: start(location, redis, env={"FRAMEWELL_UPKEEP_INTERVAL": 0} | env, **more)
        self.service = self.start(**options)

    def recorded(self, count, **fields):
        """A flow whose frame n is in entry n + 2."""
        flow = self.flow(**fields)
        for frame in numbered(range(count)):
            flow.write([frame])
        flow.log = flow.listing()[0]["object_id"][:16]
        return flow

    def names(self, kind, log):
        """The keys of that kind in a log, by their numbers."""
        keys = [key for key in raw.names(self.location) if parts_of(key)[:2] == [kind, log]]
        return sorted(keys, key=lambda key: int([*parts_of(key), 0][2]))

    def lose(self, *keys):
        """Returns a function that puts them back."""
        backup = {key: raw.read(self.location, key) for key in keys}
        for key in keys:
            raw.remove(self.location, key)
        return lambda: [raw.write(self.location, key, data) for key, data in backup.items()]

    def lose_log(self, log):
        return self.lose(*(key for key in raw.names(self.location) if parts_of(key)[1:2] == [log]))

    def garble(self, key):
        data = bytearray(raw.read(self.location, key))
        data[-3] ^= 1
        raw.write(self.location, key, bytes(data))

    @contextmanager
    def unwitnessed(self):
        """For a loss that no service sees happen, and after which only the store is left."""
        self.service.kill()
        self.redis.flush()
        yield
        self.service.start()

    def forget(self):
        with self.unwitnessed():
            pass

    def run(self, line, status=0):
        """The output of a `framewell` command."""
        done = run_framewell(*shlex.split(line), "--store", self.location.url)
        print(f"$ framewell {line}\n{done.stdout}{done.stderr}")
        assert done.returncode == status
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def collect(self, grace):
        """A `gc` that may stop at damage."""
        with suppress(Damaged):
            self.gc(grace)

    def get(self, path):
        return http().get(self.service.url + path)

    def flow_ids(self):
        return {flow["id"] for flow in ok(self.get("/flows")).json()}

    def folder(self):
        return Path(self.location.url)


def entry(log, position):
    return spread(f"log.{log}.{position}")


def is_refused(flow: RemoteFlow, naming=""):
    """A process that has the flow in memory notices within a floor period."""
    wait_until(lambda: flow.get(0).status_code != 200)
    for reply in (flow.get(0), flow.request("GET", "/stream"), flow.put(10**12, b"more")):
        refused(reply, 500, "Damaged", naming)


def takes_more(flow: RemoteFlow, numbers):
    assert flow.read() == numbered(numbers)
    assert flow.write(numbered([900])).read() == numbered([*numbers, 900])
    assert flow.summary()["frames"] == len(numbers) + 1


@pytest.fixture
def make_scene(new_store, own_redis, start_service, monkeypatch):
    def make(kind="folder", env=None, **options):
        location = new_store(kind)
        for name, value in location.env.items():
            monkeypatch.setenv(name, value)
        return Scene(location, own_redis, start_service, env or {}, **options)

    return make


@pytest.fixture
def scene(make_scene):
    return make_scene()


@pytest.fixture
def paged(make_scene):
    """Its logs get a root every four entries, and pages of a few rows."""
    return make_scene(env=SMALL_TAILS)
