"""A flow of a million small frames, packed by the SDK's writer, against shorter ones."""

import random
from collections.abc import Callable
from contextlib import closing

import redis

from framewell import Flow
from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Bound, Measure, Row, Stopwatch, Trial, at_most
from framewell_loadtest.compare.sides import RATE
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig

_LOOKUPS = 1000


class _Setup:
    def __init__(self, rig: Rig, small: bool) -> None:
        self._store, self._redis_url = rig.folder(), rig.redis()
        self._redis = rig.enter(redis.Redis.from_url(self._redis_url))
        self._service = rig.serve(self._store, redis=self._redis_url, workers=1)
        self._footage = Footage(100)
        self.longest = 10_000 if small else 1_000_000

    def record(self, count: int) -> Flow:
        return self._footage.record(self._service.client().create_flow(rate=RATE), range(count))

    def lookups(self, count: int) -> Callable[[], Measure]:
        flow, chance = self.record(count), random.Random(1)

        def run() -> Measure:
            numbers = [chance.randrange(count) for _ in range(_LOOKUPS)]
            paths = [f"/flows/{flow.id}/frames/{flow.timestamp_of(number)}" for number in numbers]
            with closing(Connection(self._service.url)) as connection, Stopwatch(self._service) as watch:
                for number, path in zip(numbers, paths, strict=True):
                    self._footage.check_pieces(number, connection.get(path))
            return watch.measure(watch.seconds / _LOOKUPS * 1e6)

        return run

    def rebuild(self, flow: Flow, count: int) -> tuple[float, int]:
        """The seconds that the first read takes once Redis is empty, and the bytes that Redis then holds."""
        with Rig() as cold:
            # A new process, since the one that wrote the flow would answer from its memory.
            url = cold.serve(self._store, redis=self._redis_url, workers=1).url
            path = f"/flows/{flow.id}/frames/{flow.timestamp_of(count - 1)}"
            self._redis.flushall()
            with closing(Connection(url)) as connection, Stopwatch() as watch:
                self._footage.check_pieces(count - 1, connection.get(path))
        held = sum(self._redis.memory_usage(key, samples=0) or 0 for key in self._redis.scan_iter())
        return watch.seconds, held


def _lookup(rig: Rig, small: bool) -> Trial:
    setup = _Setup(rig, small)
    return Trial(setup.lookups(setup.longest), setup.lookups(1000))


def _after_loss(
    figure: Callable[[float, int, int], float], *, against_a_tenth: bool = False
) -> Callable[[Rig, bool], Trial]:
    def prepare(rig: Rig, small: bool) -> Trial:
        setup = _Setup(rig, small)

        def side(count: int) -> Callable[[], Measure]:
            flow = setup.record(count)
            return lambda: Measure(figure(*setup.rebuild(flow, count), count))

        return Trial(side(setup.longest), side(setup.longest // 10) if against_a_tenth else None)

    return prepare


def _row(
    name: str, work: str, baseline: str, unit: str, target: Bound, prepare: Callable[[Rig, bool], Trial]
) -> Row:
    return Row(f"long-{name}", "long-flow", work, baseline, unit, target, prepare)


ROWS = [
    _row("lookup", "`GET` a random frame of 1,000,000", "of 1,000", "µs", at_most(1.5), _lookup),
    _row(
        "rebuild",
        "First read of 1,000,000 frames, by a new process with an empty Redis",
        "",
        "s",
        at_most(5),
        _after_loss(lambda seconds, held, count: seconds),
    ),
    _row(
        "rebuild-growth",
        "That read's time, at 1,000,000 frames",
        "at 100,000",
        "ms",
        at_most(10),
        _after_loss(lambda seconds, held, count: seconds * 1000, against_a_tenth=True),
    ),
    _row(
        "redis",
        "Redis's memory for 1,000,000 packed frames",
        "",
        "bytes a frame",
        at_most(64),
        _after_loss(lambda seconds, held, count: held / count),
    ),
    _row(
        "redis-growth",
        "That memory, at 1,000,000 frames",
        "at 100,000",
        "KB",
        at_most(10.5),
        _after_loss(lambda seconds, held, count: held / 1e3, against_a_tenth=True),
    ),
]
