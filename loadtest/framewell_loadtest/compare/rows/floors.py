"""What a bare program reaches in the place of ours. No change to Framewell can take a row much past that."""

import subprocess
from functools import partial
from urllib.parse import urlsplit

from framewell.model.crc import crc32c
from framewell_loadtest.compare import bare_server
from framewell_loadtest.compare.js_package import js_package
from framewell_loadtest.compare.plain_http import Checked, get_all, get_checked
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, in_threads
from framewell_loadtest.compare.sides import LARGE_THREADS, RATE, Objects, large_scale, read_frames
from framewell_loadtest.compare.wrk import Wrk
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig, Service, find_program


def _files(rig: Rig, footage: Footage, count: int) -> tuple[str, str, list[str]]:
    """A folder, an nginx that serves it, and the paths."""
    root = rig.folder("files")
    for number in range(count):
        (root / str(number)).write_bytes(footage.frame(number))
    return str(root), rig.nginx(root), [f"/{number}" for number in range(count)]


def _get_small(rig: Rig, small: bool) -> Trial:
    footage = Footage(1_000_000)
    root, nginx, paths = _files(rig, footage, 2 if small else 400)
    bare = bare_server.start(rig, root, footage.size)

    def run(wrk: Wrk, *watched: Service) -> Measure:
        with Stopwatch(*watched) as watch:
            requests, seconds = wrk.run()
        return watch.measure(requests * footage.size / seconds / 1e6, requests * footage.size)

    ours, theirs = (Wrk.reading(rig.folder("wrk"), url, paths) for url in (bare.url, nginx))
    return Trial(partial(run, ours, bare), partial(run, theirs))


def _get_signed(rig: Rig, small: bool) -> Trial:
    footage, count, passes = large_scale(small)[0], *((2, 1) if small else (8, 8))
    _, nginx, paths = _files(rig, footage, count)
    ranges = [Checked(path, 0, crc32c(footage.frame(number))) for number, path in enumerate(paths)]

    def run(checked: bool) -> Measure:
        with Stopwatch() as watch:
            if checked:
                get_checked(nginx, ranges * passes, footage.size, LARGE_THREADS)
            else:
                get_all(nginx, paths * passes, footage.size, LARGE_THREADS)
        return watch.rate(count * passes * footage.size)

    return Trial(partial(run, True), partial(run, False))


def _read_bucket(rig: Rig, small: bool, *, node: bool) -> Trial:
    bucket, (footage, count) = rig.minio(), large_scale(small)
    service = rig.serve(bucket)
    client = service.client()
    flow = footage.record(client.create_flow(rate=RATE), range(count))
    urls = [one["url"] for one in client.request("GET", f"/flows/{flow.id}/frames?presigned=true")]
    # An object has a few bytes before its frame.
    size = bucket.client().head_object(Bucket=bucket.name, Key=urlsplit(urls[0]).path.split("/", 2)[2])

    def in_node() -> Measure:
        program = find_program("node", "Install Node 20 or later."), js_package() / "bench/bare-read.js"
        seconds = subprocess.check_output([*program, str(footage.size), *urls], timeout=120)
        return Measure(count * footage.size / float(seconds) / 1e6)

    def in_python() -> Measure:
        with Stopwatch() as watch:
            paths = [url.removeprefix(bucket.endpoint) for url in urls]
            get_all(bucket.endpoint, paths, size["ContentLength"], LARGE_THREADS)
        return watch.rate(count * footage.size)

    if node:
        return Trial(in_node, partial(read_frames, service, flow, footage, count))
    objects = Objects(bucket, footage)
    in_threads(LARGE_THREADS, objects.upload_fileobj, range(count))
    return Trial(in_python, partial(objects.time, objects.download_fileobj, LARGE_THREADS, count))


ROWS = [
    Row(f"floor-{name}", "floor", work, baseline, "MB/s", None, prepare)
    for name, work, baseline, prepare in (
        ("folder-get-1mb", "A bare server reads, checks and sends 1 MB files", "nginx", _get_small),
        ("folder-get-50mb-signed", "nginx, with a client that checks", "nginx, unchecked", _get_signed),
        (
            "s3-read-50mb",
            "Bare sockets read 50 MB objects, and keep and check nothing",
            "`download_fileobj`, 4 at a time",
            partial(_read_bucket, node=False),
        ),
        (
            "js-read-50mb",
            "Bare sockets in Node read 50 MB objects into new buffers, unchecked",
            "the Python SDK",
            partial(_read_bucket, node=True),
        ),
    )
]
