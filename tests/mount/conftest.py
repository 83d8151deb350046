import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from framewell import Client
from tests.cli.running import Command
from tests.servers import Process, Service, require, skip
from tests.servers.service import clean_environment


class Mount:
    """A real `framewell mount`, which is ready once built."""

    def __init__(self, url, folder, *options):
        self._unmounter = require("fusermount3", "install fuse3")
        if not Path("/dev/fuse").exists():
            skip("There is no /dev/fuse")
        self.folder = folder
        command = [sys.executable, "-m", "framewell", "mount", folder, "--url", url, *options]
        self.process = Process(command, folder.with_suffix(".log"), clean_environment(), fork=True)
        self.process.wait_until(lambda: "Mounted" in self.process.log)

    def __truediv__(self, name):
        return self.folder / name

    def names(self):
        return {path.name for path in self.folder.iterdir()}

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.popen.send_signal(number)
        return self.process.popen.wait(60)

    def close(self):
        print(self.process.log)
        self.process.kill()
        subprocess.run([self._unmounter, "-u", "-z", "-q", self.folder], check=False)


def is_mounted(folder):
    return f" {folder} " in Path("/proc/mounts").read_text()


def write_frames(flow, frames, first=0):
    with flow.writer() as writer:
        for number, data in enumerate(frames, first):
            writer.write(flow.timestamp_of(number), data)
    return flow


def new_sequence(client, label, frames):
    return write_frames(client.create_flow(label=label, rate=25, container="image/x-dpx"), frames)


def noise(count, size):
    return [os.urandom(size) for _ in range(count)]


@pytest.fixture(scope="package")
def service():
    """Not the session's, since a mount lists every flow."""
    with Service() as running:
        yield running


@pytest.fixture(scope="package")
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.fixture(scope="package")
def framewell(service):
    return Command(service.url)


@pytest.fixture(scope="package")
def mount(service, tmp_path_factory):
    with contextlib.closing(Mount(service.url, tmp_path_factory.mktemp("mount") / "store")) as mount:
        yield mount


@pytest.fixture
def start_mount(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda url, *options: stack.enter_context(
            contextlib.closing(Mount(url, tmp_path / "store", *options))
        )
