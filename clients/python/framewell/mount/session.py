"""Mounting a folder, and unmounting it on a signal."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from types import ModuleType

from framewell import Client
from framewell.mount.cache import Cache
from framewell.mount.operations import Operations
from framewell.mount.top import Top
from framewell.transport.workers import spawn

_UNMOUNTER = "fusermount3"
_DEVICE = Path("/dev/fuse")
_THREADS = 64
"""Requests that wait for an absent service each hold one. libfuse's default is 10."""
_LAST_REQUESTS_SECONDS = 0.5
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


def _load_fuse() -> ModuleType:
    if sys.platform != "linux":
        raise OSError("framewell mount needs Linux. `framewell url` gives a link that a player can open.")
    # mfusepy would take libfuse 2 where both are installed.
    os.environ.setdefault("FUSE_LIBRARY_NAME", "fuse3")
    missing = OSError(
        "FUSE is not installed. Install the package fuse3: `sudo apt install fuse3` on Debian and Ubuntu, "
        "`sudo dnf install fuse3 fuse3-libs` on Fedora and RHEL."
    )
    try:
        import mfusepy
    except OSError:
        raise missing from None
    if not shutil.which(_UNMOUNTER):
        raise missing
    if not _DEVICE.exists():
        raise OSError(
            f"There is no {_DEVICE}. Run `sudo modprobe fuse`, or start the container with "
            f"`--device {_DEVICE} --cap-add SYS_ADMIN`."
        )
    module: ModuleType = mfusepy
    return module


def _unmount(folder: Path) -> None:
    """At once, even while programs have files open there."""
    subprocess.run([_UNMOUNTER, "-u", "-z", "-q", "--", folder], check=False, stdin=subprocess.DEVNULL)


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
    fuse, top = _load_fuse(), Top(client)
    client.request("GET", "/flows", params={"limit": 1})  # A wrong address or token is said now.
    _prepare(folder)
    events = _Events()
    operations = Operations(top, Cache(cache_bytes, client._service.tuning), lambda: events.put(_MOUNTED))
    # With no cached attributes, the size that a program sees is that of the version which it has open.
    options = {"ro": True, "auto_unmount": True, "attr_timeout": 0, "fsname": "framewell"}
    if (fuse.fuse_version_major, fuse.fuse_version_minor) >= (3, 12):
        options |= {"max_threads": _THREADS, "max_idle_threads": _THREADS}
    # Not in this thread: libfuse's own way to stop waits for every request, and those may wait for long.
    loop = spawn(lambda: fuse.FUSE(operations, str(folder), foreground=True, subtype="framewell", **options))
    loop.add_done_callback(lambda _: events.put(_ENDED))
    try:
        if (first := events.get()) == _ENDED:
            raise OSError(f"FUSE could not mount {folder}. Its reason is above.") from loop.exception()
        if first == _MOUNTED:
            spawn(top.names)
            on_ready()
        events.get()
    finally:
        if not loop.done():
            _unmount(folder)
    if not wait([loop], _LAST_REQUESTS_SECONDS).done:
        # Files are still open. Their reads fail once this process has gone, and libfuse's threads must not
        # call into an interpreter that is shutting down.
        os._exit(0)
