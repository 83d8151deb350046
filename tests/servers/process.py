"""Child processes that are waited for, logged, and never left behind."""

import asyncio
import atexit
import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.servers.forked import Forked, can_fork, is_test_module

_ports = random.SystemRandom()
_ports_given = set()


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = _ports.randrange(12_000, 32_000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def wait_until(condition, what="the condition", timeout=60, ignoring=()):
    """Polls until `condition()` is true, and returns its value."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        time.sleep(0.03)
    raise TimeoutError(f"Waited {timeout} s for {what}; last saw {last!r}")


async def eventually(condition, what="the condition", timeout=60):
    """`wait_until`, for a test whose event loop must keep running."""
    return await asyncio.to_thread(wait_until, condition, what, timeout)


class Process:
    """A program in a process group of its own, with its output appended to a file.

    With `fork`, a command that begins with `python -m` starts without waiting for the service's imports.
    The tests' own modules always do.
    """

    def __init__(self, command, log_path, env=None, cwd=None, fork=False):
        self.log_path = Path(log_path)
        self._name = Path(command[0]).name
        cwd = cwd or self.log_path.parent
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            if (fork or is_test_module(command)) and can_fork(env or os.environ):
                self.popen = Forked(command, env or os.environ, cwd, self.log_path, self.log_path)
            else:
                self.popen = subprocess.Popen(
                    [str(word) for word in command],
                    env=env,
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        self.pid = self.popen.pid
        atexit.register(self.kill)

    @property
    def log(self):
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_until(self, ready, timeout=90, ignoring=()):
        """Like `wait_until`, but it fails at once, with the log, if the process exits."""

        def ready_or_gone():
            if not self.running:
                raise RuntimeError(f"{self._name} exited with {self.popen.returncode}:\n{self.log[-4000:]}")
            return ready()

        try:
            return wait_until(ready_or_gone, f"{self._name} to be ready", timeout, ignoring)
        except BaseException as error:
            self.kill()
            error.add_note(self.log[-4000:] if isinstance(error, TimeoutError) else "")
            raise

    def signal(self, number):
        """Signals the whole group."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()
        atexit.unregister(self.kill)


class Server:
    """Started by `with` or `start()`. `close()` kills it and removes its scratch folder."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"fw-{type(self).__name__.lower()}-"))
        self.process = None

    def start(self):
        raise NotImplementedError

    def kill(self):
        if self.process:
            self.process.kill()

    def stop(self):
        self.kill()

    def pause(self):
        """Hangs it: connections are accepted, and nothing is answered."""
        self.process.signal(signal.SIGSTOP)

    def resume(self):
        self.process.signal(signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()
