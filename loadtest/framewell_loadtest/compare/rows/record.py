"""What `framewell record` costs for one RTSP camera: store writes, processor time and memory."""

import subprocess
import sys
import time
from functools import partial
from statistics import median

from framewell import Client, Timestamp
from framewell.model.time import SECOND
from framewell_loadtest.compare.row import Measure, Row, Trial, at_most
from framewell_loadtest.footage import Corrupt
from framewell_loadtest.rig import Rig, Service, find_program
from framewell_loadtest.rig.process import cpu_seconds, family

_LABEL, _RATE = "camera", 25
_ENCODING = "-c:v libx264 -preset veryfast -bf 0 -g 25 -b:v 4M -minrate 4M -maxrate 4M -bufsize 2M -c:a aac"
_KEEP_SECONDS = 300
"""Short, so that retention cuts far more often than with a real setting."""


def _ffmpeg(*words: object) -> list[str]:
    return [find_program("ffmpeg", "Install FFmpeg."), "-v", "error", "-nostdin", *map(str, words)]


def _camera(rig: Rig) -> str:
    """The URL of a clip that loops in real time. Eight seconds are a whole number of AAC frames."""
    clip, url = rig.folder("clip") / "clip.mp4", f"{rig.mediamtx()}/{_LABEL}"
    picture = f"testsrc2=s=640x360:r={_RATE}:d=8,noise=alls=20:allf=t"
    sources = "-f", "lavfi", "-i", picture, "-f", "lavfi", "-i", "anoisesrc=r=48000:d=8"
    subprocess.run(_ffmpeg(*sources, *_ENCODING.split(), clip), check=True)
    publish = _ffmpeg("-re", "-stream_loop", -1, "-i", clip, "-c", "copy", "-rtsp_transport", "tcp")
    rig.program("camera", [*publish, "-f", "rtsp", url], lambda: True)
    return url


def _recorder(rig: Rig, service: Service, camera: str) -> int:
    """Its process id, once it has stored frames."""
    client = service.client()
    command = [sys.executable, "-m", "framewell", "record", camera, "--label", _LABEL, "--url", service.url]
    command += ["--keep", f"{_KEEP_SECONDS}s", "--spool", str(rig.folder("spool", on_disk=True))]

    def ready() -> bool:
        time.sleep(0.5)
        return any(len(flow.tracks()) == 2 for flow in client.flows(label=_LABEL))

    return rig.program("recorder", command, ready)


def _confirm(client: Client, retained: bool = False) -> float:
    """Checks that the recording is whole and up to date. Returns how far it ends behind the wall clock."""
    [flow] = client.flows(label=_LABEL)
    held = flow.tracks()[0].summary()
    start, end = (ns / SECOND for ns in held.timerange.bounds_ns())
    behind = Timestamp.now().ns / SECOND - end
    if not -1 < behind < 15 or held.frames < 0.98 * _RATE * (end - start):
        raise Corrupt(f"The recording has {held.frames} frames in {held.timerange}, {behind:.1f} s ago.")
    if retained and end - start > 1.5 * _KEEP_SECONDS:
        raise Corrupt(f"Retention has left {end - start:.0f} s of the recording.")
    return behind


def _writes(rig: Rig, small: bool) -> Trial:
    bucket, link = rig.distant_minio()
    service = rig.serve(bucket, workers=1)
    _recorder(rig, service, _camera(rig))

    def ours() -> Measure:
        seconds = 5 if small else 256
        time.sleep(0 if small else _KEEP_SECONDS * 1.15)
        before = link.traffic()
        time.sleep(seconds)
        after = link.traffic()
        _confirm(service.client(), retained=True)
        writes = after.writes - before.writes
        reads = after.requests - before.requests - writes - (after.deletes - before.deletes)
        return Measure(writes / seconds, note=f"And {reads / seconds:.2f} reads a second.")

    return Trial(ours)


def _processor(rig: Rig, small: bool) -> Trial:
    service, camera = rig.serve(rig.folder(), workers=1), _camera(rig)
    ours, folder = _recorder(rig, service, camera), rig.folder("segments", on_disk=True)
    copy = _ffmpeg("-rtsp_transport", "tcp", "-i", camera, "-c", "copy", "-f", "segment", "-segment_time", 8)
    theirs = rig.program("ffmpeg", [*copy, str(folder / "%d.mp4")], (folder / "1.mp4").exists)
    # Both record the same minutes, so whatever else the machine does touches both.
    seconds, before = 8 if small else 120, [cpu_seconds(pid) for pid in (ours, theirs)]
    time.sleep(seconds)
    sides = [
        Measure((cpu_seconds(pid) - first) / seconds * 100, note=f"Its start took {first:.2f} s.")
        for pid, first in zip((ours, theirs), before, strict=True)
    ]
    _confirm(service.client())
    return Trial(lambda: sides[0], lambda: sides[1])


def _memory(minutes: int, rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.folder(on_disk=True), workers=1)
    recorder = _recorder(rig, service, _camera(rig))
    processes, sizes = family(recorder), []
    for _ in range(12 * 10):
        time.sleep(0.02 if small else minutes / 2)
        sizes.append(sum(process.memory_info().rss for process in processes) / 1e6)
    behind = _confirm(service.client(), retained=True)
    note = f"{max(sizes):.0f} MB at most. The recording ended {behind:.1f} s behind the wall clock."
    return Trial(lambda: Measure(median(sizes[-10:]), note=note), lambda: Measure(median(sizes[10:20])))


_row = partial(Row, warm_up=False, runs=1)
ROWS = [
    _row(
        "record-writes",
        "record",
        f"Store writes for `framewell record --keep {_KEEP_SECONDS}s`, RTSP at 4 Mbit/s with sound",
        "",
        "writes/s",
        at_most(1.2),
        _writes,
    ),
    _row(
        "record-processor",
        "record",
        "Processor time of that recorder's two processes, once started",
        "`ffmpeg -c copy -f segment`",
        "% of a core",
        at_most(3),
        _processor,
    ),
    _row(
        "record-memory",
        "record",
        "Their resident size in the last five minutes of an hour",
        "in its second five minutes",
        "MB",
        at_most(1.05),
        partial(_memory, 60),
    ),
]
