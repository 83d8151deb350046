import contextlib
import shlex
import sys
import uuid

import pytest

from tests.cli.conftest import client, framewell, relay
from tests.media.clips import ffmpeg
from tests.servers import MediaMTX, Process, require

__all__ = ["client", "framewell", "relay"]

_VIDEO = "-f lavfi -i testsrc2=s={}:r=25:d=2 -f lavfi -i sine=r={}:d=2 -g 10"
_H264 = "-c:v libx264 -preset ultrafast"
_HEVC = "-c:v libx265 -preset ultrafast -x265-params keyint=10:bframes=0:log-level=none"
_RECIPES = {
    "small.ts": f"{_VIDEO.format('160x96', 48000)} {_H264} -c:a aac",
    "large.ts": f"{_VIDEO.format('192x128', 48000)} {_H264} -c:a aac",
    "hevc.ts": f"{_VIDEO.format('192x128', 48000)} {_HEVC} -c:a aac",
    "small.mp4": f"{_VIDEO.format('160x96', 48000)} {_H264} -bf 2 -c:a aac",
    "g711.mov": f"{_VIDEO.format('160x96', 8000)} {_H264} -c:a pcm_mulaw",
    "hevc-g711.mov": f"{_VIDEO.format('192x128', 8000)} {_HEVC} -c:a pcm_mulaw",
}


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """The path of a clip of 50 frames, by name."""
    folder = tmp_path_factory.mktemp("feeds")

    def make(name):
        if not (folder / name).exists():
            ffmpeg(*shlex.split(_RECIPES[name]), folder / name)
        return folder / name

    return make


@pytest.fixture(scope="session")
def mediamtx():
    with MediaMTX() as server:
        yield server


@pytest.fixture
def label():
    return f"cam {uuid.uuid4().hex[:8]}"


@pytest.fixture
def start(tmp_path):
    """Starts a program, which ends with the test. Its output is shown if the test fails."""
    with contextlib.ExitStack() as stack:

        def run(*command):
            process = Process(command, tmp_path / f"{uuid.uuid4().hex}.log")
            stack.callback(lambda: print(process.log))
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def camera(start, footage):
    """Sends a clip in a loop, in real time. Takes its name, and the end of an `ffmpeg` command."""
    command = require("ffmpeg", "install ffmpeg"), "-v", "error", "-re", "-stream_loop", -1
    return lambda name, *output: start(*command, "-i", footage(name), "-c", "copy", *output)


@pytest.fixture
def record(start, service, tmp_path):
    """Starts `framewell record`. Another `spool` stands for another machine."""

    def run(*words, url=service.url, spool="spool"):
        options = "--url", url, "--spool", tmp_path / spool, "--segment", "0.4s"
        return start(sys.executable, "-m", "framewell", "record", *words, *options)

    return run
