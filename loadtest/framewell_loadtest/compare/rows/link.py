"""MinIO behind a link like S3's, which both the SDK and the service must cross."""

import itertools
import random
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec

from framewell import Flow
from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, in_threads
from framewell_loadtest.compare.sides import RATE, Side, expect, is_media, large_scale, measure_of, sound
from framewell_loadtest.footage import Footage
from framewell_loadtest.latency import Histogram
from framewell_loadtest.results import HostResult
from framewell_loadtest.rig import S3_LIKE, Rig, Service, Shape
from framewell_loadtest.steps import PLAYBACK_FORMATS, Playback
from framewell_loadtest.workloads import most_that_hold
from framewell_loadtest.workloads.playback import Player, frames_needed, play, screening
from framewell_loadtest.workloads.routes import ToBucket
from framewell_loadtest.workloads.run import measure

_PREFETCH = 4
_MOST_PLAYERS = 256
_READERS = 16
_WRITERS = 8


def _one_frame(operation: str, rig: Rig, small: bool) -> Trial:
    """The single request uses a signed URL, so the baseline does not hash its payload."""
    bucket, _ = rig.distant_minio()
    service, footage = rig.serve(bucket), large_scale(small)[0]
    flow, numbers = service.client().create_flow(rate=RATE), itertools.count(1)
    s3, connection = bucket.client(), Connection(bucket.endpoint)
    rig.on_exit(connection.close)
    put_path, get_path = (
        s3.generate_presigned_url(method, {"Bucket": bucket.name, "Key": "baseline"}).removeprefix(
            bucket.endpoint
        )
        for method in ("put_object", "get_object")
    )

    def timed(work: Callable[[], object], *watched: Service) -> Measure:
        with Stopwatch(*watched) as watch:
            work()
        return watch.measure(watch.seconds * 1e3, footage.size)

    put = partial(connection.put, put_path, [footage.frame(0)], footage.size)

    def write() -> Measure:
        measure = timed(lambda: flow.put(flow.timestamp_of(next(numbers)), footage.frame(0)), service)
        # The baseline writes over one key, so neither side makes the store grow.
        bucket.remove(is_media)
        return measure

    if operation == "write":
        return Trial(write, partial(timed, put))
    put()
    footage.check(0, footage.record(flow, [0]).get("0:0").data)
    return Trial(
        partial(timed, lambda: flow.get("0:0"), service),
        partial(timed, lambda: expect(sum(map(len, connection.get(get_path))), footage.size, "bytes")),
    )


def _prefetching(objects: ToBucket, count: int) -> Generator[None, None, None]:
    with ThreadPoolExecutor(_PREFETCH) as pool:
        coming = deque(pool.submit(objects.get, number) for number in range(min(_PREFETCH, count)))
        for number in range(_PREFETCH, count + _PREFETCH):
            coming.popleft().result()
            if number < count:
                coming.append(pool.submit(objects.get, number))
            yield


def _playback(rig: Rig, small: bool) -> Trial:
    """Neither side has a cache on its path, so every player of the one clip plays it cold."""
    bucket, link = rig.distant_minio(Shape())
    service = rig.serve(bucket)
    step = Playback(streams=1, warmup=1, duration=0.3 if small else 2)
    format, count = PLAYBACK_FORMATS[step.preset], frames_needed(step)
    footage = Footage(format.size)
    flow = footage.record(service.client().create_flow(rate=format.fps), range(count))
    objects = ToBucket(bucket.under("baseline"), footage, _MOST_PLAYERS * _PREFETCH)
    objects.fill(range(count))
    link.reshape(S3_LIKE)
    direct = service.client(transfer="direct").flow(flow.id)

    def side(player: Player, service_cpu: Callable[[], float | None]) -> Side:
        results: dict[int, HostResult] = {0: HostResult(host="")}
        last = 0

        def holds(streams: int) -> bool:
            load = screening([player] * streams, format, step.buffer, step.warmup)
            results[streams] = sound(measure(load, step.warmup, step.duration, service_cpu))
            return not results[streams].dropped

        def search() -> Measure:
            nonlocal last
            last = most_that_hold(holds, 1 if small else _MOST_PLAYERS, last or 16, 1.1 if last else 1.5)
            return measure_of(results[last], last)

        return search

    return Trial(
        side(partial(play, direct, footage, count), service.cpu),
        side(partial(_prefetching, objects, count), lambda: None),
    )


def _hedging(rig: Rig, small: bool) -> Trial:
    bucket, link = rig.distant_minio(Shape())
    footage, stored, reads = Footage(1_000_000), *((8, 32) if small else (200, 1000))
    services = [rig.serve(bucket, env={"FRAMEWELL_HEDGE": hedge}) for hedge in ("true", "false")]
    flow = footage.record(services[0].client().create_flow(rate=RATE), range(stored))
    link.reshape(S3_LIKE)
    seeds = itertools.count()

    def side(service: Service, hedge: bool) -> Side:
        seen = service.client(hedge=hedge).flow(flow.id)

        def read(number: int) -> float:
            began = time.perf_counter()
            footage.check(number, seen.get(seen.timestamp_of(number)).data)
            return time.perf_counter() - began

        def run() -> Measure:
            seed, histogram = next(seeds), Histogram()
            link.reshape(msgspec.structs.replace(S3_LIKE, stalled=0.01, seed=seed))
            before = link.traffic().stalled
            with Stopwatch(service) as watch:
                for seconds in in_threads(
                    _READERS, read, random.Random(seed).choices(range(stored), k=reads)
                ):
                    histogram.record(seconds)
            latency = histogram.summary()
            assert latency
            note = f"{reads} reads, {link.traffic().stalled - before} stalls, median {latency.p50:.0f} ms."
            return watch.measure(latency.p999, reads * footage.size, note)

        in_threads(_READERS, read, range(min(stored, 4 * _READERS)))
        return run

    return Trial(side(services[0], True), side(services[1], False))


def _writers(rig: Rig, small: bool, *, interleaved: bool) -> Trial:
    (bucket, _), redis = rig.distant_minio(), rig.redis()
    services = [rig.serve(bucket, redis=redis, workers=1) for _ in range(2)]
    clients = [services[n % 2].client() for n in range(_WRITERS)]
    footage, count = Footage(100_000), 80 if small else 4000

    def run(writers: int) -> Measure:
        flow = clients[0].create_flow(rate=RATE)
        seen: list[Flow] = [client.flow(flow.id) for client in clients[:writers]]
        share = count // writers

        def write(n: int) -> None:
            footage.record(
                seen[n], range(n, count, writers) if interleaved else range(n * share, (n + 1) * share)
            )

        with Stopwatch(*services) as watch:
            in_threads(writers, write, range(writers))
        expect(flow.frame_count(), count, "frames")
        footage.check(count // 2, flow.nth(count // 2).data)
        flow.destroy()
        bucket.remove(is_media)
        return watch.measure(count / watch.seconds, count * footage.size)

    return Trial(partial(run, _WRITERS), partial(run, 1))


_EIGHT = "Eight writers of 100 KB frames on one flow, through two instances"
ROWS = [
    *(
        Row(
            f"link-{operation}-latency",
            "link",
            f"{operation.capitalize()} one 50 MB frame",
            "a single request",
            "ms",
            at_least(4),
            partial(_one_frame, operation),
            lower_is_better=True,
        )
        for operation in ("write", "read")
    ),
    Row(
        "link-playback",
        "link",
        "ProRes HD played cold, with no dropped frame",
        "boto3 players that prefetch 4 frames",
        "streams",
        at_least(2),
        _playback,
        warm_up=False,
    ),
    Row(
        "link-hedging",
        "link",
        "p99.9 of a 1 MB read, with 1% of store requests stalled for 2 s",
        "the same without hedging",
        "ms",
        at_least(4),
        _hedging,
        lower_is_better=True,
        warm_up=False,
    ),
    *(
        Row(name, "link", work, "one writer", "frames/s", target, partial(_writers, interleaved=interleaved))
        for name, work, target, interleaved in (
            ("link-writers", f"{_EIGHT}, a stretch each", at_least(1), False),
            ("link-writers-interleaved", f"{_EIGHT}, every eighth frame each", at_least(1), True),
        )
    ),
]
