"""A flow of a million objects: what it costs in Redis, in requests and in pages, against a short one."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import redis

from framewell import Flow, FramewellError, Timestamp
from framewell_loadtest.compare.plain_http import Connection, store_requests
from framewell_loadtest.compare.row import Bound, Measure, Row, Stopwatch, Trial, at_most, in_threads
from framewell_loadtest.compare.sides import RATE, expect
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import S3_LIKE, Bucket, Link, Rig, Service, Shape

if TYPE_CHECKING:
    from framewell_loadtest.compare.long_flows import LongFlow

_LOOKUPS = 300
_LIVE_FLOWS = 1000
_REQUESTS_OF_A_PLAIN_READ = 2
"""The probe of the log's end, and the frame's bytes."""
_NO_UPKEEP = {"FRAMEWELL_UPKEEP_INTERVAL": "0"}


class _Setup:
    def __init__(self, rig: Rig, small: bool, *, distant: bool = False) -> None:
        self._rig = rig
        self.longest = 3000 if small else 1_000_000
        self._redis_url = rig.redis()
        self.redis: Any = rig.enter(redis.Redis.from_url(self._redis_url))
        self.store: Bucket | Path
        self.link: Link
        if distant:
            self.store, self.link = rig.distant_minio(Shape())
        else:
            self.store = rig.folder()

    def build(self, count: int) -> LongFlow:
        # Here, since the service is slow to import, and listing the rows must not need it.
        from framewell_loadtest.compare.long_flows import build_long_flow

        return build_long_flow(self.store, count)

    def serve(self, rig: Rig | None = None, **env: str) -> Service:
        return (rig or self._rig).serve(self.store, redis=self._redis_url, workers=1, env=_NO_UPKEEP | env)

    def wait_for_quiet(self) -> None:
        """What a process asks of the store when it starts is no cost of a read."""
        for _ in range(60):
            before = self.link.traffic().requests
            time.sleep(0.7)
            if self.link.traffic().requests == before:
                return

    def bytes_in_redis(self, flow: LongFlow) -> int:
        keys = self.redis.scan_iter(f"*{flow.incarnation}*")
        return sum(self.redis.memory_usage(key, samples=0) or 0 for key in keys)


def _read(connection: Connection, flow: LongFlow, number: int) -> None:
    flow.footage.check_pieces(0, connection.get(flow.path(number)))


def _record_packs(flow: Flow, packs: int, after_each: Callable[[], object] = lambda: None) -> None:
    """What a 25 fps camera commits, two seconds at a time, without the wait."""
    footage, step = Footage(100), 10**9 // RATE
    start = end.ns if (end := flow.summary().timerange.end) else 0
    with flow.writer(pack_delay=60) as writer:
        for number in range(packs * 2 * RATE):
            at = Timestamp.from_ns(start + number * step)
            writer.write(at, footage.frame(number), duration=Timestamp.from_ns(step))
            if (number + 1) % (2 * RATE) == 0:
                writer.flush()
                after_each()


def _redis_while_written(rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small)
    built, service = setup.build(setup.longest), setup.serve()

    def ours() -> Measure:
        sizes: list[int] = []
        flow = service.client().flow(built.id)
        _record_packs(flow, 5 if small else 300, lambda: sizes.append(setup.bytes_in_redis(built)))
        return Measure(max(sizes) / 1e3)

    return Trial(ours)


def _redis_when_idle(rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small)
    built, service = setup.build(3000), setup.serve(FRAMEWELL_TAIL_IDLE="0.5")

    def ours() -> Measure:
        _record_packs(service.client().flow(built.id), 5)
        deadline = time.monotonic() + 30
        while (held := setup.bytes_in_redis(built)) and time.monotonic() < deadline:
            time.sleep(0.1)
        return Measure(held)

    return Trial(ours)


def _small_redis(policy: str, rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small)
    setup.redis.config_set("maxmemory", "512mb", "maxmemory-policy", policy)
    built, client = setup.build(setup.longest), setup.serve().client(retry_for=0)
    flows = in_threads(8, lambda _: client.create_flow(rate=RATE), range(4 if small else _LIVE_FLOWS))
    numbers = random.Random(1).sample(range(built.count), len(flows))
    built.store_media(numbers)
    long_flow = client.flow(built.id)

    def is_refused(at: int) -> bool:
        try:
            _record_packs(flows[at], 3)
            long_flow.get(built.timestamp(numbers[at]))
        except FramewellError:
            return True
        return False

    def ours() -> Measure:
        refused = sum(in_threads(8, is_refused, range(len(flows))))
        return Measure(refused, note=f"Redis then used {setup.redis.info()['used_memory'] / 1e6:.0f} MB.")

    return Trial(ours)


def _first_read(figure: str, rig: Rig, small: bool) -> Trial:
    """Every process is new too, so no page is cached."""
    setup = _Setup(rig, small, distant=True)
    built, chance = setup.build(setup.longest), random.Random(1)
    if figure != "idle":
        # The worst moment: one commit short of the next root.
        with Rig() as own:
            _record_packs(setup.serve(own).client().flow(built.id), 3 if small else 31)

    def ours() -> Measure:
        built.store_media([number := chance.randrange(built.count)])
        with Rig() as own:
            setup.redis.flushall()
            service = setup.serve(own)
            with closing(Connection(service.url)) as connection:
                list(connection.get("/readyz"))
                setup.wait_for_quiet()
                setup.link.reshape(S3_LIKE)
                before = setup.link.traffic().requests
                with Stopwatch() as watch:
                    _read(connection, built, number)
                requests = setup.link.traffic().requests - before
            setup.link.reshape(Shape())
        return Measure(watch.seconds if figure == "seconds" else requests)

    return Trial(ours)


def _cold_lookup(rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small, distant=True)
    built, chance = setup.build(setup.longest), random.Random(1)
    numbers = chance.sample(range(built.count), 5 if small else 100)
    built.store_media([0, *numbers])

    def ours() -> Measure:
        with closing(Connection(setup.serve().url)) as connection:
            _read(connection, built, 0)
            before = setup.link.traffic().requests
            for number in numbers:
                _read(connection, built, number)
        return Measure((setup.link.traffic().requests - before) / len(numbers) - _REQUESTS_OF_A_PLAIN_READ)

    return Trial(ours)


def _warm_lookup(rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small)
    flows, service = [setup.build(count) for count in (setup.longest, 1000)], setup.serve()

    def side(built: LongFlow) -> Callable[[], Measure]:
        numbers = random.Random(1).sample(range(built.count), _LOOKUPS)
        built.store_media(numbers)

        def run() -> Measure:
            with closing(Connection(service.url)) as connection, Stopwatch(service) as watch:
                for number in numbers * (1 if small else 5):
                    _read(connection, built, number)
            return watch.measure(watch.seconds / _LOOKUPS / (1 if small else 5) * 1e6)

        return run

    return Trial(*map(side, flows))


def _page_bytes(rig: Rig, small: bool) -> Trial:
    """Both sizes are as stored, which is compressed. Roots count as pages."""
    setup = _Setup(rig, small)
    built, service = setup.build(setup.longest), setup.serve()

    def stored(*kinds: str) -> int:
        assert isinstance(setup.store, Path)
        files = [
            path for kind in kinds for path in setup.store.glob(f"??/??.{kind}.{built.incarnation}.*[0-9a-f]")
        ]
        return sum(path.stat().st_size for path in files)

    def ours() -> Measure:
        pages, entries = stored("page", "root"), stored("log")
        _record_packs(service.client().flow(built.id), 40 if small else 1500)
        return Measure((stored("page", "root") - pages) / (stored("log") - entries))

    return Trial(ours)


def _year(rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small)
    built = setup.build(3000 if small else 16_000_000)
    day, middle, service = built.count // 365, built.count // 2, setup.serve()
    built.store_media([middle, middle // 3])
    flow = service.client().flow(built.id)

    def stretch(first: int, count: int) -> str:
        return f"[{built.timestamp(first)}_{built.timestamp(first + count)})"

    def expire_a_day() -> None:
        flow.delete(stretch(0, day))
        expect(flow.summary().frames, built.count - day, "frames")

    steps: dict[str, Callable[[], object]] = {
        "open and look up": lambda: built.footage.check(0, flow.get(built.timestamp(middle)).data),
        "the nth frame": lambda: built.footage.check(0, flow.nth(middle // 3).data),
        "a page of 1,000": lambda: expect(len(list(flow.frames(stretch(day, 1000)))), 1000, "frames"),
        "count": lambda: expect(flow.summary().frames, built.count, "frames"),
        "clip an hour": lambda: flow.clip(stretch(middle, day // 24 + 1)),
        "delete the oldest day": expire_a_day,
    }

    def ours() -> Measure:
        costs = []
        with closing(Connection(service.url)) as connection:
            for name, step in steps.items():
                before = store_requests(connection)
                with Stopwatch() as watch:
                    step()
                costs.append(f"{name}, {store_requests(connection) - before:,} in {watch.seconds:.2g} s")
        note = f"Store requests: {'; '.join(costs)}. Redis then held {setup.bytes_in_redis(built):,} bytes."
        return Measure(service.peak_memory() / 1e6, note=note)

    return Trial(ours)


def _count(name: str, work: str, unit: str, target: Bound, prepare: Callable[[Rig, bool], Trial]) -> Row:
    return Row(f"years-{name}", "years", work, "", unit, target, prepare, warm_up=False, runs=1)


_FIRST_READ = "the first read of 1,000,000 objects, with Redis and every process lost"

ROWS = [
    _count(
        "redis",
        "The most that Redis holds of a flow of 1,000,000 objects while a camera writes it",
        "KB",
        at_most(256),
        _redis_while_written,
    ),
    _count("redis-idle", "What it holds of a flow that has gone idle", "bytes", at_most(0), _redis_when_idle),
    *(
        _count(
            policy,
            f"Refusals, with that flow and 1,000 live ones in a Redis of 512 MB under `{policy}`",
            "requests",
            at_most(0),
            partial(_small_redis, policy),
        )
        for policy in ("noeviction", "allkeys-lru")
    ),
    _count(
        "first-read", f"Time of {_FIRST_READ}, on the link", "s", at_most(1), partial(_first_read, "seconds")
    ),
    _count(
        "first-read-requests", "Its store requests", "requests", at_most(100), partial(_first_read, "busy")
    ),
    _count(
        "first-read-idle",
        "The same for a flow that had been idle",
        "requests",
        at_most(15),
        partial(_first_read, "idle"),
    ),
    _count(
        "lookup-cold",
        "Store requests for pages, in a random `GET` among 1,000,000 objects",
        "requests",
        at_most(3),
        _cold_lookup,
    ),
    Row(
        "years-lookup-warm", "years", "That `GET`, repeated", "among 1,000", "µs", at_most(1.5), _warm_lookup
    ),
    _count(
        "page-bytes",
        "Bytes of pages written over bytes of entries, as a camera adds to 1,000,000 objects",
        "times",
        at_most(20),
        _page_bytes,
    ),
    _count(
        "simulated",
        "Peak memory of a process that uses a year of two-second segments: 16,000,000",
        "MB",
        at_most(500),
        _year,
    ),
]
