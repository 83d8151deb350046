"""A folder store: against nginx, and against a program that writes files."""

import json
import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from framewell import Flow
from framewell_loadtest.compare.plain_http import Checked, Connection, get_all, get_checked, put_all
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, in_threads
from framewell_loadtest.compare.sides import (
    LARGE,
    LARGE_THREADS,
    RATE,
    confirm_and_destroy,
    expect,
    is_media,
    large_scale,
    read_frames,
    remove_files,
    write_frames,
)
from framewell_loadtest.compare.wrk import Wrk
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import CannotRun, Rig, Service

# Several times what the service may cache.
_WORKING_SET = 400_000_000
_PASSES = 8
_DIRECT_SET = 1_500_000_000


def _paths(flow: Flow, count: int) -> list[str]:
    return [f"/flows/{flow.id}/frames/{flow.timestamp_of(n)}" for n in range(count)]


def _served(footage: Footage, count: int, rig: Rig, *, unpaced: bool = True) -> tuple[Service, Flow, str]:
    """The same frames in a flow, and as files at the URL of an nginx."""
    root = rig.folder("files")
    nginx, service = rig.nginx(root, unpaced=unpaced), rig.serve(rig.folder())
    flow = footage.record(service.client().create_flow(rate=RATE), range(count))
    for number in range(count):
        (root / str(number)).write_bytes(footage.frame(number))
    return service, flow, nginx


def _get_large(url: str, paths: list[str], *watched: Service) -> Measure:
    with Stopwatch(*watched) as watch:
        get_all(url, paths, LARGE, LARGE_THREADS)
    return watch.rate(len(paths) * LARGE)


def _get(size: int, rig: Rig, small: bool, *, unpaced: bool = True) -> Trial:
    footage, count = Footage(size), 2 if small else _WORKING_SET // size
    service, flow, nginx = _served(footage, count, rig, unpaced=unpaced)

    def side(url: str, paths: list[str], *watched: Service) -> Callable[[], Measure]:
        with closing(Connection(url)) as connection:
            footage.check_pieces(count - 1, connection.get(paths[-1]))

        def many(wrk: Wrk) -> Measure:
            with Stopwatch(*watched) as watch:
                requests, seconds = wrk.run()
            return watch.measure(requests * size / seconds / 1e6, requests * size)

        if size == LARGE:
            return partial(_get_large, url, paths * (1 if small else _PASSES), *watched)
        return partial(many, Wrk.reading(rig.folder("wrk"), url, paths))

    return Trial(
        side(service.url, _paths(flow, count), service), side(nginx, [f"/{n}" for n in range(count)])
    )


def _get_signed(rig: Rig, small: bool) -> Trial:
    """As the SDK reads a large frame. Our side asks where the frames are, and its client checks each CRC."""
    footage, count, passes = Footage(LARGE), *((2, 1) if small else (_WORKING_SET // LARGE, _PASSES))
    service, flow, nginx = _served(footage, count, rig)

    def ours() -> Measure:
        with Stopwatch(service) as watch:
            with closing(Connection(service.url)) as connection:
                listing = b"".join(map(bytes, connection.get(f"/flows/{flow.id}/frames?presigned=true")))
            ranges = [
                Checked(frame["url"].removeprefix(service.url), frame["offset"], frame["crc32c"])
                for frame in json.loads(listing)
            ]
            get_checked(service.url, ranges * passes, LARGE, LARGE_THREADS)
        return watch.rate(len(ranges) * LARGE * passes)

    return Trial(ours, partial(_get_large, nginx, [f"/{n}" for n in range(count)] * passes))


def _read_directly(size: int, rig: Rig, small: bool) -> Trial:
    """The baseline reads each file whole, in order, into a buffer that it uses again."""
    footage, count = Footage(size), 2 if small else _DIRECT_SET // size
    root, store = rig.folder("files"), rig.folder()
    service = rig.serve(store)
    flow = footage.record(service.client(store=store).create_flow(rate=RATE), range(count))
    files, buffer = [root / str(number) for number in range(count)], bytearray(size)
    for number, path in enumerate(files):
        path.write_bytes(footage.frame(number))

    def theirs() -> Measure:
        read = 0
        with Stopwatch() as watch:
            for path in files:
                with path.open("rb", buffering=0) as file:
                    read += file.readinto(buffer)
        expect(read, count * size, "bytes")
        footage.check(count - 1, memoryview(buffer))
        return watch.rate(read)

    return Trial(partial(read_frames, service, flow, footage, count), theirs)


def _put(rig: Rig, small: bool) -> Trial:
    footage, count = large_scale(small)
    count *= 1 if small else 2
    root, store = rig.folder("files"), rig.folder()
    nginx, service = rig.nginx(root), rig.serve(store)
    client = service.client()

    def timed(url: str, paths: list[str], *watched: Service) -> Measure:
        with Stopwatch(*watched) as watch:
            put_all(url, [(path, footage.frame(n)) for n, path in enumerate(paths)], LARGE_THREADS)
        return watch.rate(count * footage.size)

    def ours() -> Measure:
        flow = client.create_flow(rate=RATE)
        measure = timed(service.url, _paths(flow, count), service)
        confirm_and_destroy(flow, footage, count)
        remove_files(store, is_media)
        return measure

    def theirs() -> Measure:
        measure = timed(nginx, [f"/{n}" for n in range(count)])
        footage.check(count - 1, (root / str(count - 1)).read_bytes())
        remove_files(root, bool)
        return measure

    return Trial(ours, theirs)


def _file_system(folder: Path) -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""


def _durable(rig: Rig, small: bool) -> Trial:
    footage, count = Footage(1_000_000), 10 if small else 400
    root, store = rig.folder("files", on_disk=True), rig.folder(on_disk=True)
    if _file_system(root) in ("tmpfs", "ramfs") and not small:
        raise CannotRun(f"{rig.disk} is in memory, where fsync does nothing. Give --disk a folder on a disk.")
    service = rig.serve(store)
    client = service.client()

    def write_file(number: int) -> None:
        with (root / str(number)).open("wb") as file:
            file.write(footage.frame(number))
            file.flush()
            os.fsync(file.fileno())

    def ours() -> Measure:
        measure = write_frames(service, client, footage, count)
        remove_files(store, is_media)
        return measure

    def theirs() -> Measure:
        with Stopwatch() as watch:
            in_threads(4, write_file, range(count))
        remove_files(root, bool)
        return watch.rate(count * footage.size)

    return Trial(ours, theirs)


def _row(
    name: str, work: str, baseline: str, target: float | None, prepare: Callable[[Rig, bool], Trial]
) -> Row:
    return Row(
        f"folder-{name}", "folder", work, baseline, "MB/s", at_least(target) if target else None, prepare
    )


ROWS = [
    _row("get-50mb", "`GET` 50 MB frames", "nginx", None, partial(_get, LARGE)),
    _row(
        "get-50mb-stock",
        "`GET` 50 MB frames",
        "nginx with the machine's own TCP settings",
        0.9,
        partial(_get, LARGE, unpaced=False),
    ),
    _row(
        "get-50mb-signed",
        "`GET` 50 MB frames by signed URL, checked by the client",
        "nginx, unchecked",
        0.9,
        _get_signed,
    ),
    _row("get-1mb", "`GET` 1 MB frames", "nginx", 0.6, partial(_get, 1_000_000)),
    _row("get-100kb", "`GET` 100 KB frames", "nginx", 0.15, partial(_get, 100_000)),
    *(
        _row(
            f"direct-{megabytes}mb",
            f"The SDK reads {megabytes} MB frames in order, with `store=`",
            "reading the files",
            0.6,
            partial(_read_directly, megabytes * 1_000_000),
        )
        for megabytes in (1, 50)
    ),
    _row("put-50mb", "`PUT` 50 MB frames", "nginx WebDAV", 0.7, _put),
    _row("durable", "Write 1 MB frames to a disk", "a file and an fsync each, 4 threads", 1, _durable),
]
