"""Runs `python -m MODULE` in a fork of an interpreter that has already imported the service.

Those imports take a second or two, and the tests start the service and its commands many hundred times.
Each fork is still a process of its own, with its own arguments, environment, folder and output.
"""

import gc
import multiprocessing
import multiprocessing.connection
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, "framewell.cli", "framewell_service.serving.supervisor", "framewell_service.store.s3"]
)
# Starting one process collects the exit status of the others, and each status can be read only once.
_lock = threading.Lock()


def can_fork(env):
    """Not with variables that Python or OpenTelemetry read on import. A fork has our `sys.path`."""
    names = {name for name in {*env, *os.environ} if name.startswith(("PYTHON", "OTEL_"))}
    if set(env.get("PYTHONPATH", "").split(os.pathsep)) <= set(sys.path):
        names.discard("PYTHONPATH")
    return all(env.get(name) == os.environ.get(name) for name in names)


def is_test_module(command):
    """Such as `python -m tests.faults.launch`, whose start no test is about."""
    return " ".join(map(str, command[:3])).startswith(f"{sys.executable} -m tests.")


def _run_module(words, env, cwd, outputs):
    os.setsid()
    gc.freeze()
    for descriptor, path in enumerate(outputs, 1):
        with path.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    time.tzset()
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


class Forked:
    """As much of `subprocess.Popen` as the tests use. `command` begins with `python -m`."""

    def __init__(self, command, env, cwd, stdout, stderr):
        self.args = [str(word) for word in command]
        assert self.args[:2] == [sys.executable, "-m"]
        self._process = _context.Process(
            target=_run_module, args=(self.args[2:], dict(env), cwd, [stdout, stderr])
        )
        with _lock:
            self._process.start()
        self.pid = self._process.pid
        # Until then, a signal to its process group would miss it.
        while self.poll() is None and not self._leads_its_group():
            time.sleep(0.001)

    def _leads_its_group(self):
        try:
            return os.getpgid(self.pid) == self.pid
        except ProcessLookupError:
            return False

    def poll(self):
        with _lock:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_framewell(*words, env=None, timeout=200):
    """Like `subprocess.run` of the `framewell` command, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        command = [sys.executable, "-m", "framewell", *words]
        process = Forked(command, env or os.environ, Path.cwd(), *outputs)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, status, *(path.read_text() for path in outputs))
