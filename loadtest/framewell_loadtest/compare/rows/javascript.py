"""The JS SDK in Node against the Python SDK, each with its default settings."""

import json
import subprocess
from collections.abc import Callable
from functools import partial

from framewell import Flow
from framewell_loadtest.compare.js_package import js_package
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least
from framewell_loadtest.compare.sides import RATE, expect, is_media, large_scale, read_frames, write_frames
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig, Service, find_program

Scale = Callable[[bool], tuple[Footage, int]]


class _Node:
    """One process for all runs, so that it is as warm as the Python side."""

    def __init__(self, rig: Rig, service: Service, footage: Footage) -> None:
        self._service, self._size = service, footage.size
        frame = rig.folder() / "frame"
        frame.write_bytes(footage.frame(0))
        node = find_program("node", "Install Node 20 or later.")
        command = [node, str(js_package() / "bench/throughput.js"), service.url, str(frame)]
        self._process = rig.enter(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def time(self, job: str, flow: Flow, count: int) -> Measure:
        jobs, results = self._process.stdin, self._process.stdout
        assert jobs and results
        with Stopwatch(self._service) as watch:
            jobs.write(json.dumps({"job": job, "flow": flow.id, "count": count}).encode() + b"\n")
            jobs.flush()
            line = results.readline()
        if not line:
            raise RuntimeError(f"Node exited with {self._process.wait()}. Its error is above.")
        result = json.loads(line)
        expect(result["size"], count * self._size, "bytes")
        measure = watch.rate(result["size"])
        return Measure(measure.value, measure.size, result["cpu"], measure.service_cpu)


def _small_scale(small: bool) -> tuple[Footage, int]:
    return Footage(100_000), 200 if small else 5_000


def _write(scale: Scale, rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    service, (footage, count) = rig.serve(bucket), scale(small)
    client, node = service.client(), _Node(rig, service, footage)

    def ours() -> Measure:
        flow = client.create_flow(rate=RATE)
        measure = node.time("write", flow, count)
        expect(flow.frame_count(), count, "frames")
        footage.check(0, flow.nth(-1).data)
        flow.destroy()
        bucket.remove(is_media)
        return measure

    def theirs() -> Measure:
        measure = write_frames(service, client, footage, count)
        bucket.remove(is_media)
        return measure

    return Trial(ours, theirs)


def _read(scale: Scale, rig: Rig, small: bool, job: str = "read") -> Trial:
    service, (footage, count) = rig.serve(rig.minio(), env={"FRAMEWELL_CACHE_SIZE": "0"}), scale(small)
    node = _Node(rig, service, footage)
    flow = footage.record(service.client().create_flow(rate=RATE), range(count))
    return Trial(partial(node.time, job, flow, count), partial(read_frames, service, flow, footage, count))


ROWS = [
    Row(
        f"js-{verb}-{size.replace(' ', '').lower()}",
        "javascript",
        f"{verb.title()} {size} frames from Node, on S3",
        "the Python SDK",
        "MB/s",
        at_least(0.5),
        partial(prepare, scale),
    )
    for size, scale in (("100 KB", _small_scale), ("50 MB", large_scale))
    for verb, prepare in (("write", _write), ("read", _read))
]
ROWS.append(
    Row(
        "js-read-50mb-releasing",
        "javascript",
        "Read 50 MB frames from Node, with `release` after each",
        "the Python SDK, which reuses memory by itself",
        "MB/s",
        at_least(0.5),
        partial(_read, large_scale, job="read-releasing"),
    )
)
