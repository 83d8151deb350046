"""Runs an image in bubblewrap, confined as the chart and compose.yaml ask."""

import signal
import subprocess
from pathlib import PurePath

import psutil

from tests.image.builder import INSTALL
from tests.servers import Process, require


class Container:
    """The image's own user, with no capabilities, as process 1 on a read-only root.

    `mounts` maps paths inside it to paths outside. It shares this machine's network unless it is `isolated`.
    """

    def __init__(self, image, env=None, mounts=None, isolated=False):
        self._image, self._isolated = image, isolated
        self._env = dict(entry.split("=", 1) for entry in image.config["Env"]) | {"HOME": "/tmp"}
        self._env |= {name: str(value) for name, value in (env or {}).items()}
        self._mounts = mounts or {}
        self.process = None

    def _confined(self, command, *options):
        user, group = self._image.config["User"].split(":")
        words = [require("bwrap", INSTALL), "--unshare-pid", "--as-pid-1", "--bind", self._image.root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
        words += ["--perms", "1777", "--size", 64 << 20, "--tmpfs", "/dev/shm"]
        for name in ("/etc/hosts", "/etc/resolv.conf"):
            words += ["--ro-bind", name, name]
        for inside, outside in self._mounts.items():
            words += ["--dir", PurePath(inside).parent, "--bind", outside, inside]
        words += ["--remount-ro", "/", "--chdir", self._image.config["WorkingDir"] or "/", *options]
        words += ["setpriv", "--reuid", user, "--regid", group, "--clear-groups", "--no-new-privs"]
        return [str(word) for word in (*words, "--bounding-set=-all", "--inh-caps=-all", *command)]

    def start(self, log, command=None):
        command = command or self._image.config["Entrypoint"] + self._image.config["Cmd"]
        options = ["--unshare-net"] if self._isolated else []
        self.process = Process(self._confined(command, *options), log, self._env)
        return self

    @property
    def init(self):
        """Its process 1."""
        [child] = psutil.Process(self.process.pid).children()
        return child

    def run(self, *command):
        """Runs a command to its end, on the container's network."""
        join = [require("nsenter"), f"--net=/proc/{self.init.pid}/ns/net"] if self._isolated else []
        words = [*join, *self._confined(command)]
        return subprocess.run(words, env=self._env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def output(self, *command):
        done = self.run(*command)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def is_healthy(self):
        _, *command = self._image.config["Healthcheck"]["Test"]
        return self.run(*command).returncode == 0

    def stop(self):
        """The exit status after SIGTERM, which must come within the 30 s that it is given."""
        self.init.send_signal(signal.SIGTERM)
        return self.process.popen.wait(30)
