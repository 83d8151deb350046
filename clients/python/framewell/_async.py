"""The async face. Each call runs the one implementation on the SDK's threads, off the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from fractions import Fraction
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from framewell._catalogue import Entry, Source
from framewell._client import Client
from framewell._flow import Flow
from framewell.model.buffers import MIB, BytesLike
from framewell.model.frame import Frame
from framewell.model.time import TimeRange, Timestamp
from framewell.reading.reader import Reader
from framewell.transport.workers import spawn
from framewell.writing.writer import Writer

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
_NOW_SECONDS = 2
_Awaited = Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]


async def _off_loop(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.wrap_future(spawn(functools.partial(function, *args, **kwargs)))


def _converted(method: Callable[Concatenate[Any, P], T], convert: Callable[[T], R]) -> _Awaited[P, R]:
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _off_loop(lambda: convert(method(self._sync, *args, **kwargs)))

    functools.update_wrapper(call, method)
    return call


def _awaited(method: Callable[Concatenate[Any, P], T]) -> _Awaited[P, T]:
    return _converted(method, lambda result: result)


def _iterated(
    method: Callable[Concatenate[Any, P], Reader[T]],
) -> Callable[Concatenate[Any, P], AsyncReader[T]]:
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> AsyncReader[T]:
        opened: Future[Reader[T]] = Future()
        opened.set_result(method(self._sync, *args, **kwargs))  # no I/O until the first item
        return AsyncReader(opened)

    functools.update_wrapper(call, method)
    return call


def _constructed(wrapped: Callable[P, object]) -> Callable[Concatenate[Any, P], None]:
    def __init__(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._sync = wrapped(*args, **kwargs)

    functools.update_wrapper(__init__, wrapped.__init__)
    return __init__


class AsyncReader(Generic[T]):
    """An async iterator. Awaiting it, or entering it with `async with`, waits until it has started."""

    def __init__(self, opened: Future[Reader[T]]) -> None:
        self._opened = opened
        self._reader: Reader[T] | None = None
        self._refill: asyncio.Future[bool] | None = None

    async def _start(self) -> Reader[T]:
        self._reader = await asyncio.shield(asyncio.wrap_future(self._opened))
        return self._reader

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        reader = self._reader or await self._start()
        while self._refill or not reader._ready:
            # The wait outlives a cancellation, so a time-out around anext() loses no frame.
            refill = self._refill = self._refill or asyncio.wrap_future(spawn(reader._refill))
            await asyncio.wait([refill])
            self._refill = None
            if not refill.result():
                raise StopAsyncIteration
        return reader._ready.popleft()

    def _close(self) -> None:
        def close(opened: Future[Reader[T]]) -> None:
            if not opened.exception():
                opened.result().close()

        self._opened.add_done_callback(close)

    async def aclose(self) -> None:
        self._close()

    def __del__(self) -> None:
        self._close()  # or a thread would go on following a flow for nobody

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aexit__(self, *_: object) -> None:
        self._close()


class AsyncWriter:
    """See `Writer`."""

    def __init__(self, writer: Writer) -> None:
        self._sync = writer

    @property
    def written(self) -> int:
        return self._sync.written

    async def write(
        self,
        timestamp: str | Timestamp,
        data: BytesLike,
        *,
        duration: str | Timestamp | None = None,
        keyframe: bool = True,
        dts: str | Timestamp | None = None,
    ) -> None:
        """See `Writer.write`."""
        size = len(data) if isinstance(data, bytes | str) else memoryview(data).nbytes
        if size < MIB and self._sync._has_room(size):  # quicker than a change of thread
            self._sync.write(timestamp, data, duration=duration, keyframe=keyframe, dts=dts)
        else:
            await _off_loop(self._sync.write, timestamp, data, duration=duration, keyframe=keyframe, dts=dts)

    write_object = _awaited(Writer.write_object)
    flush = _awaited(Writer.flush)
    close = _awaited(Writer.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await _off_loop(self._sync.__exit__, kind, error, traceback)


class _AsyncEntry:
    _sync: Entry

    @property
    def id(self) -> str:
        return self._sync.id

    @property
    def label(self) -> str | None:
        return self._sync.label

    @property
    def format(self) -> str:
        return self._sync.format

    @property
    def tags(self) -> dict[str, Any]:
        return self._sync.tags

    @property
    def metadata(self) -> dict[str, Any]:
        return self._sync.metadata

    @property
    def client(self) -> AsyncClient:
        client: AsyncClient = object.__new__(AsyncClient)
        client._sync = self._sync.client
        return client

    set_tag = _awaited(Entry.set_tag)
    delete_tag = _awaited(Entry.delete_tag)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _AsyncEntry) and self._sync == other._sync

    def __hash__(self) -> int:
        return hash(self._sync)

    def __repr__(self) -> str:
        return f"<Async{repr(self._sync)[1:]}"


class AsyncSource(_AsyncEntry):
    """See `Source`."""

    def __init__(self, source: Source) -> None:
        self._sync = source

    refresh = _awaited(Source.refresh)
    update = _awaited(Source.update)


def _flows(flows: Iterable[Flow]) -> list[AsyncFlow]:
    return [AsyncFlow(flow) for flow in flows]


def _flow(flow: Flow) -> AsyncFlow:
    return AsyncFlow(flow)


class AsyncFlow(_AsyncEntry):
    """See `Flow`."""

    _sync: Flow

    def __init__(self, flow: Flow) -> None:
        self._sync = flow

    @property
    def rate(self) -> Fraction | None:
        return self._sync.rate

    def timestamp_of(self, number: int) -> Timestamp:
        return self._sync.timestamp_of(number)

    def number_of(self, timestamp: str | Timestamp) -> int:
        return self._sync.number_of(timestamp)

    def writer(self, *, pack_size: int | None = None, pack_delay: float | None = None) -> AsyncWriter:
        return AsyncWriter(self._sync.writer(pack_size=pack_size, pack_delay=pack_delay))

    def follow(self, timerange: str | TimeRange | None = None) -> AsyncReader[Frame]:
        """See `Flow.follow`. With no timerange, the call blocks for one round trip, to fix "now"."""
        opened = spawn(self._sync.follow, timerange)
        if timerange is None:
            with contextlib.suppress(TimeoutError):
                opened.exception(_NOW_SECONDS)
        return AsyncReader(opened)

    async def append(self, other: AsyncFlow, timerange: str | TimeRange = "_") -> TimeRange:
        """See `Flow.append`."""
        return await _off_loop(self._sync.append, other._sync, timerange)

    refresh = _awaited(Flow.refresh)
    update = _awaited(Flow.update)
    tracks = _converted(Flow.tracks, _flows)
    summary = _awaited(Flow.summary)
    frame_count = _awaited(Flow.frame_count)
    put = _awaited(Flow.put)
    delete = _awaited(Flow.delete)
    destroy = _awaited(Flow.destroy)
    clip = _converted(Flow.clip, _flow)
    get = _awaited(Flow.get)
    nth = _awaited(Flow.nth)
    get_many = _awaited(Flow.get_many)
    lookup = _awaited(Flow.lookup)
    lookup_decodable = _awaited(Flow.lookup_decodable)
    picture = _awaited(Flow.picture)
    read = _iterated(Flow.read)
    frames = _iterated(Flow.frames)
    fetch = _iterated(Flow.fetch)
    fetch_ranges = _iterated(Flow.fetch_ranges)
    pictures = _iterated(Flow.pictures)


class AsyncClient:
    """`Client` for asyncio, with the same arguments and methods."""

    _sync: Client
    __init__ = _constructed(Client)

    @property
    def url(self) -> str:
        return self._sync.url

    create_flow = _converted(Client.create_flow, _flow)
    flow = _converted(Client.flow, _flow)
    flows = _converted(Client.flows, _flows)
    source = _converted(Client.source, AsyncSource)
    sources = _converted(Client.sources, lambda sources: [AsyncSource(source) for source in sources])
    request = _awaited(Client.request)
    close = _awaited(Client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncClient {self.url}>"
