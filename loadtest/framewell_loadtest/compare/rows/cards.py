"""Cards and data sets: what `ingest --recursive` costs in room, time, requests and memory."""

import os
import shutil
import struct
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from framewell_loadtest.compare.ingesting import ffmpeg, ingest, prores, remove_large_files
from framewell_loadtest.compare.row import (
    Bound,
    Measure,
    Row,
    Stopwatch,
    Trial,
    at_least,
    at_most,
    in_threads,
)
from framewell_loadtest.compare.sides import SMALL_THREADS, expect
from framewell_loadtest.rig import CannotRun, Rig, Shape

_SOUND = "-f lavfi -i anoisesrc=r=48000:a=0.3 -ac 2"
_PICTURES = "-f lavfi -i testsrc2=s={picture}:r=25,noise=alls=12:allf=t"
_H264 = "-c:v libx264 -preset ultrafast -g 25 -bf 2"
_CARDS = {
    "a.mov": f"{_PICTURES} {_SOUND} -t 2 -c:v prores -profile:v 0 -c:a pcm_s24le",
    "a.mp4": f"{_PICTURES} {_SOUND} -t 4 {_H264} -b:v 20M -c:a aac",
    "a.mxf": f"{_PICTURES} {_SOUND} -t 4 {_H264} -b:v 35M -c:a pcm_s24le",
    "a.wav": f"{_SOUND} -t 60 -c:a pcm_s24le",
    "a.%04d.dpx": f"{_PICTURES} -t 0.4 -pix_fmt gbrp10le",
}
_CLIP = f"{_PICTURES} {_SOUND} -t 4 {_H264} -b:v 1270k -minrate 1270k -maxrate 1270k -bufsize 300k -c:a aac"


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _card_of(rig: Rig, clip: Path, count: int) -> Path:
    card = rig.folder("card")
    for number in range(count):
        os.link(clip, card / f"C{number:04}{clip.suffix}")
    return card


def _room(rig: Rig, small: bool) -> Trial:
    service = rig.serve(store := rig.folder("store"))

    def ours() -> Measure:
        ratios = {}
        for name, recipe in _CARDS.items():
            card, before = rig.folder("card"), _size(store)
            ffmpeg(*recipe.format(picture="160x96" if small else "1280x720").split(), card / name)
            ingest(service, card, "--recursive", "--verify")
            ratios[name.rpartition(".")[2].upper()] = (_size(store) - before) / _size(card)
        return Measure(max(ratios.values()), note=", ".join(f"{kind} {r:.4f}" for kind, r in ratios.items()))

    return Trial(ours)


def _large_clips(rig: Rig, small: bool) -> Trial:
    card = _card_of(rig, prores(rig, 2_000_000, "320x180") if small else prores(rig, 10**9, "1920x1080"), 4)
    store, copy = rig.folder("store", on_disk=True), rig.folder("copy", on_disk=True) / "card"
    service, size = rig.serve(store), _size(card)

    def ours() -> Measure:
        with Stopwatch(service) as watch:
            report, peak = ingest(service, card, "--recursive")
        expect(len(report["flows"]), 4, "flows")
        remove_large_files(store)
        return watch.measure(size / watch.seconds / 1e6, size, f"{peak:.0f} MB resident at most.")

    def baseline() -> Measure:
        with Stopwatch() as watch:
            subprocess.run(["cp", "-r", card, copy], check=True)
            subprocess.run(["sync", copy, *copy.iterdir()], check=True)
        shutil.rmtree(copy)
        return watch.rate(size)

    return Trial(ours, baseline)


def _short_clips(rig: Rig, small: bool) -> tuple[Path, int]:
    ffmpeg(*_CLIP.format(picture="640x360").split(), clip := rig.folder("clip") / "clip.mp4")
    return _card_of(rig, clip, count := 4 if small else 200), count


def _clip_requests(rig: Rig, small: bool) -> Trial:
    (card, count), (bucket, link) = _short_clips(rig, small), rig.distant_minio(Shape())
    service = rig.serve(bucket)

    def ours() -> Measure:
        before = link.traffic()
        with Stopwatch(service) as watch:
            expect(len(ingest(service, card, "--recursive")[0]["flows"]), 2 * count, "flows")
        after = link.traffic()
        writes = (after.writes - before.writes) / count
        note = f"{writes:.1f} are writes. A clip has {_size(card) // count:,} bytes."
        return watch.measure((after.requests - before.requests) / count, _size(card), note)

    return Trial(ours)


def _clip_speed(rig: Rig, small: bool) -> Trial:
    (card, count), bucket = _short_clips(rig, small), rig.minio()
    service, s3, plain, size = (
        rig.serve(bucket.under("store")),
        bucket.client(),
        bucket.under("plain"),
        _size(card),
    )

    def ours() -> Measure:
        with Stopwatch(service) as watch:
            report, _ = ingest(service, card, "--recursive")
        expect(len(report["flows"]), 2 * count, "flows")
        return watch.rate(size)

    def put(path: Path) -> None:
        s3.put_object(Bucket=bucket.name, Key=f"{plain.prefix}/{path.name}", Body=path.read_bytes())

    def baseline() -> Measure:
        with Stopwatch() as watch:
            in_threads(SMALL_THREADS, put, card.iterdir())
        plain.remove(bool)
        return watch.rate(size)

    return Trial(ours, baseline)


def _huge_file(gigabytes: int, rig: Rig, small: bool) -> Path:
    """Silence in eight channels, as a sparse RF64 file. The store holds it at its full size."""
    card, size = rig.folder("card", on_disk=True), 4_800_000 if small else gigabytes * 10**9 // 24 * 24
    if shutil.disk_usage(card).free < size * 1.2:
        raise CannotRun(f"It needs {size * 1.2 / 1e9:.0f} GB free in {card.parent}.")
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, size + 72, size, size // 24, 0)
    format = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 8, 96_000, 96_000 * 24, 24, 24)
    with (card / "long.wav").open("wb") as file:
        file.truncate(
            file.write(b"RF64\xff\xff\xff\xffWAVE" + sizes + format + b"data\xff\xff\xff\xff") + size
        )
    return card


def _many_files(rig: Rig, small: bool) -> Path:
    """One in ten is a numbered still."""
    card = rig.folder("card")
    for number in range(100 if small else 100_000):
        (folder := card / f"part{number // 1000}").mkdir(exist_ok=True)
        (folder / f"sample.{number:06}.{'json' if number % 10 else 'dpx'}").write_bytes(os.urandom(2000))
    return card


def _memory(make: Callable[[Rig, bool], Path], words: list[str], rig: Rig, small: bool) -> Trial:
    card, service = make(rig, small), rig.serve(rig.folder("store", on_disk=True))

    def ours() -> Measure:
        with Stopwatch(service) as watch:
            report, peak = ingest(service, card, "--recursive", *words)
        expect(len(report["flows"]), len(list(card.iterdir())), "flows")
        return watch.measure(peak, _size(card), f"It took {watch.seconds:.0f} s.")

    return Trial(ours)


def _once(name: str, work: str, unit: str, target: Bound, prepare: Callable[[Rig, bool], Trial]) -> Row:
    return Row(f"card-{name}", "cards", work, "", unit, target, prepare, warm_up=False, runs=1)


ROWS = [
    _once(
        "size",
        "Store size over a card's own: the worst of MOV, MP4, MXF, WAV and DPX",
        "×",
        at_most(1.03),
        _room,
    ),
    Row(
        "card-large",
        "cards",
        "A card of four 1 GB ProRes clips, to a folder on disk",
        "`cp -r`, then `sync`",
        "MB/s",
        at_least(0.6),
        _large_clips,
    ),
    _once(
        "clip-requests",
        "Store requests for each of 200 clips of 700 KB with sound, to MinIO",
        "requests",
        at_most(20),
        _clip_requests,
    ),
    Row(
        "card-clips",
        "cards",
        "200 clips of 700 KB with sound, to MinIO",
        f"boto3 `put_object`, {SMALL_THREADS} threads",
        "MB/s",
        at_least(0.15),
        _clip_speed,
    ),
    *(
        _once(
            f"memory-{gigabytes}gb",
            f"Peak resident size of `ingest`, for a WAV file of {gigabytes} GB",
            "MB",
            at_most(500),
            partial(_memory, partial(_huge_file, gigabytes), []),
        )
        for gigabytes in (3, 10, 50)
    ),
    _once(
        "memory-tree",
        "Peak resident size of `ingest --verify`, for 100,000 files of 2 KB",
        "MB",
        at_most(500),
        partial(_memory, _many_files, ["--verify"]),
    ),
]
