"""Finding, starting, watching and stopping the programs that a benchmark needs."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from ssl import SSLContext

import psutil

_START_SECONDS = 60
_STOP_SECONDS = 10


class CannotRun(Exception):
    """This machine lacks something that a measurement needs. The message says what."""


def find_program(name: str, cure: str) -> str:
    """Looks on PATH, then where `.ci/run` installs servers in a checkout."""
    homes = (Path.cwd() / ".servers", Path(sys.prefix).parent / ".servers")
    folders = [folder for home in homes for folder in (home / "bin", *sorted(home.glob("*/bin")))]
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, folders)]))
    if not found:
        raise CannotRun(f"{name} is not on PATH. {cure}")
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url: str, context: SSLContext | None = None) -> bool:
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        with urllib.request.build_opener(*handlers).open(url, timeout=5):
            return True
    except OSError:
        return False


def family(pid: int) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process and everything under it."""
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def peak_resident(pid: int) -> int:
    return max(peaks_resident(pid))


def peaks_resident(pid: int) -> list[int]:
    """For each process of a family, the kernel's own high-water mark, which misses no spike."""
    if sys.platform != "linux":
        raise CannotRun("Peak memory is read from /proc, which needs Linux.")
    status = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in family(pid))
    return [int(peak) * 1024 for peak in re.findall(r"VmHWM:\s*(\d+) kB", status)]


@contextmanager
def sampling_proportional(pid: int) -> Iterator[list[int]]:
    """A family's proportional set size, five times a second. It counts a page that they share only once."""
    members, samples, stop = family(pid), list[int](), threading.Event()

    def sample() -> None:
        while not stop.wait(0.2 if samples else 0):
            samples.append(sum(member.memory_full_info().pss for member in members))

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield samples
        finally:
            stop.set()
        sampling.result()


class Process:
    """A server. Once built it is ready, and `stop` ends it with all its children."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        ready: Callable[[], bool],
        env: Mapping[str, str] | None = None,
        files: Sequence[int] = (),
    ) -> None:
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=log.parent,
                pass_fds=files,
            )
        self.pid = self._child.pid
        deadline = time.monotonic() + _START_SECONDS
        try:
            while not ready():
                if self._child.poll() is not None or time.monotonic() > deadline:
                    said = " ".join(log.read_text(errors="replace").splitlines()[-3:])
                    raise ChildProcessError(f"{log.stem} did not start: {said or 'it gave no reason'}")
                time.sleep(0.03)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        members = family(self.pid) if self._child.poll() is None else []
        self._child.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_STOP_SECONDS)
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self._child.wait()
