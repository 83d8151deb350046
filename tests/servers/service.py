"""A real `framewell serve`."""

import os
import re
import signal
import socket
import sys

import httpx
import psutil

from tests.servers.process import Process, Server, free_port, wait_until
from tests.servers.s3 import DUMMY_AWS
from tests.servers.store import StoreLocation

SERVE = (sys.executable, "-m", "framewell_service.commands.serve")


def clean_environment():
    """This process's environment, less whatever points at a developer's own store, account or collector."""
    theirs = ("FRAMEWELL_", "AWS_", "CEPH_", "OTEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | DUMMY_AWS


def forget_own_settings():
    """So that no test can reach a developer's own store or AWS account."""
    kept = clean_environment() | {k: v for k, v in os.environ.items() if k.startswith("FRAMEWELL_TEST_")}
    for name in os.environ.keys() - kept.keys():
        del os.environ[name]
    os.environ.update(kept)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Service(Server):
    """`store` is a StoreLocation or a path, and `redis` a server or a URL. Each is new if left out.

    It is forked, to save time, unless a `command` such as `SERVE` is given.
    """

    def __init__(self, store=None, redis=None, workers=1, env=None, args=(), command=None, port=None):
        super().__init__()
        if not isinstance(store, StoreLocation):
            store = StoreLocation(str(store or self.directory / "store"))
        self.store = store
        self.redis = redis
        self.port = free_port() if port is None else port
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment() | {"TMPDIR": str(self.directory)} | store.env
        self.env |= {name: str(value) for name, value in (env or {}).items()}
        self._fork = command is None
        self._command = [*(command or SERVE), "--store", store.url, "--port", self.port]
        self._command += ["--workers", workers, *args]
        if redis:
            self._command += ["--redis", getattr(redis, "url", redis)]

    def start(self):
        self.process = Process(self._command, self.directory / "log", self.env, fork=self._fork)
        self.url = self.process.wait_until(
            lambda: re.search(r"ready at (https?://[^\s\"]+)", self.process.log)
        )[1]
        return self

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """Both output streams, across restarts."""
        return self.process.log_path.read_text(errors="replace")

    def children(self):
        """The workers and the private Redis, as psutil processes."""
        if not (self.process and self.process.running):
            return []
        return [child for child in psutil.Process(self.pid).children(recursive=True) if is_alive(child)]

    def workers(self):
        return [child for child in self.children() if not child.name().startswith(("redis", "valkey"))]

    def clients(self):
        """The connections that the workers hold."""
        held = [found for worker in self.workers() for found in worker.net_connections("tcp")]
        return [found for found in held if found.laddr.port == self.port]

    def new_flow(self):
        """The path of an empty flow."""
        return f"/flows/{httpx.post(f'{self.url}/flows', json={}, timeout=60, trust_env=False).json()['id']}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def begin(self, method, path, size=0):
        """A socket on which only a request's head has been sent."""
        client = self.connect()
        client.sendall(
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {size}\r\n\r\n".encode()
        )
        return client

    def kill(self):
        """SIGKILL, for every process at once. A private Redis's data goes too."""
        children = self.children()
        super().kill()
        wait_until(lambda: not any(map(is_alive, children)), "the service's processes to die")

    def stop(self, timeout=60):
        """SIGTERM. Returns the exit status."""
        self.process.popen.send_signal(signal.SIGTERM)
        return self.process.popen.wait(timeout)

    def restart(self):
        """Kills it if it runs, and starts it on the same port and store."""
        self.kill()
        return self.start()
