"""Counts, times and traces the requests that reach a store."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from typing import TypeVar

from opentelemetry import metrics, trace
from opentelemetry.metrics import CallbackOptions, Observation

from framewell_service.errors import StoreFull
from framewell_service.store.body import Body, Bytes
from framewell_service.store.protocol import (
    Changed,
    Exists,
    FileRange,
    Missing,
    Signer,
    Stat,
    Store,
    Stream,
    Traits,
    Unfinished,
    Upload,
)

T = TypeVar("T")

_OUTCOMES: dict[type[BaseException], str] = {
    Missing: "missing",
    Changed: "changed",
    Exists: "exists",
    StoreFull: "full",
}
# Recording in a histogram costs more than a cached read from a folder.
_TIME_ONE_IN = 16

# Plain tallies that the exporter reads, since a counter's `add` is as dear as that recording.
_requests: Counter[tuple[str, str]] = Counter()
_bytes: Counter[str] = Counter()


def request_count() -> int:
    """How many requests this process has made of any store."""
    return _requests.total()


def _observe_requests(_: CallbackOptions) -> Iterable[Observation]:
    return [Observation(n, {"operation": op, "outcome": end}) for (op, end), n in _requests.copy().items()]


def _observe_bytes(_: CallbackOptions) -> Iterable[Observation]:
    return [Observation(n, {"direction": direction}) for direction, n in _bytes.copy().items()]


_tracer = trace.get_tracer("framewell")
_meter = metrics.get_meter("framewell")
_meter.create_observable_counter(
    "framewell.store.requests", [_observe_requests], "{request}", "Requests made of the store"
)
_meter.create_observable_counter(
    "framewell.store.bytes", [_observe_bytes], "By", "Bytes read from and written to the store"
)
_duration = _meter.create_histogram(
    "framewell.store.duration",
    "s",
    f"Time taken by one in {_TIME_ONE_IN} store requests",
    explicit_bucket_boundaries_advisory=[0.0001, 0.001, 0.005, 0.02, 0.05, 0.1, 0.25, 1, 5, 20],
)


async def _watch(operation: str, key: str, request: Awaitable[T], written: int = 0) -> T:
    span = None
    if trace.get_current_span().is_recording():
        span = _tracer.start_span(
            f"store {operation}", kind=trace.SpanKind.CLIENT, attributes={"framewell.store.key": key}
        )
    outcome = "ok"
    began = time.perf_counter()
    try:
        result = await request
    except BaseException as error:
        outcome = _OUTCOMES.get(type(error), "error") if isinstance(error, Exception) else "cancelled"
        raise
    finally:
        count = _requests[operation, outcome] = _requests[operation, outcome] + 1
        if count % _TIME_ONE_IN == 1:
            _duration.record(time.perf_counter() - began, {"operation": operation})
        if span is not None:
            span.set_attribute("framewell.store.outcome", outcome)
            if outcome in ("error", "full"):
                span.set_status(trace.StatusCode.ERROR)
            span.end()
    if written:
        _bytes["write"] += written
    return result


class ObservedStore(Store):
    def __init__(self, inner: Store) -> None:
        self._inner = inner

    @property
    def url(self) -> str:
        return self._inner.url

    @property
    def signer(self) -> Signer | None:
        return self._inner.signer

    @property
    def traits(self) -> Traits:
        return self._inner.traits

    async def prove_checksums(self) -> None:
        await self._inner.prove_checksums()

    async def put_body(self, key: str, body: Body, content_type: str, *, exclusive: bool) -> Stat:
        request = self._inner.put_body(key, body, content_type, exclusive=exclusive)
        return await _watch("put", key, request, body.size)

    async def begin(self, key: str, size: int, content_type: str, *, exclusive: bool) -> Upload:
        request = self._inner.begin(key, size, content_type, exclusive=exclusive)
        return _ObservedUpload(key, await _watch("begin", key, request))

    async def create(self, key: str, data: Bytes) -> None:
        await _watch("create", key, self._inner.create(key, data), len(data))

    async def get(self, key: str, offset: int = 0, length: int | None = None, etag: str = "") -> bytes:
        data = await _watch("get", key, self._inner.get(key, offset, length, etag))
        _bytes["read"] += len(data)
        return data

    async def get_chunks(self, key: str, offset: int, length: int, etag: str = "") -> Sequence[bytes]:
        chunks = await _watch("get", key, self._inner.get_chunks(key, offset, length, etag))
        _bytes["read"] += length
        return chunks

    def get_at_once(self, key: str, offset: int, length: int) -> bytes | None:
        if (data := self._inner.get_at_once(key, offset, length)) is not None:
            _requests["get", "ok"] += 1
            _bytes["read"] += length
        return data

    def lacks_at_once(self, key: str) -> bool:
        if lacks := self._inner.lacks_at_once(key):
            _requests["stat", "ok"] += 1
        return lacks

    def open_range(self, key: str, offset: int, length: int) -> FileRange | None:
        if opened := self._inner.open_range(key, offset, length):
            _requests["get", "ok"] += 1
            _bytes["read"] += length
        return opened

    @property
    def streams_well(self) -> bool:
        return self._inner.streams_well

    async def stream(self, key: str, offset: int, length: int, etag: str) -> Stream:
        return _ObservedStream(await _watch("get", key, self._inner.stream(key, offset, length, etag)))

    async def stat(self, key: str) -> Stat | None:
        return await _watch("stat", key, self._inner.stat(key))

    async def settle(self, key: str) -> None:
        await self._inner.settle(key)

    async def delete(self, key: str) -> None:
        await _watch("delete", key, self._inner.delete(key))

    def list(self) -> AsyncIterator[Stat]:
        _requests["list", "ok"] += 1
        return self._inner.list()

    def list_unfinished(self) -> AsyncIterator[Unfinished]:
        _requests["list", "ok"] += 1
        return self._inner.list_unfinished()

    async def abort(self, upload: Unfinished) -> None:
        await _watch("abort", upload.key, self._inner.abort(upload))

    async def close(self) -> None:
        await self._inner.close()


class _ObservedStream:
    def __init__(self, inner: Stream) -> None:
        self._inner = inner

    async def read(self) -> bytes:
        chunk = await self._inner.read()
        _bytes["read"] += len(chunk)
        return chunk

    def close(self) -> None:
        self._inner.close()


class _ObservedUpload:
    def __init__(self, key: str, inner: Upload) -> None:
        self._key = key
        self._inner = inner

    async def put_part(self, number: int, offset: int, body: Body) -> None:
        await _watch("put_part", self._key, self._inner.put_part(number, offset, body), body.size)
        _bytes["write"] += body.inflow.taken if body.inflow else 0

    async def finish(self) -> Stat:
        return await _watch("finish", self._key, self._inner.finish())

    async def abort(self) -> None:
        await _watch("abort", self._key, self._inner.abort())
