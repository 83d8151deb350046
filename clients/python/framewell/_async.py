"""The async face. Each call runs the one implementation on a thread, off the event loop.

A client has a fixed number of threads for calls, and further calls queue. What may wait without end stays
out of that queue: a follower waits on a thread of its own, and a writer on its own few.
"""

from __future__ import annotations

import asyncio
import functools
import operator
from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from concurrent.futures import Future
from fractions import Fraction
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from framewell._catalogue import Entry, Source
from framewell._client import Client
from framewell._flow import Flow
from framewell._snapshot import Snapshot
from framewell.model.buffers import MIB, BytesLike
from framewell.model.errors import FramewellError
from framewell.model.frame import Frame, FrameRow
from framewell.model.rate import frame_start_ns, nearest_frame, required_rate
from framewell.model.time import Time, TimeRange, Timestamp, to_ns
from framewell.reading.follower import Follower
from framewell.reading.reader import Reader
from framewell.transport.service import hold_writes
from framewell.transport.workers import Lanes, spawn
from framewell.writing.writer import Writer

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
_WRITER_THREADS = 4
_Awaited = Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]


class _Face:
    _sync: Any

    @property
    def _lanes(self) -> Lanes:
        lanes: Lanes = self._sync._service.async_calls
        return lanes

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        # Threads start after the loop's present turn. When that turn makes thousands of calls, they would
        # otherwise compete with it for the interpreter, and make it several times as long.
        lanes, loop = self._lanes, asyncio.get_running_loop()
        self._sync._service.tokens.use_loop(loop)
        loop.call_soon(lanes.start)
        return lanes.queue(function)

    async def _off_loop(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._submit(functools.partial(function, *args, **kwargs)))

    async def _write_copy(self, pieces: Sequence[BytesLike], write: Callable[..., None]) -> None:
        """Call `write` with copies of `pieces`, since a caller who cancels may reuse them at once.

        A write that is cancelled before the copies are complete is dropped: they may be torn.
        """
        awaited: list[asyncio.Future[None]] = []

        def copy_and_write() -> None:
            copies = [self._sync._service.buffers.keep(piece) for piece in pieces]
            # Task.cancel() marks the awaited future at once, before the task itself hears of it.
            if not (awaited and awaited[0].cancelled()):
                write(*copies)

        awaited.append(asyncio.wrap_future(self._submit(copy_and_write)))
        await awaited[0]


def _converted(method: Callable[Concatenate[Any, P], T], convert: Callable[[T], R]) -> _Awaited[P, R]:
    async def call(self: _Face, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._off_loop(lambda: convert(method(self._sync, *args, **kwargs)))

    functools.update_wrapper(call, method)
    return call


def _awaited(method: Callable[Concatenate[Any, P], T]) -> _Awaited[P, T]:
    return _converted(method, lambda result: result)


def _refreshing(method: Callable[Concatenate[Any, P], None]) -> _Awaited[P, None]:
    """For a method that reads a flow's metadata again, after which its rate may be another."""

    async def call(self: AsyncFlow, /, *args: P.args, **kwargs: P.kwargs) -> None:
        def run() -> None:
            method(self._sync, *args, **kwargs)
            self._rate = _rate_of(self._sync)

        await self._off_loop(run)

    functools.update_wrapper(call, method)
    return call


def _iterated(
    method: Callable[Concatenate[Any, P], Reader[T]],
) -> Callable[Concatenate[Any, P], AsyncReader[T]]:
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> AsyncReader[T]:
        opened: Future[Reader[T]] = Future()
        opened.set_result(method(self._sync, *args, **kwargs))  # no I/O until the first item
        return AsyncReader(opened, self._submit)

    functools.update_wrapper(call, method)
    return call


def _constructed(wrapped: Callable[P, object]) -> Callable[Concatenate[Any, P], None]:
    def __init__(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._sync = wrapped(*args, **kwargs)

    functools.update_wrapper(__init__, wrapped.__init__)
    return __init__


class AsyncReader(Generic[T]):
    """An async iterator. Awaiting it, or entering it with `async with`, waits until it has started."""

    def __init__(
        self, opened: Future[Reader[T]], run: Callable[[Callable[[], bool]], Future[bool]] = spawn
    ) -> None:
        self._opened, self._run = opened, run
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
            refill = self._refill = self._refill or asyncio.wrap_future(self._run(reader._refill))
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


class AsyncFollower(AsyncReader[Frame]):
    """See `Follower`."""

    _reader: Follower | None

    def __init__(self, opened: Future[Reader[Frame]], cursor: str | None) -> None:
        super().__init__(opened)
        self._resumed_from = cursor

    @property
    def cursor(self) -> str | None:
        """See `Follower.cursor`. A follower that resumes no other has none until it has been awaited."""
        return self._reader.cursor if self._reader else self._resumed_from

    async def __anext__(self) -> Frame:
        frame = await super().__anext__()
        assert self._reader
        return self._reader._give(frame)


class AsyncWriter(_Face):
    """See `Writer`."""

    _sync: Writer

    def __init__(self, writer: Writer) -> None:
        self._sync = writer
        self._own_lanes = Lanes(lambda: _WRITER_THREADS)

    @property
    def _lanes(self) -> Lanes:
        return self._own_lanes

    @property
    def written(self) -> int:
        return self._sync.written

    async def write(
        self,
        timestamp: Time,
        data: BytesLike,
        *,
        duration: str | Timestamp | None = None,
        keyframe: bool = True,
        dts: Time | None = None,
    ) -> None:
        """See `Writer.write`."""
        if array_type := self._sync._array_type:
            data = array_type.encode(data)
        size = len(data) if isinstance(data, bytes | str) else memoryview(data).nbytes
        write = functools.partial(self._sync.write, timestamp, duration=duration, keyframe=keyframe, dts=dts)
        # Quicker than a change of thread. The lock keeps another thread from taking the room meanwhile.
        if size < MIB:
            with self._sync._lock:
                if self._sync._has_room(size):
                    return write(data)
        await self._write_copy([data], write)

    async def write_object(
        self,
        data: BytesLike | list[BytesLike],
        rows: Sequence[FrameRow],
        *,
        timerange: str | TimeRange | None = None,
        ts_offset: str | Timestamp | None = None,
    ) -> None:
        """See `Writer.write_object`."""
        table = list(rows)
        await self._write_copy(
            data if isinstance(data, list | tuple) else [data],
            lambda *copies: self._sync.write_object(copies, table, timerange=timerange, ts_offset=ts_offset),
        )

    flush = _awaited(Writer.flush)
    close = _awaited(Writer.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._off_loop(self._sync.__exit__, kind, error, traceback)


class _AsyncEntry(_Face):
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
    set_tag = _awaited(Source.set_tag)
    delete_tag = _awaited(Source.delete_tag)


def _rate_of(flow: Flow) -> Fraction | FramewellError | None:
    """It may take a request. If that fails, only a use of the rate should, and not a listing of flows."""
    try:
        return flow.rate
    except FramewellError as error:
        return error


def _flows(flows: Iterable[Flow]) -> list[AsyncFlow]:
    made = [flow._service.transfers.submit(_flow, flow) for flow in flows]
    return [flow.result() for flow in made]


def _flow(flow: Flow) -> AsyncFlow:
    """Runs off the loop, and learns the rate, since `rate` is a property and cannot be awaited."""
    wrapped = AsyncFlow(flow)
    wrapped._rate = _rate_of(flow)
    return wrapped


class AsyncFlow(_AsyncEntry):
    """See `Flow`."""

    _sync: Flow

    def __init__(self, flow: Flow) -> None:
        self._sync = flow

    @functools.cached_property
    def _rate(self) -> Fraction | FramewellError | None:
        return self._sync.rate  # only for a flow that no AsyncClient made

    @property
    def original_id(self) -> str:
        return self._sync.original_id

    @property
    def rate(self) -> Fraction | None:
        if isinstance(self._rate, FramewellError):
            raise self._rate
        return self._rate

    def timestamp_of(self, number: int) -> Timestamp:
        return Timestamp.from_ns(frame_start_ns(operator.index(number), required_rate(self.rate, self.id)))

    def number_of(self, timestamp: Time) -> int:
        return nearest_frame(to_ns(timestamp), required_rate(self.rate, self.id))

    async def put(
        self,
        timestamp: Time,
        data: BytesLike,
        *,
        duration: str | Timestamp | None = None,
        keyframe: bool = True,
        dts: Time | None = None,
    ) -> None:
        """See `Flow.put`. If it is cancelled, the whole frame is stored or none, and `data` is free."""
        put = functools.partial(self._sync.put, timestamp, duration=duration, keyframe=keyframe, dts=dts)
        await self._write_copy([self._sync._encoded(data)], put)

    def writer(self, *, pack_size: int | None = None, pack_delay: float | None = None) -> AsyncWriter:
        return AsyncWriter(self._sync.writer(pack_size=pack_size, pack_delay=pack_delay))

    def follow(self, timerange: str | TimeRange | None = None, *, cursor: str | None = None) -> AsyncFollower:
        """See `Flow.follow`. With no timerange, it gives what this process writes after the call.

        To be sure of other processes' frames too, await it or enter it with `async with`.
        """
        opened: Future[Reader[Frame]] = spawn(lambda: self._sync.follow(timerange, cursor=cursor))
        if timerange is None and cursor is None:
            hold_writes(self._sync._path, until=opened)
        return AsyncFollower(opened, cursor)

    async def append(self, other: AsyncFlow, timerange: str | TimeRange = "_") -> TimeRange:
        """See `Flow.append`."""
        return await self._off_loop(self._sync.append, other._sync, timerange)

    refresh = _refreshing(Flow.refresh)
    update = _refreshing(Flow.update)
    set_tag = _refreshing(Flow.set_tag)
    delete_tag = _refreshing(Flow.delete_tag)
    tracks = _converted(Flow.tracks, _flows)
    track = _converted(Flow.track, _flow)
    summary = _awaited(Flow.summary)
    frame_count = _awaited(Flow.frame_count)
    delete = _awaited(Flow.delete)
    destroy = _awaited(Flow.destroy)
    history = _awaited(Flow.history)
    undo = _awaited(Flow.undo)
    clip = _converted(Flow.clip, _flow)
    url = _awaited(Flow.url)
    get = _awaited(Flow.get)
    nth = _awaited(Flow.nth)
    get_many = _awaited(Flow.get_many)
    lookup = _awaited(Flow.lookup)
    lookup_decodable = _awaited(Flow.lookup_decodable)
    array = _awaited(Flow.array)
    arrays = _awaited(Flow.arrays)
    picture = _awaited(Flow.picture)
    read = _iterated(Flow.read)
    frames = _iterated(Flow.frames)
    fetch = _iterated(Flow.fetch)
    fetch_ranges = _iterated(Flow.fetch_ranges)
    pictures = _iterated(Flow.pictures)


class AsyncSnapshot(_Face):
    """See `Snapshot`."""

    _sync: Snapshot

    def __init__(self, snapshot: Snapshot) -> None:
        self._sync = snapshot
        self.id, self.label, self.metadata = snapshot.id, snapshot.label, snapshot.metadata

    flows = _converted(Snapshot.flows, _flows)
    flow = _converted(Snapshot.flow, _flow)
    remove = _awaited(Snapshot.remove)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AsyncSnapshot) and self._sync == other._sync

    def __hash__(self) -> int:
        return hash(self._sync)

    def __repr__(self) -> str:
        return f"<AsyncSnapshot {self.label!r}>"


class AsyncClient(_Face):
    """`Client` for asyncio, with the same arguments and methods."""

    _sync: Client
    __init__ = _constructed(Client)

    @property
    def url(self) -> str:
        return self._sync.url

    create_flow = _converted(Client.create_flow, _flow)
    flow = _converted(Client.flow, _flow)
    flows = _converted(Client.flows, _flows)
    find = _converted(Client.find, _flows)
    deleted_flows = _converted(Client.deleted_flows, _flows)
    source = _converted(Client.source, AsyncSource)
    sources = _converted(Client.sources, lambda sources: [AsyncSource(source) for source in sources])
    create_snapshot = _converted(Client.create_snapshot, AsyncSnapshot)
    snapshot = _converted(Client.snapshot, AsyncSnapshot)
    snapshots = _converted(Client.snapshots, lambda snapshots: list(map(AsyncSnapshot, snapshots)))
    request = _awaited(Client.request)
    close = _awaited(Client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncClient {self.url}>"
