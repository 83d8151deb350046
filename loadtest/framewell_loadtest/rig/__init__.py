"""Real servers on loopback, for as long as one measurement takes."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar
from unittest import mock

from framewell import Client
from framewell_loadtest.rig import servers
from framewell_loadtest.rig.bucket import Bucket
from framewell_loadtest.rig.link import S3_LIKE, Link
from framewell_loadtest.rig.process import (
    CannotRun,
    Process,
    cpu_seconds,
    find_program,
    free_port,
    peak_resident,
)
from framewell_loadtest.rig.shaper import Shape

__all__ = ["S3_LIKE", "Bucket", "CannotRun", "Link", "Rig", "Service", "Shape", "find_program", "free_port"]

T = TypeVar("T")

_TMPFS = Path("/dev/shm")
_ROOM_NEEDED = 8 << 30


class Service:
    def __init__(self, rig: "Rig", url: str, pid: int) -> None:
        self._rig = rig
        self.url = url
        self.pid = pid

    def cpu(self) -> float:
        """Seconds so far, over all its workers and its private Redis."""
        return cpu_seconds(self.pid)

    def peak_memory(self) -> int:
        """The most bytes that any one of its processes has ever had resident."""
        return peak_resident(self.pid)

    def client(self, **settings: Any) -> Client:
        """A client that is closed with the rig."""
        return self._rig.enter(Client(self.url, token=settings.pop("token", ""), **settings))


class Rig:
    """Stops what it started, and removes its files, on exit."""

    def __init__(
        self, scratch: Path | None = None, *, disk: Path | None = None, rados: str | None = None
    ) -> None:
        """Files go under `scratch`: by default tmpfs if it has room, or else the temporary folder."""
        roomy = _TMPFS.is_dir() and shutil.disk_usage(_TMPFS).free > _ROOM_NEEDED
        self.scratch = scratch or (_TMPFS if roomy else Path(tempfile.gettempdir()))
        self.disk = disk or Path.cwd()
        self.rados = rados
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def enter(self, resource: AbstractContextManager[T]) -> T:
        return self._stack.enter_context(resource)

    def on_exit(self, action: Callable[[], object]) -> None:
        self._stack.callback(action)

    def folder(self, name: str = "data", *, on_disk: bool = False) -> Path:
        """A new, empty folder."""
        parent = (self.disk if on_disk else self.scratch).resolve()
        return Path(self.enter(tempfile.TemporaryDirectory(prefix=f"framewell-bench-{name}-", dir=parent)))

    def _keep(self, started: tuple[Process, T]) -> T:
        self._stack.callback(started[0].stop)
        return started[1]

    def minio(self, *, tls: bool = False) -> Bucket:
        bucket = self._keep(servers.start_minio(self.folder("minio"), tls=tls))
        if bucket.certificate:
            self.enter(mock.patch.dict(os.environ, SSL_CERT_FILE=str(bucket.certificate)))
        return bucket

    def redis(self) -> str:
        return self._keep(servers.start_redis(self.folder("redis")))

    def nginx(self, root: Path, *, unpaced: bool = True) -> str:
        """`unpaced` gives it the TCP settings that the service gives itself on loopback."""
        return self._keep(servers.start_nginx(self.folder("nginx"), root, unpaced=unpaced))

    def reductstore(self) -> Service:
        started = servers.start_reductstore(self.folder("reductstore"))
        return Service(self, self._keep(started), started[0].pid)

    def mediamtx(self) -> str:
        return self._keep(servers.start_mediamtx(self.folder("mediamtx")))

    def program(
        self, name: str, command: Sequence[str], ready: Callable[[], bool], env: Mapping[str, str] = {}
    ) -> int:
        """Runs a program in a folder of its own. Returns its process id once it is ready."""
        process = Process(command, self.folder(name) / f"{name}.log", ready, {**os.environ, **env})
        return self._keep((process, process.pid))

    def link(self, upstream: str, shape: Shape) -> Link:
        link = Link(upstream, shape)
        self._stack.callback(link.close)
        return link

    def distant_minio(self, shape: Shape = S3_LIKE) -> tuple[Bucket, Link]:
        """The bucket is reached through the link."""
        bucket = self.minio()
        link = self.link(bucket.endpoint, shape)
        return bucket.through(link.url), link

    def serve(
        self,
        store: Bucket | Path | str,
        *,
        redis: str | None = None,
        workers: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Service:
        """`framewell serve` with its default settings, but for those in `env`."""
        where, access = (store.url, store.env) if isinstance(store, Bucket) else (str(store), {})
        started = servers.start_service(
            self.folder("serve"), where, redis, workers, {**access, **(env or {})}
        )
        return Service(self, self._keep(started), started[0].pid)
