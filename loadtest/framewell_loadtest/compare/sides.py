"""The sides that several rows share: the SDK's, and boto3's."""

import io
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from framewell import Client, Flow
from framewell_loadtest.compare.row import Measure, Stopwatch, in_threads
from framewell_loadtest.footage import Corrupt, Footage
from framewell_loadtest.results import HostResult
from framewell_loadtest.rig import Bucket, Service

SMALL_THREADS = 16
LARGE_THREADS = 4
LARGE = 50_000_000
RATE = 25
Side = Callable[[], Measure]


def large_scale(small: bool) -> tuple[Footage, int]:
    """Frames of 4K DPX, and how many a run moves."""
    return (Footage(11_000_000), 2) if small else (Footage(LARGE), 12)


def is_media(key: str) -> bool:
    return ".object." in key


def remove_files(root: Path, chosen: Callable[[str], bool]) -> None:
    for path in root.rglob("*"):
        if chosen(path.name) and path.is_file():
            path.unlink()


def expect(got: int, wanted: int, what: str) -> None:
    if got != wanted:
        raise Corrupt(f"Got {got} {what}, not {wanted}.")


def fastest(ways: dict[str, Side]) -> Side:
    """Runs each way once, and from then on uses the fastest. Its name goes in the note."""
    name = max(ways, key=lambda name: ways[name]().value)

    def run() -> Measure:
        measure = ways[name]()
        return Measure(measure.value, measure.size, measure.client_cpu, note=f"{name} was its faster way.")

    return run


def write_frames(service: Service, client: Client, footage: Footage, count: int) -> Measure:
    flow = client.create_flow(rate=RATE)
    with Stopwatch(service) as watch:
        footage.record(flow, range(count))
    confirm_and_destroy(flow, footage, count)
    return watch.rate(count * footage.size)


def confirm_and_destroy(flow: Flow, footage: Footage, count: int) -> None:
    expect(flow.frame_count(), count, "frames")
    footage.check(count - 1, flow.nth(-1).data)
    flow.destroy()


def read_frames(service: Service, flow: Flow, footage: Footage, count: int) -> Measure:
    """The SDK checks every frame's CRC inside the timing."""
    size = 0
    with Stopwatch(service) as watch:
        for frame in flow.read():
            size += len(frame.data)
    expect(size, count * footage.size, "bytes")
    footage.check(count - 1, frame.data)
    return watch.rate(size)


def sound(result: HostResult) -> HostResult:
    """A workload's result, unless it had errors."""
    if problem := result.failure or result.first_error:
        raise RuntimeError(problem)
    return result


def measure_of(result: HostResult, value: float, note: str = "") -> Measure:
    return Measure(value, result.bytes, result.client_cpu, result.service_cpu, note)


class Objects:
    """An object per frame, straight to the bucket, with boto3."""

    def __init__(self, bucket: Bucket, footage: Footage, connections: int = 64) -> None:
        from boto3.s3.transfer import TransferConfig

        self.bucket = bucket.under(f"baseline-{secrets.token_hex(4)}")
        self._footage = footage
        self._body = bytes(footage.frame(0))
        self._s3 = bucket.client(connections)
        self._config = TransferConfig(io_chunksize=1 << 20)
        self._sinks = [io.BytesIO(bytearray(footage.size)) for _ in range(LARGE_THREADS)]

    def key(self, number: int) -> str:
        return f"{self.bucket.prefix}/{number}"

    def put_object(self, number: int) -> None:
        self._s3.put_object(Bucket=self.bucket.name, Key=self.key(number), Body=self._body)

    def get_object(self, number: int) -> None:
        data = self._s3.get_object(Bucket=self.bucket.name, Key=self.key(number))["Body"].read()
        expect(len(data), self._footage.size, "bytes")

    def upload_fileobj(self, number: int) -> None:
        self._s3.upload_fileobj(
            io.BytesIO(self._body), self.bucket.name, self.key(number), Config=self._config
        )

    def download_fileobj(self, number: int) -> None:
        """Into a reused buffer, so that the baseline is not slowed by page faults."""
        sink = self._sinks.pop()
        sink.seek(0)
        self._s3.download_fileobj(self.bucket.name, self.key(number), sink, Config=self._config)
        self._sinks.append(sink)

    def time(self, move: Callable[[int], Any], threads: int, count: int) -> Measure:
        with Stopwatch() as watch:
            in_threads(threads, move, range(count))
        return watch.rate(count * self._footage.size)

    def time_writes(self, move: Callable[[int], Any], threads: int, count: int) -> Measure:
        measure = self.time(move, threads, count)
        self.bucket.remove(bool)
        return measure
