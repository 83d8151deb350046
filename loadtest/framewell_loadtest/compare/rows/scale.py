"""What lets it serve many: one fetch for many viewers, quick followers, and costs that do not grow."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import redis

from framewell_loadtest.compare.row import Measure, Row, Trial, at_most
from framewell_loadtest.compare.sides import RATE, measure_of, sound
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig, Service, Shape
from framewell_loadtest.steps import Live, Playback
from framewell_loadtest.workloads import Target, run_step
from framewell_loadtest.workloads.live import Broadcast
from framewell_loadtest.workloads.load import Session
from framewell_loadtest.workloads.routes import ThroughFramewell
from framewell_loadtest.workloads.run import measure

_INSTANCES, _FLOWS = 3, 8
_PREFIXES = 256
# The χ² that evenly spread keys exceed once in a thousand runs (255 degrees of freedom).
_CHI_SQUARED = 330.5


def _viewers(rig: Rig, small: bool) -> Trial:
    bucket, link = rig.distant_minio(Shape())
    service = rig.serve(bucket)
    target = Target(service.url, transfer="proxy", service_cpu=service.cpu)

    def run(streams: int) -> Measure:
        """Each run has new media, which is larger than the service's cache."""
        step = Playback(streams=streams, media="same", warmup=1, duration=0.2 if small else 3)
        before: list[int] = []
        result = sound(run_step(step, target, start=lambda: before.append(link.traffic().received)))
        note = f"{result.dropped} frames dropped; {service.peak_memory() / 1e6:.0f} MB resident at most."
        return measure_of(result, (link.traffic().received - before[0]) / 1e6, note if streams > 1 else "")

    return Trial(partial(run, 2 if small else 20), partial(run, 1))


def _live(rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.folder())
    step = Live(followers=3 if small else 100, warmup=0.5, duration=0.3 if small else 3)

    def ours() -> Measure:
        with Session(Target(service.url)) as session:
            broadcast = Broadcast(step, session)
            result = sound(measure(broadcast.load, step.warmup, step.duration, service.cpu))
        acknowledged = {n: at for n, at in broadcast.acknowledged.items() if n >= step.warmup * step.fps}
        delays = [max(at - acknowledged[n], 0) for n, at in broadcast.arrivals if n in acknowledged]
        # A lost frame has no latency, so losing the slow ones would improve the p99.
        delays += [step.duration] * (round(step.duration * step.fps) * step.followers - len(delays))
        delays.sort()
        note = (
            f"Median {delays[len(delays) // 2] * 1e3:.1f} ms; {result.dropped} frames a second late or more."
        )
        return measure_of(result, delays[math.ceil(len(delays) * 0.99) - 1] * 1e3, note)

    return Trial(ours)


def _requests(counted: str, rig: Rig, small: bool) -> Trial:
    """Frames go one at a time, so that batching hides nothing, and each flow visits every instance."""
    (bucket, link), url = rig.distant_minio(Shape()), rig.redis()
    server: Any = rig.enter(redis.Redis.from_url(url))
    footage, frames = Footage(100_000), 6 if small else 64
    services = [rig.serve(bucket, redis=url, workers=1) for _ in range(2 if small else _INSTANCES)]

    def count() -> int:
        return link.traffic().requests if counted == "store" else server.info()["total_commands_processed"]

    def per_frame(moves: list[Callable[[], None]]) -> float:
        before = count()
        for move in moves:
            move()
        return (count() - before) / len(moves)

    def run(instances: list[Service], flows: int) -> Measure:
        clients = [service.client() for service in instances]
        ids = [clients[0].create_flow(rate=RATE).id for _ in range(flows)]
        routes = [[ThroughFramewell(client.flow(id), footage) for client in clients] for id in ids]
        # What an instance pays once for a flow is not a cost of each frame.
        for number, route in enumerate(itertools.chain(*routes), frames):
            route.put(number)
            route.get(number)
        # Flows are equally long on both sides, so that both pay for the same folds.
        turns = [(number, ways[number % len(ways)]) for number in range(frames) for ways in routes]
        writes = per_frame([partial(route.put, number) for number, route in turns])
        reads = per_frame([partial(route.get, number) for number, route in turns])
        return Measure(writes + reads, note=f"{writes:.2f} for a write and {reads:.2f} for a read.")

    return Trial(partial(run, services, 1 if small else _FLOWS), partial(run, services[:1], 1))


def _spread(rig: Rig, small: bool) -> Trial:
    """The keys come from the service's own naming. Nothing is stored."""
    from framewell_service import keys

    def ours() -> Measure:
        flow, count = keys.new_incarnation(), 100_000
        seen = Counter(
            keys.object_key(keys.new_object_name(flow, 3600)).partition("/")[0] for _ in range(count)
        )
        counts, expected = [*seen.values(), *[0] * (_PREFIXES - len(seen))], count / _PREFIXES
        note = f"{len(seen)} prefixes hold {min(counts)} to {max(counts)} keys each. Chance gives χ² = 255."
        return Measure(sum((n - expected) ** 2 / expected for n in counts), note=note)

    return Trial(ours)


_row = partial(Row, group="scale", warm_up=False)
ROWS = [
    _row(
        name="scale-viewers",
        work="Store bytes for 20 players of the same media, through one instance",
        baseline="one player",
        unit="MB",
        target=at_most(2),
        prepare=_viewers,
    ),
    _row(
        name="scale-live",
        work="p99 from the acknowledgement to 100 followers, folder, 50 fps",
        baseline="",
        unit="ms",
        target=at_most(20),
        prepare=_live,
    ),
    *(
        _row(
            name=f"scale-{counted}-requests",
            work=f"{words} to write and read a frame, {_INSTANCES} instances and {_FLOWS} flows",
            baseline="one instance and one flow",
            unit="requests",
            target=at_most(1.1),
            prepare=partial(_requests, counted),
            runs=1,
        )
        for counted, words in (("store", "Store requests"), ("redis", "Redis commands"))
    ),
    _row(
        name="scale-key-spread",
        work="Unevenness of 100,000 consecutive frames over 256 key prefixes",
        baseline="",
        unit="χ²",
        target=at_most(_CHI_SQUARED),
        prepare=_spread,
    ),
]
