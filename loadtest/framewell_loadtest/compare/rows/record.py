"""What `framewell record` costs for one RTSP camera: store writes, processor time and memory."""

import time
from functools import partial
from statistics import median

from framewell import Client, Timestamp
from framewell.model.time import SECOND
from framewell_loadtest.compare.camera import LABEL, RATE, ffmpeg_command, start_camera, start_recorder
from framewell_loadtest.compare.row import Measure, Row, Trial, at_most
from framewell_loadtest.footage import Corrupt
from framewell_loadtest.rig import Rig
from framewell_loadtest.rig.process import cpu_seconds, family

_KEEP_SECONDS = 300
"""Short, so that retention cuts far more often than with a real setting."""
_KEEP = "--keep", f"{_KEEP_SECONDS}s"


def _confirm(client: Client, retained: bool = False) -> float:
    """Checks that the recording is whole and up to date. Returns how far it ends behind the wall clock."""
    [flow] = client.flows(label=LABEL)
    held = flow.tracks()[0].summary()
    start, end = (ns / SECOND for ns in held.timerange.bounds_ns())
    behind = Timestamp.now().ns / SECOND - end
    if not -1 < behind < 15 or held.frames < 0.98 * RATE * (end - start):
        raise Corrupt(f"The recording has {held.frames} frames in {held.timerange}, {behind:.1f} s ago.")
    if retained and end - start > 1.5 * _KEEP_SECONDS:
        raise Corrupt(f"Retention has left {end - start:.0f} s of the recording.")
    return behind


def _writes(rig: Rig, small: bool) -> Trial:
    bucket, link = rig.distant_minio()
    service = rig.serve(bucket, workers=1)
    start_recorder(rig, service, start_camera(rig), *_KEEP)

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
    service, camera = rig.serve(rig.folder(), workers=1), start_camera(rig)
    ours, folder = start_recorder(rig, service, camera, *_KEEP), rig.folder("segments", on_disk=True)
    copy = ffmpeg_command(
        "-rtsp_transport", "tcp", "-i", camera, "-c", "copy", "-f", "segment", "-segment_time", 8
    )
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
    recorder = start_recorder(rig, service, start_camera(rig), *_KEEP)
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
