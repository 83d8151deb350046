"""Media files: ingest against FFmpeg's copy, and random pictures against seeking in one file."""

import random
import shutil
import statistics
import subprocess
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import urllib3

from framewell_loadtest.compare.ingesting import ffmpeg, ingest, prores, remove_large_files
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, at_most, in_threads
from framewell_loadtest.footage import Corrupt
from framewell_loadtest.rig import CannotRun, Rig, Service

_RATE = 25
_H264 = "-c:v libx264 -preset veryfast -g 50 -sc_threshold 0 -b:v 1M"
_READERS = 16


def _confirm_and_remove(service: Service, report: dict[str, Any], source: Path, store: Path) -> None:
    flow = service.client().flow(report["id"])
    if flow.summary().bytes < 0.95 * source.stat().st_size:
        raise Corrupt("The ingest stored fewer bytes than the file holds.")
    flow.destroy()
    remove_large_files(store)


def _ingest_speed(words: list[str], rig: Rig, small: bool) -> Trial:
    source = prores(rig, 2_000_000, "320x180") if small else prores(rig, 1_000_000_000, "1920x1080")
    store, copy = rig.folder("store", on_disk=True), rig.folder("copy", on_disk=True) / "copy.mov"
    service, size = rig.serve(store), source.stat().st_size

    def ours() -> Measure:
        with Stopwatch(service) as watch:
            report, peak = ingest(service, source, *words)
        _confirm_and_remove(service, report, source, store)
        return watch.measure(size / watch.seconds / 1e6, size, f"{peak:.0f} MB resident at most.")

    def baseline() -> Measure:
        with Stopwatch() as watch:
            ffmpeg("-i", source, "-c", "copy", copy)
            subprocess.run(["sync", copy], check=True)
        copy.unlink()
        return watch.rate(size)

    return Trial(ours, baseline)


def _ingest_memory(size: int, rig: Rig, small: bool) -> Trial:
    store = rig.folder("store", on_disk=True)
    if not small and shutil.disk_usage(store).free < 3 * size:
        raise CannotRun(f"It needs {3 * size // 10**9} GB free in {store.parent}.")
    source = prores(rig, size // 1000 if small else size, "320x180" if small else "1920x1080", on_disk=True)
    service = rig.serve(store)

    def ours() -> Measure:
        with Stopwatch(service) as watch:
            report, peak = ingest(service, source)
        _confirm_and_remove(service, report, source, store)
        return watch.measure(peak, source.stat().st_size)

    return Trial(ours)


def _random_pictures(rig: Rig, small: bool) -> Trial:
    import av  # slow to import

    from framewell.media.ingest import ingest_media

    seconds, count, folder = 8 if small else 3600, 8 if small else 96, rig.folder("h264")
    card = f"testsrc2=s={'160x96' if small else '640x360'}:r={_RATE}:d=4"
    ffmpeg("-f", "lavfi", "-i", card, *_H264.split(), folder / "seed.mp4")
    loop = "-stream_loop", seconds // 4 - 1, "-i", folder / "seed.mp4"
    ffmpeg(*loop, "-c", "copy", "-movflags", "faststart", folder / "hour.mp4")
    bucket, _ = rig.distant_minio()
    service, s3 = rig.serve(bucket), bucket.client()
    s3.upload_file(str(folder / "hour.mp4"), bucket.name, "hour.mp4")
    url = s3.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "hour.mp4"})
    stored = ingest_media(service.client(), folder / "hour.mp4").flow
    assert stored
    flow = service.client(concurrency=_READERS).flow(stored.id)
    with av.open(folder / "seed.mp4") as seed:
        expected = [picture.to_ndarray() for picture in seed.decode(video=0)]

    def seek(number: int) -> Any:
        with av.open(url) as file:
            stream = file.streams.video[0]
            assert stream.time_base
            wanted = round(Fraction(number, _RATE) / stream.time_base)
            file.seek(wanted, stream=stream)
            return next(picture for picture in file.decode(stream) if picture.pts == wanted)

    def side(ours: bool, draws: random.Random) -> Measure:
        numbers = draws.sample(range(seconds * _RATE), count)
        with Stopwatch(*[service] * ours) as watch:
            found = (
                flow.pictures(map(flow.timestamp_of, numbers))
                if ours
                else in_threads(_READERS, seek, numbers)
            )
            pictures = list(found)
        for number, picture in zip(numbers, pictures, strict=True):
            if (picture.to_ndarray() != expected[number % len(expected)]).any():
                raise Corrupt(f"Picture {number} is not the one in the file.")
        return watch.measure(count / watch.seconds)

    return Trial(partial(side, True, random.Random(1)), partial(side, False, random.Random(1)))


def _picture_steps(width: int | None, rig: Rig, small: bool) -> Trial:
    source = prores(rig, 2_000_000, "320x180") if small else prores(rig, 50_000_000, "1920x1080")
    service = rig.serve(rig.folder("store"))
    flow = service.client().flow(ingest(service, source)[0]["id"])
    query = f"?width={width}" if width else ""
    urls = [f"{service.url}/flows/{flow.id}/pictures/{info.timestamp}.jpg{query}" for info in flow.frames()]
    http = urllib3.PoolManager()

    def step(url: str) -> float:
        with Stopwatch() as watch:
            reply = http.request("GET", url)
        if not reply.data.startswith(b"\xff\xd8"):
            raise Corrupt(f"A picture was answered with {reply.status}, and is no JPEG.")
        return watch.seconds * 1000

    return Trial(lambda: Measure(statistics.median(map(step, urls[:50]))))


ROWS = [
    *(
        Row(
            name,
            "media",
            f"`{' '.join(['framewell ingest', *words])}` of 1 GB of ProRes, to a folder on disk",
            "`ffmpeg -c copy`, then `sync`",
            "MB/s",
            at_least(0.5),
            partial(_ingest_speed, words),
        )
        for name, words in (("media-ingest", []), ("media-ingest-frames", ["--no-original"]))
    ),
    *(
        Row(
            f"media-memory-{gigabytes}gb",
            "media",
            f"Peak resident size of `framewell ingest`, {gigabytes} GB of ProRes",
            "",
            "MB",
            at_most(500),
            partial(_ingest_memory, gigabytes * 10**9),
            warm_up=False,
            runs=1,
        )
        for gigabytes in (1, 10)
    ),
    Row(
        "media-pictures",
        "media",
        f"Random pictures from an hour of 360p H.264 with 2 s GOPs, S3 at 30 ms, {_READERS} at a time",
        "PyAV opens and seeks the file by its signed URL, for each picture",
        "pictures/s",
        at_least(3),
        _random_pictures,
    ),
    *(
        Row(
            name,
            "media",
            f"Step through HD ProRes by `pictures/{{ts}}.jpg`, {size}, from a folder: the median step",
            "",
            "ms",
            at_most(100),
            partial(_picture_steps, width),
        )
        for name, width, size in (("media-step", None, "at full size"), ("media-step-960", 960, "960 wide"))
    ),
]
