"""Ranges as files: the wait for a header and for a seek, speed and memory. And the lag of live HLS."""

import random
import re
import time
from contextlib import closing
from datetime import datetime
from statistics import median
from urllib.parse import urljoin

from framewell_loadtest.compare.camera import LABEL, start_camera, start_recorder
from framewell_loadtest.compare.ingesting import ingest, prores
from framewell_loadtest.compare.long_recordings import build_recording
from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, at_most, in_threads
from framewell_loadtest.compare.sides import expect
from framewell_loadtest.footage import Corrupt
from framewell_loadtest.rig import S3_LIKE, Bucket, Rig
from framewell_loadtest.rig.process import peaks_resident, sampling_proportional

_SEEKS = 8
_PLAYERS = 50
_SEGMENT_SECONDS = 2


def _open_and_leave(url: str, path: str, start: int, size: int) -> float:
    """As a player asks: from `start` on, until it has enough. Returns the seconds to the first byte."""
    with closing(Connection(url)) as connection:
        began = time.perf_counter()
        reply = connection.open(path, {"Range": f"bytes={start}-"})
        first, waited = reply.read(1), time.perf_counter() - began
        expect(len(first + reply.read(size - 1)), size, "bytes")
        return waited


def _sizes(url: str, path: str) -> tuple[int, int]:
    """Of the index, and of the whole file."""
    with closing(Connection(url)) as connection:
        reply = connection.open(path, {"Range": "bytes=0-63"})
        start = reply.read()
        moov = int.from_bytes(start[:4])
        expect(start[moov + 4 : moov + 8] == b"moov", True, "as whether the index comes first")
        return moov + int.from_bytes(start[moov : moov + 4]), int(
            reply.headers["Content-Range"].split("/")[1]
        )


def _distant_hour(rig: Rig, small: bool) -> tuple[Bucket, str, list[float]]:
    """Also the places to seek to, as shares of its length."""
    seconds, near = 120 if small else 3600, rig.minio()
    places = [(n + 0.5) / _SEEKS for n in range(_SEEKS)]
    recording = build_recording(
        near, seconds, lambda at: any(-10 < at - p * seconds < 60 for p in [0, *places])
    )
    return near.through(rig.link(near.endpoint, S3_LIKE).url), f"/flows/{recording.id}/file.mp4", places


def _first_byte(rig: Rig, small: bool) -> Trial:
    bucket, path, _ = _distant_hour(rig, small)

    def ours() -> Measure:
        with Rig() as cold:
            service = cold.serve(bucket, workers=1)
            with Stopwatch(service) as watch:
                waited = _open_and_leave(service.url, path, 0, 64)
        return watch.measure(waited * 1000)

    return Trial(ours)


def _seek(rig: Rig, small: bool) -> Trial:
    bucket, path, places = _distant_hour(rig, small)

    def ours() -> Measure:
        with Rig() as cold:
            url = cold.serve(bucket, workers=1).url
            index, size = _sizes(url, path)
            waits = [_open_and_leave(url, path, index + int(p * (size - index)), 100_000) for p in places]
        return Measure(median(waits) * 1000, note=f"The slowest took {max(waits) * 1000:.0f} ms.")

    return Trial(ours)


def _prores(rig: Rig, small: bool) -> Trial:
    source = prores(rig, 2_000_000, "320x180") if small else prores(rig, 1_000_000_000, "1920x1080")
    service = rig.serve(rig.folder())
    path = f"/flows/{ingest(service, source, '--no-original')[0]['id']}/file.mov"
    with closing(Connection(service.url)) as connection, source.open("wb") as copy:
        size = sum(map(copy.write, connection.get(path)))
    nginx = rig.nginx(source.parent)

    def side(url: str, path: str, ours: bool) -> Measure:
        with closing(Connection(url)) as connection, Stopwatch(*[service] * ours) as watch:
            expect(sum(map(len, connection.get(path))), size, "bytes")
        return watch.rate(size)

    return Trial(lambda: side(service.url, path, True), lambda: side(nginx, f"/{source.name}", False))


def _players(rig: Rig, small: bool) -> Trial:
    store = rig.folder()
    recording = build_recording(store, 600 if small else 86400)
    service, path = rig.serve(store, workers=2), f"/flows/{recording.id}/file.mp4"

    def play(number: int) -> None:
        chance, (index, size) = random.Random(number), _sizes(service.url, path)
        with closing(Connection(service.url)) as connection:
            expect(sum(map(len, connection.get(path, {"Range": f"bytes=0-{index - 1}"}))), index, "bytes")
        for _ in range(2 if small else 10):
            _open_and_leave(service.url, path, chance.randrange(index, size - 2_000_000), 2_000_000)

    def ours() -> Measure:
        idle = sum(peaks_resident(service.pid))
        with Stopwatch(service) as watch, sampling_proportional(service.pid) as proportional:
            in_threads(_PLAYERS, play, range(_PLAYERS))
        peaks = peaks_resident(service.pid)
        note = (
            f"{idle / 1e6:.0f} MB before, and {max(peaks) / 1e6:.0f} MB in the largest process. "
            f"Their summed PSS peaked at {max(proportional) / 1e6:.0f} MB. "
            f"{recording.frames:,} frames; {watch.seconds:.0f} s in all."
        )
        return watch.measure(sum(peaks) / 1e6, note=note)

    return Trial(ours)


def _live(rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.distant_minio()[0], workers=1)
    start_recorder(rig, service, start_camera(rig), "--segment", f"{_SEGMENT_SECONDS}s")
    [flow] = service.client().flows(label=LABEL)
    index = f"/flows/{flow.id}/hls/index.m3u8"

    def ours() -> Measure:
        with closing(Connection(service.url)) as connection:

            def get(path: str) -> bytes:
                return connection.open(path).read()

            main = get(index).decode()
            playlists = [urljoin(index, name) for name in (main.split()[-1], *re.findall('URI="(.*)"', main))]
            newest, lags, until = (
                dict.fromkeys(playlists, ("", 0.0)),
                [],
                time.monotonic() + (3 if small else 20),
            )
            while time.monotonic() < until:
                for playlist in playlists:
                    *_, date, length, name = get(playlist).decode().split()
                    if not name.endswith(".m4s"):
                        raise Corrupt("The playlist of a running recording has ended.")
                    if name != newest[playlist][0]:
                        get(urljoin(playlist, name))
                        start = datetime.fromisoformat(date.partition(":")[2]).timestamp()
                        if newest[playlist][0]:
                            lags.append(time.time() - newest[playlist][1])
                        newest[playlist] = name, start + float(length[8:-1])
                time.sleep(0.1)
        worst = max([*lags, *(time.time() - end for _, end in newest.values())])
        return Measure(worst / _SEGMENT_SECONDS, note=f"{worst:.1f} s. A player adds its own buffer.")

    return Trial(ours)


_HOUR = "an hour of H.264 and AAC as `file.mp4`, S3 at 30 ms"
ROWS = [
    Row(
        "files-first-byte",
        "files",
        f"First byte of {_HOUR}, from a new service and an empty Redis",
        "",
        "ms",
        at_most(1000),
        _first_byte,
        warm_up=False,
    ),
    Row(
        "files-seek",
        "files",
        f"First byte after a seek in {_HOUR}, to media not read before",
        "",
        "ms",
        at_most(150),
        _seek,
        warm_up=False,
        runs=1,
    ),
    Row(
        "files-prores",
        "files",
        "Reading 1 GB of ProRes as `file.mov`, from a folder, on one connection",
        "nginx with the same file",
        "MB/s",
        at_least(0.5),
        _prores,
    ),
    Row(
        "files-memory",
        "files",
        "Peak resident size of all processes of a service with two workers, "
        f"while {_PLAYERS} players open and seek in 24 hours of H.264 and AAC",
        "",
        "MB",
        at_most(500),
        _players,
        warm_up=False,
        runs=1,
    ),
    Row(
        "files-live-hls",
        "files",
        "Live HLS of an RTSP camera, S3 at 30 ms: the greatest age of the newest media "
        f"that a client has fetched, in {_SEGMENT_SECONDS} s segments",
        "",
        "segments",
        at_most(3),
        _live,
        warm_up=False,
        runs=1,
    ),
]
