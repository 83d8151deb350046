"""The viewer, in Chromium with no GPU."""

import json
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

from framewell import Timestamp
from framewell.model.time import SECOND
from framewell_loadtest.compare.ingesting import ffmpeg, ingest, prores
from framewell_loadtest.compare.js_package import js_package
from framewell_loadtest.compare.row import Measure, Row, Trial, at_most
from framewell_loadtest.footage import Corrupt
from framewell_loadtest.rig import Rig, Service, find_program
from framewell_loadtest.rig.process import family

_SAMPLES = 120


class _Browser:
    def __init__(self, rig: Rig, service: Service, flow_id: str) -> None:
        command = [find_program("node", "Install Node 20 or later."), str(js_package() / "bench/viewer.js")]
        command += [find_program("chromium", "Install Chromium."), str(rig.folder("chromium"))]
        command += [f"{service.url}/ui#flow={flow_id}"]
        self._process = rig.enter(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def ask(self, *job: object) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(job).encode() + b"\n")
        self._process.stdin.flush()
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"Node exited with {self._process.wait()}. Its error is above.")
        return json.loads(line)

    def megabytes(self) -> float:
        """All but the files that its processes map, whose share changes when another Chromium starts."""
        total = 0
        for process in family(self._process.pid)[1:]:
            with suppress(OSError):
                sizes = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                total += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): *(\d+)", sizes)))
        return total * 1024 / 1e6


def _step(pause_ms: int, rig: Rig, small: bool) -> Trial:
    source = prores(rig, 2_000_000, "320x180") if small else prores(rig, 50_000_000, "1920x1080")
    # As HD footage is. Its colours then have to be converted for a JPEG.
    tagged = source.with_name("tagged.mov")
    ffmpeg("-i", source, "-c", "copy", "-bsf:v", "prores_metadata=colorspace=bt709", tagged)
    service = rig.serve(rig.folder("store"))
    flow = service.client().flow(ingest(service, tagged)[0]["id"])
    browser, steps = _Browser(rig, service, flow.id), min(3 if small else 20, flow.frame_count() - 1)

    def ours() -> Measure:
        times = browser.ask("step", steps, pause_ms)
        return Measure(
            median(times),
            note=f"The mean was {mean(times):.0f} ms, and the slowest step took {max(times):.0f}.",
        )

    return Trial(ours)


def _record_a_loop(rig: Rig, service: Service) -> str:
    """The id of a recording of H.264 and AAC, from which retention keeps removing frames."""
    clip, client = rig.folder("clip") / "clip.mp4", service.client()
    sources = "-f", "lavfi", "-i", "testsrc2=s=320x180:r=25:d=8", "-f", "lavfi", "-i", "sine=r=48000:d=8"
    ffmpeg(*sources, "-c:v", "libx264", "-g", 25, "-c:a", "aac", clip)
    feed = [find_program("ffmpeg", "Install FFmpeg."), "-v", "error", "-re", "-stream_loop", "-1"]
    feed += ["-i", str(clip), "-c", "copy", "-f", "mpegts", "-"]
    record = [sys.executable, "-m", "framewell", "record", "-", "--label", "live", "--url", service.url]
    record += ["--segment", "2s", "--keep", "3m", "--spool", str(rig.folder("spool"))]

    def ready() -> bool:
        time.sleep(0.5)
        return any(len(flow.tracks()) == 2 for flow in client.flows(label="live"))

    rig.program("recorder", ["sh", "-c", f"{shlex.join(feed)} | {shlex.join(record)}"], ready)
    return client.flows(label="live")[0].id


def _live_memory(rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.folder("store"), workers=1)
    browser, sizes = _Browser(rig, service, _record_a_loop(rig, service)), []
    browser.ask("live")
    began = time.monotonic()
    for sample in range(1, _SAMPLES + 1):
        time.sleep(max(began + sample * (10 if small else 3600) / _SAMPLES - time.monotonic(), 0))
        sizes.append(browser.megabytes())
        print(
            f"viewer-live-memory: {sizes[-1]:.0f} MB after {time.monotonic() - began:.0f} s", file=sys.stderr
        )
    state, seconds = browser.ask("state"), time.monotonic() - began
    behind = (Timestamp.now().ns - Timestamp(state["at"]).ns) / SECOND
    steps = ", ".join(f"{median(sizes[at : at + 10]):.0f}" for at in range(0, _SAMPLES, 10))
    note = (
        f"MB in each twelfth: {steps}. It showed {state['pictures'] / seconds:.1f} pictures a second for "
        f"{seconds:.0f} s, and ended {behind:.1f} s behind the wall clock."
    )
    if behind > 60:
        raise Corrupt(f"The viewer stopped following. {note}")
    return Trial(lambda: Measure(median(sizes[-10:]), note=note), lambda: Measure(median(sizes[10:20])))


ROWS = [
    Row(
        "viewer-step",
        "viewer",
        "From the key to the next picture of 1080p ProRes 422 HQ on screen, on a folder",
        "",
        "ms",
        at_most(100),
        partial(_step, 0),
    ),
    Row(
        "viewer-step-paced",
        "viewer",
        "The same, with a look of 300 ms at each picture",
        "",
        "ms",
        at_most(100),
        partial(_step, 300),
    ),
    Row(
        "viewer-live-memory",
        "viewer",
        "Chromium's memory in the last five minutes of an hour of live H.264 with sound",
        "in its second five minutes",
        "MB",
        at_most(1.1),
        _live_memory,
        warm_up=False,
        runs=1,
    ),
]
