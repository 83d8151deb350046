"""Training runs: `Clips` in PyTorch's `DataLoader`, against other loaders, and opening a large snapshot."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import framewell
from framewell_loadtest.compare.ingesting import ffmpeg, ingest
from framewell_loadtest.compare.long_flows import on_store
from framewell_loadtest.compare.row import Bound, Measure, Row, Stopwatch, Trial, at_least, at_most
from framewell_loadtest.compare.sides import expect
from framewell_loadtest.rig import S3_LIKE, Bucket, Link, Rig, Service, Shape, find_program
from framewell_service.catalogue import Record
from framewell_service.catalogue.shelf import SNAPSHOTS
from framewell_service.catalogue.snapshots import Pin, pins_of_part, put_pin
from framewell_service.index import Transaction
from framewell_service.services import Services

_SEEDS = 4
_FRAMES_IN_A_CLIP, _SPAN, _STEP = 300, 61, 64
_WARM_UP, _SAMPLES = 16, 192
_OPEN = """
import json, sys, time, psutil
from framewell import Client
from framewell.datasets import Clips
before, began = psutil.Process().memory_info().rss, time.perf_counter()
clips = Clips(Client(sys.argv[1], token="").snapshot("many"), frames=16, stride=4, size=(224, 224))
seconds = time.perf_counter() - began
for index in range(0, len(clips), max(len(clips) // 16, 1)):
    clips[index]
print(json.dumps([len(clips), seconds, psutil.Process().memory_info().rss - before]))
"""


@cache
def _encoded(seed: int, small: bool) -> bytes:
    """A clip with x264's own GOPs and B-frames."""
    card = f"testsrc2=s={'64x48' if small else '320x240'}:r=30:d=10,noise=alls=12:allf=t:all_seed={seed}"
    with tempfile.TemporaryDirectory() as folder:
        ffmpeg("-f", "lavfi", "-i", card, "-c:v", "libx264", "-b:v", "600k", path := Path(folder, "clip.mp4"))
        return path.read_bytes()


def _encode(rig: Rig, count: int, small: bool) -> list[Path]:
    folder = rig.folder("seeds")
    for seed in range(count):
        (folder / f"{seed}.mp4").write_bytes(_encoded(seed, small))
    return sorted(folder.iterdir())


class _Loaders:
    """A process that runs `loaders.py`."""

    def __init__(self, rig: Rig) -> None:
        cure = "Link that name to a Python with torch, torchcodec, pylance and the SDK's dependencies."
        python, folder = find_program("torch-python", cure), rig.folder("loaders")
        (folder / "framewell").symlink_to(Path(framewell.__file__).parent)
        env = os.environ | {"PYTHONPATH": str(folder), "XDG_CACHE_HOME": str(folder / "home")}
        command, self._log = [python, "-P", str(Path(__file__).parents[1] / "loaders.py")], folder / "log"
        with self._log.open("w") as log:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = rig.enter(subprocess.Popen(command, env=env, text=True, **pipes))

    def ask(self, task: str, request: dict[str, Any]) -> float:
        assert self._process.stdin and self._process.stdout
        print(json.dumps({"task": task, **request}), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise ChildProcessError(self._log.read_text()[-2000:])
        return float(answer)


class _Stored(NamedTuple):
    bucket: Bucket
    link: Link
    service: Service
    request: dict[str, Any]


def _store(rig: Rig, small: bool, *, long: bool = False) -> _Stored:
    """The link is still unshaped."""
    seeds, folder = _encode(rig, 1 if small else _SEEDS, small), rig.folder("files")
    count, repeats = (2, 3 if small else 120) if long else (6 if small else 200, 1)
    files = [folder / f"{number:04}.mp4" for number in range(count)]
    for number, path in enumerate(files):
        if long:
            loop = "-stream_loop", repeats - 1, "-i", seeds[number % len(seeds)]
            ffmpeg(*loop, "-c", "copy", "-movflags", "faststart", path)
        else:
            shutil.copy(seeds[number % len(seeds)], path)
    bucket, link = rig.distant_minio(Shape())
    client = (service := rig.serve(bucket.under("store"))).client()
    ingest(service, folder, "--recursive")
    videos = sorted(client.flows(format="video"), key=lambda flow: flow.label or "")
    expect(len(videos), count, "flows")
    client.create_snapshot("clips", flows=videos)
    request = {"url": service.url, "snapshot": "clips", "files": list(map(str, files))}
    clips = (repeats * _FRAMES_IN_A_CLIP - _SPAN) // _STEP + 1
    return _Stored(bucket, link, service, request | {"clips_in_a_file": clips})


def _drawn(stored: _Stored, chance: random.Random, count: int) -> dict[str, Any]:
    total = len(stored.request["files"]) * stored.request["clips_in_a_file"]
    return stored.request | {"indexes": chance.sample(range(total), min(count, total))}


def _speed(baseline: str, rig: Rig, small: bool) -> Trial:
    loaders, stored = _Loaders(rig), _store(rig, small, long=baseline == "url")
    bucket, request = stored.bucket, stored.request
    if baseline == "url":
        s3 = bucket.client()
        for number, path in enumerate(request["files"]):
            place = {"Bucket": bucket.name, "Key": f"files/{number}.mp4"}
            s3.upload_file(path, **place)
            request["files"][number] = s3.generate_presigned_url("get_object", place)
    elif baseline == "lance":
        keys = {"aws_access_key_id": bucket.access_key, "aws_secret_access_key": bucket.secret_key}
        options = keys | {"aws_endpoint": bucket.endpoint, "aws_region": "us-east-1", "allow_http": "true"}
        request |= {"table": bucket.under("clips.lance").url, "options": options}
        _Loaders(rig).ask("table", request)
    stored.link.reshape(S3_LIKE)

    def run(side: str, count: int, chance: random.Random) -> Measure:
        return Measure(loaders.ask("time", _drawn(stored, chance, _WARM_UP + count) | {"side": side}))

    theirs = ("torchcodec", 48) if baseline == "url" else (baseline, _SAMPLES)
    return Trial(
        partial(run, "framewell", _SAMPLES, random.Random(1)), partial(run, *theirs, random.Random(1))
    )


def _service_time(rig: Rig, small: bool) -> Trial:
    loaders, stored, chance = _Loaders(rig), _store(rig, small), random.Random(1)
    stored.link.reshape(S3_LIKE)
    loaders.ask("pixels", _drawn(stored, chance, 1))  # so that the snapshot has been opened

    def ours() -> Measure:
        request = _drawn(stored, chance, _WARM_UP + _SAMPLES) | {"side": "framewell"}
        with Stopwatch(stored.service) as watch:
            loaders.ask("time", request)
        with Stopwatch(stored.service) as idle:
            time.sleep(watch.seconds / 4)
        busy, anyway = (
            1000 * (one.measure(0).service_cpu or 0) / len(request["indexes"]) for one in (watch, idle)
        )
        return Measure(busy, note=f"With no requests, it takes {4 * anyway:.2f} ms in the same time.")

    return Trial(ours)


def _pixels(rig: Rig, small: bool) -> Trial:
    loaders, stored = _Loaders(rig), _store(rig, small)
    return Trial(lambda: Measure(loaders.ask("pixels", _drawn(stored, random.Random(1), 4 if small else 48))))


async def _pin_many_times(snapshot: str, count: int, services: Services) -> None:
    """A snapshot whose flows are one flow's root under made-up ids. Each is opened and indexed by itself."""
    table, many = services.catalogue.table, str(uuid.uuid4())
    [real] = await pins_of_part(await table.view(), snapshot, 0)

    async def add(numbers: range, catalogue: Transaction) -> None:
        for number in numbers:
            put_pin(catalogue, Pin(many, "many", number, False, str(uuid.uuid4()), real.log, real.root))
        if numbers.stop == count and (record := await SNAPSHOTS.get(catalogue, snapshot)):
            SNAPSHOTS.replace(catalogue, None, Record(record.document | {"id": many, "label": "many"}))

    for first in range(0, count, 1000):
        await table.commit(partial(add, range(first, min(first + 1000, count))))
    await table.fold()


def _opening(of_memory: bool, rig: Rig, small: bool) -> Trial:
    (bucket, link), count = rig.distant_minio(Shape()), 300 if small else 10_000
    with Rig(rig.scratch) as first:
        client = (service := first.serve(bucket, workers=1)).client()
        flow = ingest(service, _encode(rig, 1, small)[0], "--no-original")[0]["id"]
        snapshot = client.create_snapshot("one", flows=[flow])
    on_store(bucket, partial(_pin_many_times, snapshot.id, count))

    def on_a_new_host() -> tuple[float, float]:
        """Through a new service too, with an empty Redis."""
        with Rig(rig.scratch) as own:
            command = [sys.executable, "-c", _OPEN, own.serve(bucket).url]
            env = os.environ | {"XDG_CACHE_HOME": str(own.folder("home"))}
            done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            raise ChildProcessError(done.stderr[-2000:])
        clips, seconds, grown = json.loads(done.stdout)
        expect(clips, 4 * count, "clips")
        return seconds, grown / (count * _FRAMES_IN_A_CLIP)

    note = f"The very first opening took {on_a_new_host()[0]:.0f} s, on an unshaped link."
    link.reshape(S3_LIKE)
    return Trial(lambda: Measure(on_a_new_host()[of_memory], note=note))


def _row(
    name: str, work: str, baseline: str, unit: str, target: Bound, prepare: Any, runs: int | None = None
) -> Row:
    return Row(f"dataset-{name}", "datasets", work, baseline, unit, target, prepare, warm_up=False, runs=runs)


_LOAD = "A `DataLoader` of `Clips`, from 200 clips in S3 at 30 ms"
_OPENING = "a snapshot of 10,000 clips on a new host"
ROWS = [
    *(
        _row(name, work, baseline, "samples/s", at_least(target), partial(_speed, name))
        for name, work, baseline, target in (
            ("torchcodec", _LOAD, "torchcodec on local files", 1.2),
            ("lance", _LOAD, "torchcodec on Lance blobs in the same bucket", 1.4),
            ("pyav", _LOAD, "PyAV on local files, skipping the same frames", 0.9),
            ("url", "The same samples from two files of 20 minutes", "torchcodec by signed URL", 3),
        )
    ),
    _row(
        "service",
        "The service's processor time for each of those samples",
        "",
        "ms",
        at_most(1),
        _service_time,
    ),
    _row("open", f"Opening {_OPENING}", "", "s", at_most(5), partial(_opening, False)),
    _row(
        "memory",
        f"Growth of a process that reads {_OPENING}",
        "",
        "bytes a frame",
        at_most(100),
        partial(_opening, True),
        1,
    ),
    _row(
        "pixels",
        "Pictures at native size that are identical to torchcodec's",
        "",
        "%",
        at_least(100),
        _pixels,
        1,
    ),
]
