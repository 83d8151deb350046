"""`framewell copy` against rclone, and what a mirror costs the service."""

import math
import os
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path

from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, at_most, in_threads
from framewell_loadtest.compare.sides import RATE, expect, is_media, large_scale, write_frames
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Bucket, Rig, Shape, find_program, free_port
from framewell_loadtest.rig.process import peak_resident
from framewell_loadtest.steps import CAMERA, Format

_COPY = (sys.executable, "-m", "framewell", "copy")
_LONGEST_WAIT = 120


def _run(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Returns its peak memory in bytes."""
    peak = 0
    with subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL) as child:
        while child.returncode is None:
            with suppress(OSError, ValueError):  # It has just ended.
                peak = peak_resident(child.pid)
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.05)
    if child.returncode:
        raise ChildProcessError(f"{Path(command[0]).name} ended with {child.returncode}.")
    return peak


def _written(bucket: Bucket) -> dict[str, float]:
    """When each key was written, by the key within the store."""
    prefix = f"{bucket.prefix}/"
    pages = bucket.client().get_paginator("list_objects_v2").paginate(Bucket=bucket.name, Prefix=prefix)
    items = (item for page in pages for item in page.get("Contents", ()))
    return {item["Key"].removeprefix(prefix): item["LastModified"].timestamp() for item in items}


def _as_profile(rig: Rig, bucket: Bucket) -> dict[str, str]:
    """The variables with which `?profile=far` reaches it."""
    config = rig.folder("aws") / "config"
    config.write_text(
        f"[profile far]\nendpoint_url = {bucket.endpoint}\nregion = us-east-1\n"
        f"aws_access_key_id = {bucket.access_key}\naws_secret_access_key = {bucket.secret_key}\n"
    )
    return {"AWS_CONFIG_FILE": str(config), "AWS_EC2_METADATA_DISABLED": "true"}


class _LargeCopies:
    """Between two servers, so that neither side can have one copy for it. Each time includes the start."""

    def __init__(self, rig: Rig, small: bool, frames: int) -> None:
        self._source, self._far = rig.minio().under("source"), rig.minio()
        footage, count = large_scale(small)
        self._count = count if small else frames
        self._size = self._count * footage.size
        footage.record(rig.serve(self._source).client().create_flow(rate=RATE), range(self._count))
        self._env = self._source.env | _as_profile(rig, self._far) | {"RCLONE_CONFIG": os.devnull}
        self._env |= self._source.as_rclone_remote("near") | self._far.as_rclone_remote("far")

    def ours(self) -> tuple[Measure, int]:
        target = self._far.under(secrets.token_hex(4))
        return self._time([*_COPY, self._source.url, f"{target.url}?profile=far"], target)

    def rclone(self, program: str) -> tuple[Measure, int]:
        source, target = self._source, self._far.under(secrets.token_hex(4))
        places = f"near:{source.name}/{source.prefix}", f"far:{target.name}/{target.prefix}"
        return self._time([program, "copy", "--fast-list", *places], target)

    def _time(self, command: Sequence[str], target: Bucket) -> tuple[Measure, int]:
        with Stopwatch() as watch:
            peak = _run(command, self._env)
        expect(sum(map(is_media, _written(target))), self._count, "objects")
        target.remove(bool)
        return watch.measure(self._size / watch.seconds / 1e6, self._size, f"In {peak / 1e6:.0f} MB."), peak


def _large(rig: Rig, small: bool) -> Trial:
    rclone = find_program("rclone", "Install it, from conda-forge for one.")
    # With much less, the row would compare how long the two programs take to start.
    copies = _LargeCopies(rig, small, frames=60)
    return Trial(lambda: copies.ours()[0], lambda: copies.rclone(rclone)[0])


def _memory(rig: Rig, small: bool) -> Trial:
    copies = _LargeCopies(rig, small, frames=20)
    return Trial(lambda: Measure(copies.ours()[1] / 1e6))


def _again(rig: Rig, small: bool) -> Trial:
    bucket, link = rig.distant_minio(Shape())
    footage, flows = Footage(1000), 2 if small else 4

    def requests(objects: int) -> Measure:
        source, target = bucket.under(f"source-{objects}"), bucket.under(f"copy-{objects}")
        with Rig(rig.scratch) as writing:
            client = writing.serve(source, workers=1).client()
            for flow in [client.create_flow(rate=RATE) for _ in range(flows)]:
                for number in range(objects // flows):
                    footage.record(flow, range(number, number + 1))
        _run([*_COPY, source.url, target.url], bucket.env)
        expect(sum(map(is_media, _written(target))), objects, "objects")
        before = link.traffic().requests
        _run([*_COPY, source.url, target.url], bucket.env)
        return Measure(link.traffic().requests - before)

    few = 4 if small else 100
    return Trial(partial(requests, 10 * few), partial(requests, few))


def _lag(camera: Format, rig: Rig, small: bool, *, packs: bool) -> Trial:
    """From each entry's time in the source, a folder, to its time in the mirror.

    With `packs` each camera has a writer. Without, each frame is a `put`.
    """
    cameras, seconds = (2, 2) if small else (20, 20)
    mirror, store, footage = rig.distant_minio()[0].under("mirror"), rig.folder(), Footage(camera.size)
    service = rig.serve(store, env=mirror.env | {"FRAMEWELL_MIRROR": mirror.url})
    client = service.client()

    def stated_lag() -> float:
        lag: float | None = client.request("GET", "/status")["mirror"]["lag_seconds"]
        return math.inf if lag is None else lag

    def once_level() -> dict[str, float]:
        """The lag of each entry, oldest first."""
        entries = {str(path.relative_to(store)): path.stat().st_mtime for path in store.glob("*/*.log.*")}
        entries = {key: at for key, at in entries.items() if ".log.gc." not in key}
        # The service is asked, since listing the mirror again and again would slow it down.
        since = time.monotonic()
        while (waited := time.monotonic() - since) < stated_lag():
            if waited > _LONGEST_WAIT:
                raise TimeoutError(f"The mirror is still behind after {_LONGEST_WAIT} s.")
            time.sleep(1)
        copied = _written(mirror)
        expect(len(entries.keys() & copied.keys()), len(entries), "entries in the mirror")
        return {key: copied[key] - at for key, at in sorted(entries.items(), key=itemgetter(1))}

    def run() -> Measure:
        flows = [client.create_flow(rate=camera.fps) for _ in range(cameras)]
        earlier, started = once_level(), time.monotonic()

        def record(place: int) -> None:
            def on_time() -> Iterator[int]:
                for number in range(int(seconds * camera.fps)):
                    time.sleep(max(0, started + (number + place / cameras) / camera.fps - time.monotonic()))
                    yield number

            if packs:
                footage.record(flows[place], on_time())
            else:
                for number in on_time():
                    flows[place].put(flows[place].timestamp_of(number), footage.frame(number))

        in_threads(cameras, record, range(cameras))
        took = time.monotonic() - started
        lags = [lag for key, lag in once_level().items() if key not in earlier]
        first, last = (statistics.median(some) for some in (lags[: len(lags) // 3], lags[-len(lags) // 3 :]))
        note = (
            f"{len(lags):,} entries in {took:.0f} s. "
            f"The median was {first:.1f} s in the first third, and {last:.1f} s in the last."
        )
        return Measure(statistics.quantiles(lags, n=100, method="inclusive")[-1], note=note)

    return Trial(run)


def _down(rig: Rig, small: bool) -> Trial:
    footage, count = Footage(100_000), 50 if small else 3000
    nowhere = Bucket("mirror", "", f"http://127.0.0.1:{free_port()}", "none", "none")
    mirrored = rig.serve(rig.folder(), env=nowhere.env | {"FRAMEWELL_MIRROR": nowhere.url})
    ours, alone = (
        partial(write_frames, service, service.client(), footage, count)
        for service in (mirrored, rig.serve(rig.folder()))
    )
    return Trial(ours, alone)


def _lag_row(name: str, rate: str, prepare: Callable[[Rig, bool], Trial]) -> Row:
    work = f"p99 lag of a mirror behind the 30 ms link, with 20 cameras of {rate}"
    return Row(name, "copy", work, "", "s", at_most(5), prepare, warm_up=False, runs=1)


_LARGE = "`copy` of 50 MB frames, MinIO to MinIO"
ROWS = [
    Row("copy-large", "copy", _LARGE, "`rclone copy`", "MB/s", at_least(0.8), _large),
    Row("copy-memory", "copy", f"Peak memory of {_LARGE}", "", "MB", at_most(500), _memory, warm_up=False),
    Row(
        "copy-again",
        "copy",
        "Requests of a `copy` with nothing new, at 1,000 objects",
        "100 objects",
        "requests",
        at_most(1.2),
        _again,
        warm_up=False,
        runs=1,
    ),
    _lag_row("mirror-lag", "37 Mbit/s", partial(_lag, CAMERA, packs=False)),
    _lag_row("mirror-lag-4mbit", "4 Mbit/s", partial(_lag, Format("Camera", 20_000, 25), packs=True)),
    Row(
        "mirror-down", "copy", "Writes with a mirror that is down", "No mirror", "MB/s", at_least(0.9), _down
    ),
]
