"""MinIO on loopback: against boto3, against a native client, and proxied against direct."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least, in_threads
from framewell_loadtest.compare.sides import (
    LARGE_THREADS,
    RATE,
    SMALL_THREADS,
    Objects,
    Side,
    expect,
    fastest,
    is_media,
    large_scale,
    read_frames,
    write_frames,
)
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Bucket, CannotRun, Rig, Service

# Each side moves data for about a second, and rates are compared. Ours exceeds the service's cache.
_OUR_FRAMES = {4_000: 50_000, 100_000: 5_000}
_THEIR_FRAMES = 400
_RANDOM_FRAMES = 1_000


def _small_scale(size: int, small: bool) -> tuple[Footage, int, int]:
    return Footage(size), *((200, 16) if small else (_OUR_FRAMES[size], _THEIR_FRAMES))


def _our_writes(bucket: Bucket, service: Service, footage: Footage, count: int, transfer: str) -> Side:
    client = service.client(transfer=transfer)

    def run() -> Measure:
        measure = write_frames(service, client, footage, count)
        bucket.remove(is_media)
        return measure

    return run


def _our_reads(service: Service, footage: Footage, count: int, transfer: str) -> Side:
    flow = footage.record(service.client().create_flow(rate=RATE), range(count))
    return partial(read_frames, service, service.client(transfer=transfer).flow(flow.id), footage, count)


def _write_small(size: int, rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    footage, ours, theirs = _small_scale(size, small)
    objects = Objects(bucket, footage)
    return Trial(
        _our_writes(bucket, rig.serve(bucket), footage, ours, "auto"),
        partial(objects.time_writes, objects.put_object, SMALL_THREADS, theirs),
    )


def _their_small_reads(bucket: Bucket, footage: Footage, count: int) -> Side:
    objects = Objects(bucket, footage)
    in_threads(SMALL_THREADS, objects.put_object, range(count))
    return partial(objects.time, objects.get_object, SMALL_THREADS, count)


def _read_small(size: int, rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    footage, ours, theirs = _small_scale(size, small)
    service = rig.serve(bucket)
    return Trial(_our_reads(service, footage, ours, "auto"), _their_small_reads(bucket, footage, theirs))


def _read_random(rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    service = rig.serve(bucket)
    footage, stored, theirs = _small_scale(100_000, small)
    flow = footage.record(service.client().create_flow(rate=RATE), range(stored))
    chance = random.Random(0)

    def ours() -> Measure:
        # No two frames are adjacent, so the SDK cannot merge their reads into one request.
        numbers = chance.sample(range(0, stored, 2), min(_RANDOM_FRAMES, stored // 4))
        with Stopwatch(service) as watch:
            frames = flow.get_many(map(flow.timestamp_of, numbers))
        for number, frame in zip(numbers, frames, strict=True):
            footage.check(number, frame.data)
        return watch.rate(len(frames) * footage.size)

    return Trial(ours, _their_small_reads(bucket, footage, theirs))


def _write_large(rig: Rig, small: bool, *, tls: bool = False) -> Trial:
    bucket = rig.minio(tls=tls)
    footage, count = large_scale(small)
    objects = Objects(bucket, footage)
    return Trial(
        _our_writes(bucket, rig.serve(bucket), footage, count, "direct"),
        partial(objects.time_writes, objects.upload_fileobj, LARGE_THREADS, count),
    )


def _read_large(rig: Rig, small: bool, *, tls: bool = False) -> Trial:
    bucket = rig.minio(tls=tls)
    footage, count = large_scale(small)
    objects = Objects(bucket, footage)
    in_threads(LARGE_THREADS, objects.upload_fileobj, range(count))
    return Trial(
        _our_reads(rig.serve(bucket), footage, count, "direct"),
        partial(objects.time, objects.download_fileobj, LARGE_THREADS, count),
    )


def _write_proxied(rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    side = partial(_our_writes, bucket, rig.serve(bucket), *large_scale(small))
    return Trial(side("proxy"), side("direct"))


def _read_proxied(rig: Rig, small: bool) -> Trial:
    side = partial(_our_reads, rig.serve(rig.minio()), *large_scale(small))
    return Trial(side("proxy"), side("direct"))


def _obstore(bucket: Bucket) -> Any:
    try:
        from obstore.store import S3Store
    except ImportError:
        raise CannotRun("The native baseline needs obstore: pip install 'framewell[bench]'.") from None
    return S3Store(
        bucket.name,
        endpoint=bucket.endpoint,
        access_key_id=bucket.access_key,
        secret_access_key=bucket.secret_key,
        region="us-east-1",
        unsigned_payload=True,
        client_options={"allow_http": True},
    )


def _write_native(rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    store, (footage, count) = _obstore(bucket), large_scale(small)
    objects, body = Objects(bucket, footage), bytes(footage.frame(0))

    def way(**options: Any) -> Side:
        def put(number: int) -> None:
            store.put(objects.key(number), body, **options)

        return partial(objects.time_writes, put, LARGE_THREADS, count)

    ways = {"One request a frame": way(use_multipart=False), "Multipart": way(chunk_size=8 << 20)}
    return Trial(_our_writes(bucket, rig.serve(bucket), footage, count, "direct"), fastest(ways))


def _read_native(rig: Rig, small: bool) -> Trial:
    bucket = rig.minio()
    store, (footage, count) = _obstore(bucket), large_scale(small)
    objects, body = Objects(bucket, footage), bytes(footage.frame(0))
    in_threads(LARGE_THREADS, lambda n: store.put(objects.key(n), body, use_multipart=False), range(count))
    starts = list(range(0, footage.size, 8 << 20))

    def whole(number: int) -> None:
        expect(len(store.get(objects.key(number)).bytes()), footage.size, "bytes")

    def ranges(number: int) -> None:
        parts = store.get_ranges(
            objects.key(number), starts=starts, ends=[*starts[1:], footage.size], coalesce=0
        )
        expect(sum(map(len, parts)), footage.size, "bytes")

    ways: dict[str, Side] = {
        "One request a frame": partial(objects.time, whole, LARGE_THREADS, count),
        "Ranges": partial(objects.time, ranges, LARGE_THREADS, count),
    }
    return Trial(_our_reads(rig.serve(bucket), footage, count, "direct"), fastest(ways))


def _row(
    name: str, work: str, baseline: str, target: float | None, prepare: Callable[[Rig, bool], Trial]
) -> Row:
    return Row(f"s3-{name}", "s3", work, baseline, "MB/s", at_least(target) if target else None, prepare)


_PUT, _GET = "boto3 `put_object`, 16 threads", "boto3 `get_object`, 16 threads"
_UPLOAD, _DOWNLOAD = "`upload_fileobj`, 4 at a time", "`download_fileobj`, 4 at a time"
_NATIVE, _DIRECT = "obstore, 4 at a time", "our direct path"
ROWS = [
    _row("write-4kb", "Write 4 KB frames", _PUT, 100, partial(_write_small, 4_000)),
    _row("write-100kb", "Write 100 KB frames", _PUT, 10, partial(_write_small, 100_000)),
    _row("read-4kb", "Read 4 KB frames in order", _GET, 200, partial(_read_small, 4_000)),
    _row("read-100kb", "Read 100 KB frames in order", _GET, 20, partial(_read_small, 100_000)),
    _row("read-random", "Read 100 KB frames at random", _GET, 1.5, _read_random),
    _row("write-50mb", "Write 50 MB frames, direct", _UPLOAD, 2, _write_large),
    _row("read-50mb", "Read 50 MB frames, direct", _DOWNLOAD, 3, _read_large),
    _row("write-proxied", "Write 50 MB frames, proxied", _DIRECT, 0.75, _write_proxied),
    _row("read-proxied", "Read 50 MB frames, proxied", _DIRECT, 0.55, _read_proxied),
    _row("write-native", "Write 50 MB frames, direct", _NATIVE, 0.9, _write_native),
    _row("read-native", "Read 50 MB frames, direct", _NATIVE, 0.9, _read_native),
    _row("write-tls", "Write 50 MB frames, direct, TLS", _UPLOAD, None, partial(_write_large, tls=True)),
    _row("read-tls", "Read 50 MB frames, direct, TLS", _DOWNLOAD, None, partial(_read_large, tls=True)),
]
