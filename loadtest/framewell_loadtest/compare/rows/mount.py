"""A sequence played through `framewell mount`: one file after another, each read whole by one thread."""

import mmap
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from framewell import Flow
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, in_threads
from framewell_loadtest.compare.sides import expect, read_frames
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import S3_LIKE, CannotRun, Rig, Service, Shape, find_program
from framewell_loadtest.rig.process import Process, cpu_seconds, peak_resident

_2K_DPX = 2048 * 1556 * 4 + 8192
_RCLONE_STREAMS = ("--vfs-read-chunk-streams", "8", "--vfs-read-chunk-size", "2M")


class _Mount:
    """`command` takes the folder as its last argument."""

    def __init__(self, rig: Rig, command: Sequence[str], env: Mapping[str, str], footage: Footage) -> None:
        find_program("fusermount3", "Install fuse3.")
        if not Path("/dev/fuse").exists():
            raise CannotRun("There is no /dev/fuse.")
        home = rig.folder("mount")
        self._folder, self._footage, self._buffer = home / "folder", footage, mmap.mmap(-1, footage.size)
        self._folder.mkdir()
        ready = partial(os.path.ismount, self._folder)
        process = Process([*command, str(self._folder)], home / "mount.log", ready, {**os.environ, **env})
        rig.on_exit(process.stop)
        self._pid = process.pid

    def play(self, name: str, count: int, *services: Service, flags: int = 0) -> Measure:
        """The time includes listing the folder. The mount's processor time counts as the client's."""
        size, cpu = 0, -cpu_seconds(self._pid)
        with Stopwatch(*services) as watch:
            for path in sorted((self._folder / name).iterdir()):
                with os.fdopen(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file:
                    size += file.readinto(self._buffer)
        cpu += cpu_seconds(self._pid)
        expect(size, count * self._footage.size, "bytes")
        self._footage.check(count - 1, memoryview(self._buffer))
        rate, note = watch.rate(size), f"In {peak_resident(self._pid) / 1e6:.0f} MB."
        return Measure(rate.value, size, rate.client_cpu + cpu, rate.service_cpu, note)


class _Shot:
    """A stored sequence, and our mount."""

    def __init__(self, rig: Rig, service: Service, small: bool, count: int, *options: str) -> None:
        self.footage, self.count = (Footage(1_000_000), 4) if small else (Footage(_2K_DPX), count)
        flow = service.client().create_flow(rate=24, container="image/x-dpx")
        self.flow: Flow = self.footage.record(flow, range(self.count))
        command = [sys.executable, "-m", "framewell", "mount", "--url", service.url, *options]
        self._service, self._mount = service, _Mount(rig, command, {}, self.footage)

    def play(self, flags: int = 0) -> Measure:
        """Each run plays a new clip of the sequence, so the mount has none of it cached."""
        self.flow.clip(label=(label := secrets.token_hex(4)))
        return self._mount.play(label, self.count, self._service, flags=flags)


def _on_the_link(rig: Rig, small: bool, options: Sequence[str] = ()) -> Trial:
    rclone = find_program("rclone", "Install it, from conda-forge for one.")
    bucket, link = rig.distant_minio(Shape())
    shot, s3 = _Shot(rig, rig.serve(bucket.under("store")), small, 48), bucket.client()

    def put(number: int) -> None:
        s3.put_object(Bucket=bucket.name, Key=f"plain/shot/{number:06}.dpx", Body=shot.footage.file(number))

    in_threads(4, put, range(shot.count))
    command = [rclone, "mount", "--read-only", *options, f"far:{bucket.name}/plain"]
    theirs = _Mount(
        rig, command, bucket.as_rclone_remote("far") | {"RCLONE_CONFIG": os.devnull}, shot.footage
    )
    link.reshape(S3_LIKE)
    return Trial(shot.play, partial(theirs.play, "shot", shot.count))


def _from_a_folder(rig: Rig, small: bool, *, direct: bool = False, told: bool = False) -> Trial:
    """The baseline reads through the service, even where the mount is `told` of the store."""
    service = rig.serve(store := rig.folder("store"))
    shot = _Shot(rig, service, small, 120, *(["--store", str(store)] if told else []))
    play = partial(shot.play, os.O_DIRECT if direct else 0)
    return Trial(play, partial(read_frames, service, shot.flow, shot.footage, shot.count))


_WORK = "A 2K DPX sequence read in order through the mount, cold"
ROWS = [
    Row(
        "mount-link",
        "mount",
        f"{_WORK}, on the link",
        "`rclone mount`",
        "MB/s",
        at_least(3),
        _on_the_link,
        warm_up=False,
    ),
    Row(
        "mount-link-streams",
        "mount",
        f"{_WORK}, on the link",
        "`rclone mount` with 8 streams of 2 MiB",
        "MB/s",
        None,
        partial(_on_the_link, options=_RCLONE_STREAMS),
        warm_up=False,
    ),
    Row(
        "mount-folder",
        "mount",
        f"{_WORK}, from a folder",
        "the SDK's `read`",
        "MB/s",
        at_least(0.5),
        _from_a_folder,
    ),
    Row(
        "mount-folder-store",
        "mount",
        f"{_WORK}, from a folder, with `--store`",
        "the SDK's `read`, through the service",
        "MB/s",
        at_least(0.5),
        partial(_from_a_folder, told=True),
    ),
    Row(
        "mount-folder-direct",
        "mount",
        f"{_WORK}, from a folder, with `O_DIRECT`",
        "the SDK's `read`",
        "MB/s",
        None,
        partial(_from_a_folder, direct=True),
    ),
]
