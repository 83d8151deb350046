"""For the rows that time `framewell ingest`: their footage, and the command itself."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

from framewell_loadtest.rig import CannotRun, Rig, Service, find_program

_PRORES = "-vf noise=alls=12:allf=t -c:v prores -profile:v 3"


def ffmpeg(*words: object) -> None:
    command = [find_program("ffmpeg", "Install FFmpeg."), "-v", "error", "-nostdin", "-y", *map(str, words)]
    subprocess.run(command, check=True)


def prores(rig: Rig, size: int, picture: str, *, on_disk: bool = False) -> Path:
    """A fifth of a second, repeated until it has about `size` bytes."""
    folder = rig.folder("prores", on_disk=on_disk)
    ffmpeg("-f", "lavfi", "-i", f"testsrc2=s={picture}:r=25:d=0.2", *_PRORES.split(), folder / "seed.mov")
    repeats = size // (folder / "seed.mov").stat().st_size
    ffmpeg("-stream_loop", repeats, "-i", folder / "seed.mov", "-c", "copy", folder / "source.mov")
    return folder / "source.mov"


def ingest(service: Service, source: Path, *words: str) -> tuple[dict[str, Any], float]:
    """The whole command, as a user runs it. Returns its report, and its peak resident size in MB."""
    command = [sys.executable, "-m", "framewell", "ingest", str(source), "--json", "--url", service.url]
    command += [
        *words,
        "--label",
        uuid.uuid4().hex,
    ]  # a new label, or a second run would only resume the first
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        report, said = process.stdout.read(), process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise CannotRun(f"framewell ingest failed: {said.decode()}")
    return json.loads(report), usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def remove_large_files(store: Path) -> None:
    """Make room for the next run, with no wait for `gc`."""
    for path in store.rglob("*"):
        if path.is_file() and path.stat().st_size > 1_000_000:
            path.unlink()
