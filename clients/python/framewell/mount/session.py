"""Mounting a folder, and unmounting it on a signal."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from framewell import Client
from framewell.mount.cache import Cache
from framewell.mount.kernel import Kernel
from framewell.mount.operations import Operations
from framewell.mount.top import Top
from framewell.transport.workers import spawn

_MOUNTER = "fusermount3"
_DEVICE = Path("/dev/fuse")
_OPTIONS = "ro,nosuid,nodev,auto_unmount,fsname=framewell,subtype=framewell"
_MOUNTED, _ENDED = b"M", b"E"


class _Events:
    """Signals and FUSE's progress, through one pipe. A wait on a lock would miss a signal just before it."""

    def __init__(self) -> None:
        self._out, self._in = os.pipe()
        os.set_blocking(self._in, False)
        signal.set_wakeup_fd(self._in)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: None)

    def put(self, event: bytes) -> None:
        os.write(self._in, event)

    def get(self) -> bytes:
        return os.read(self._out, 1)


def _check_fuse() -> None:
    if sys.platform != "linux":
        raise OSError("framewell mount needs Linux. `framewell url` gives a link that a player can open.")
    if not shutil.which(_MOUNTER):
        raise OSError(
            "FUSE is not installed. Install the package fuse3: `sudo apt install fuse3` on Debian and "
            "Ubuntu, `sudo dnf install fuse3` on Fedora and RHEL."
        )
    if not _DEVICE.exists():
        raise OSError(
            f"There is no {_DEVICE}. Run `sudo modprobe fuse`, or start the container with "
            f"`--device {_DEVICE} --cap-add SYS_ADMIN`."
        )


def _mount(folder: Path) -> int:
    """Returns the open device. The mounter stays, and unmounts the folder if this process is killed."""
    ours, theirs = socket.socketpair()
    with theirs, tempfile.TemporaryFile("w+", errors="replace") as said:
        command = [_MOUNTER, "-o", _OPTIONS, "--", str(folder)]
        env = os.environ | {"_FUSE_COMMFD": str(theirs.fileno())}
        theirs.set_inheritable(True)
        # Its output is kept apart, since it complains at its end if the folder is unmounted already.
        output = [(os.POSIX_SPAWN_DUP2, said.fileno(), fd) for fd in (1, 2)]
        os.posix_spawnp(_MOUNTER, command, env, file_actions=output)
        theirs.close()
        _, devices, _, _ = socket.recv_fds(ours, 1, 1)
        if not devices:
            said.seek(0)
            raise OSError(f"FUSE could not mount {folder}: {said.read().strip()}")
    ours.detach()  # It closes when this process ends, which is what the mounter waits for.
    return devices[0]


def _unmount(folder: Path) -> None:
    """At once, even while programs have files open there."""
    subprocess.run([_MOUNTER, "-u", "-z", "-q", "--", folder], check=False, stdin=subprocess.DEVNULL)


def _prepare(folder: Path) -> None:
    try:
        os.statvfs(folder)  # unlike `stat`, never answered from the kernel's cache
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):  # a mount whose process was killed
            _unmount(folder)
    if os.path.ismount(folder):
        raise OSError(f"Something is mounted on {folder} already. Unmount it, or give another folder.")
    if folder.exists() and not (folder.is_dir() and next(folder.iterdir(), None) is None):
        raise OSError(
            f"{folder} is not an empty folder, and a mount would hide it. Give an empty or a new one."
        )
    folder.mkdir(parents=True, exist_ok=True)


def serve(client: Client, folder: Path, cache_bytes: int, on_ready: Callable[[], object]) -> None:
    """Returns once the folder is unmounted, by a signal to this process or by `fusermount3 -u`."""
    _check_fuse()
    top = Top(client)
    client.request("GET", "/flows", params={"limit": 1})  # A wrong address or token is said now.
    _prepare(folder)
    events = _Events()
    operations = Operations(top, Cache(cache_bytes, client._service.tuning))
    kernel = Kernel(_mount(folder), operations, lambda: events.put(_MOUNTED), lambda: events.put(_ENDED))
    try:
        kernel.start()
        if (event := events.get()) == _MOUNTED:
            spawn(top.names)
            on_ready()
            events.get()
        elif event == _ENDED:
            raise OSError(f"The kernel ended the mount on {folder} at once. `dmesg` may say why.")
    finally:
        if not kernel.is_unmounted:
            _unmount(folder)  # Reads of files that are still open fail once this process has gone.
