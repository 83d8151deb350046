"""One frame a request, as a program sends them that calls the REST API itself."""

import itertools
import os
import random
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from framewell_loadtest.compare import bare_writer
from framewell_loadtest.compare.plain_http import Connection, put_all
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, at_most
from framewell_loadtest.compare.sides import (
    RATE,
    Side,
    confirm_and_destroy,
    expect,
    is_media,
    measure_of,
    remove_files,
    sound,
)
from framewell_loadtest.compare.wrk import Wrk
from framewell_loadtest.footage import Footage
from framewell_loadtest.results import HostResult
from framewell_loadtest.rig import Bucket, Rig, Service
from framewell_loadtest.steps import CAMERA, Cameras
from framewell_loadtest.workloads import cameras, most_that_hold
from framewell_loadtest.workloads.run import measure, run_step
from framewell_loadtest.workloads.target import Target

_CONNECTIONS = 32
_SECONDS = 3
_STORED = 4000
_MOST_CAMERAS = 400


def _under_load(wrk: Wrk, server: Service, size: int, small: bool) -> tuple[Measure, int]:
    with Stopwatch(server) as watch:
        requests, seconds = wrk.run(1 if small else _SECONDS)
    return watch.measure(requests / seconds, requests * size), requests


def _send(server: Service, method: str, path: str, body: bytes = b"") -> None:
    with closing(Connection(server.url)) as connection:
        connection.put(path, [memoryview(body)], len(body), method)


def _new_bucket(peer: Service) -> str:
    _send(peer, "POST", path := f"/api/v1/b/{secrets.token_hex(4)}")
    return path


def _put(size: int, rig: Rig, small: bool, *, bare: bool = False) -> Trial:
    footage, store, scripts = Footage(size), rig.folder(), rig.folder("wrk")
    peer, service = rig.reductstore(), bare_writer.start(rig, store) if bare else rig.serve(store)
    client = service.client()

    def floor() -> Measure:
        paths = [f"/flows/{n}/#" for n in range(_CONNECTIONS)]
        wrk = Wrk.writing(scripts, service.url, "PUT", paths, footage.frame(0))
        result, _ = _under_load(wrk, service, size, small)
        remove_files(store, is_media)
        return result

    def ours() -> Measure:
        flows = [client.create_flow(rate=1) for _ in range(_CONNECTIONS)]
        paths = [f"/flows/{flow.id}/frames/#:0" for flow in flows]
        wrk = Wrk.writing(scripts, service.url, "PUT", paths, footage.frame(0))
        result, answered = _under_load(wrk, service, size, small)
        # More may be stored: wrk leaves without waiting for the last replies.
        expect(min(sum(flow.frame_count() for flow in flows), answered), answered, "frames")
        for flow in flows:
            footage.check(0, flow.nth(-1).data)
            flow.destroy()
        remove_files(store, is_media)
        return result

    def theirs() -> Measure:
        bucket = _new_bucket(peer)
        paths = [f"{bucket}/camera{n}?ts=#000000" for n in range(_CONNECTIONS)]
        wrk = Wrk.writing(scripts, peer.url, "POST", paths, footage.frame(0))
        result, _ = _under_load(wrk, peer, size, small)
        _send(peer, "DELETE", bucket)
        return result

    return Trial(floor if bare else ours, theirs)


def _get(size: int, rig: Rig, small: bool) -> Trial:
    """Both sides were given the frames one a request, so ours lie in an object each."""
    footage, count = Footage(size), 20 if small else _STORED
    peer, service = rig.reductstore(), rig.serve(rig.folder())
    flow, bucket = service.client().create_flow(rate=1), _new_bucket(peer)

    def side(server: Service, method: str, pattern: str) -> Side:
        paths = [pattern.format(n + 1) for n in range(count)]
        with closing(Connection(server.url)) as connection:
            for number, path in enumerate(paths):
                connection.put(path, [footage.frame(number)], size, method)
            footage.check_pieces(count // 2, connection.get(paths[count // 2]))
        random.Random(0).shuffle(paths)
        wrk = Wrk.reading(rig.folder("wrk"), server.url, paths, _CONNECTIONS)
        return lambda: _under_load(wrk, server, size, small)[0]

    return Trial(
        side(service, "PUT", f"/flows/{flow.id}/frames/{{}}:0"),
        side(peer, "POST", f"{bucket}/camera?ts={{}}000000"),
    )


def _signed_puts(bucket: Bucket, count: int) -> list[str]:
    """Signed beforehand, so that the baseline pays for no signature and no hash."""
    sign = partial(bucket.client().generate_presigned_url, "put_object")
    keys = (f"{secrets.token_hex(2)}-baseline" for _ in range(count))
    return [sign({"Bucket": bucket.name, "Key": key}).removeprefix(bucket.endpoint) for key in keys]


def _lone_put(rig: Rig, small: bool) -> Trial:
    (bucket, _), footage, count = rig.distant_minio(), Footage(100_000), 2 if small else 15
    service = rig.serve(bucket)
    flow, numbers = service.client().create_flow(rate=RATE), itertools.count()

    def side(url: str, paths: Callable[[], Sequence[str]]) -> Side:
        connection = rig.enter(closing(Connection(url)))

        def timed(path: str) -> float:
            time.sleep(0.1)
            began = time.perf_counter()
            connection.put(path, [footage.frame(0)], footage.size)
            return time.perf_counter() - began

        return lambda: Measure(median(map(timed, paths())) * 1e3)

    def next_frames() -> list[str]:
        return [f"/flows/{flow.id}/frames/{flow.timestamp_of(next(numbers))}" for _ in range(count)]

    return Trial(side(service.url, next_frames), side(bucket.endpoint, partial(_signed_puts, bucket, count)))


def _one_flow(rig: Rig, small: bool, *, bare: bool = False) -> Trial:
    bucket, footage, count = rig.minio(), Footage(100_000), 64 if small else 2400
    service = bare_writer.start(rig, bucket, 1) if bare else rig.serve(bucket)
    client = service.client()

    def timed(url: str, paths: Sequence[str], *watched: Service) -> Measure:
        with Stopwatch(*watched) as watch:
            put_all(url, [(path, footage.frame(n)) for n, path in enumerate(paths)], _CONNECTIONS)
        return watch.measure(count / watch.seconds, count * footage.size)

    def floor() -> Measure:
        result = timed(service.url, ["/flows/one/"] * count, service)
        bucket.remove(is_media)
        return result

    def ours() -> Measure:
        flow = client.create_flow(rate=RATE)
        paths = [f"/flows/{flow.id}/frames/{flow.timestamp_of(n)}" for n in range(count)]
        result = timed(service.url, paths, service)
        confirm_and_destroy(flow, footage, count)
        bucket.remove(is_media)
        return result

    def theirs() -> Measure:
        result = timed(bucket.endpoint, _signed_puts(bucket, count))
        bucket.remove(lambda key: key.endswith("-baseline"))
        return result

    return Trial(floor if bare else ours, theirs)


def _appending(folder: Path, step: Cameras) -> HostResult:
    footage = Footage(CAMERA.size)
    files = [os.open(folder / str(n), os.O_WRONLY | os.O_CREAT | os.O_APPEND) for n in range(step.streams)]

    def append(file: int, number: int) -> None:
        expect(os.write(file, footage.frame(number)), footage.size, "bytes written")
        os.fsync(file)

    try:
        load = cameras.paced([partial(append, file) for file in files])
        return measure(load, step.warmup, step.duration, lambda: None)
    finally:
        for file in files:
            os.close(file)


def _sending(server: Service, step: Cameras) -> HostResult:
    footage = Footage(CAMERA.size)

    def send(connection: Connection, path: str, number: int) -> None:
        connection.put(path, [footage.frame(number)], footage.size)

    with ExitStack() as stack:
        connections = [stack.enter_context(closing(Connection(server.url))) for _ in range(step.streams)]
        load = cameras.paced([partial(send, one, f"/flows/{n}/") for n, one in enumerate(connections)])
        return measure(load, step.warmup, step.duration, server.cpu)


def _empty_objects(store: Path) -> None:
    """Deleting them would slow the next run: with no journal, ext4 searches past each newly freed inode."""
    for path in store.glob("*/*"):
        if is_media(path.name) and not path.name.endswith(".tmp"):
            os.truncate(path, 0)


def _cameras(rig: Rig, small: bool, *, bare: bool = False) -> Trial:
    root, store = rig.folder("files", on_disk=True), rig.folder(on_disk=True)
    service = bare_writer.start(rig, store) if bare else rig.serve(store)
    target = Target(service.url, "", service_cpu=service.cpu)
    ours = partial(_sending, service) if bare else partial(run_step, target=target)

    def side(run: Callable[[Cameras], HostResult], clean: Callable[[], None]) -> Side:
        results: dict[int, HostResult] = {0: HostResult(host="")}
        last = 0

        def holds(streams: int) -> bool:
            results[streams] = sound(run(Cameras(streams=streams, duration=0.3 if small else 4)))
            clean()
            return not results[streams].dropped

        def search() -> Measure:
            nonlocal last
            last = most_that_hold(holds, 1 if small else _MOST_CAMERAS, last or 80, 1.1 if last else 1.5)
            return measure_of(results[last], last)

        return search

    return Trial(
        side(ours, partial(_empty_objects, store)),
        side(partial(_appending, root), partial(remove_files, root, bool)),
    )


_SIZES = {"1kb": 1000, "100kb": 100_000}
ROWS = [
    *(
        Row(
            f"frame-{name}-{label}",
            "frame",
            work.format(f"{size // 1000} KB"),
            "ReductStore",
            "requests/s",
            at_least(target),
            partial(prepare, size),
        )
        for name, work, target, prepare in (
            ("put", "`PUT` {} frames, 32 connections to 32 flows", 0.7, _put),
            ("get", "`GET` {} frames at random from one flow, 32 connections", 1, _get),
        )
        for label, size in _SIZES.items()
    ),
    Row(
        "frame-cameras",
        "frame",
        "Cameras that each `put` ten frames of 460 KB a second to a disk, with no drop",
        "a thread for each, which appends to a file and syncs it",
        "streams",
        at_least(0.5),
        _cameras,
        warm_up=False,
    ),
    Row(
        "frame-lone-put",
        "frame",
        "Time of a lone 100 KB `PUT` on the link",
        "one plain `PUT` to the bucket",
        "ms",
        at_most(2.2),
        _lone_put,
    ),
    Row(
        "frame-one-flow",
        "frame",
        "32 clients each `PUT` 100 KB frames to one flow, on MinIO",
        "the same clients, straight to the bucket",
        "frames/s",
        at_least(1.5),
        _one_flow,
    ),
]
_BARE = "A bare server stores an object and a log entry for each group of frames"
_FLOORS = {
    "frame-put-100kb": partial(_put, _SIZES["100kb"], bare=True),
    "frame-cameras": partial(_cameras, bare=True),
    "frame-one-flow": partial(_one_flow, bare=True),
}
ROWS += [
    replace(row, name=f"floor-{row.name}", group="floor", work=_BARE, target=None, prepare=_FLOORS[row.name])
    for row in ROWS
    if row.name in _FLOORS
]
