"""Fetching many frames: neighbours share a request, large ones are split, and all of it runs ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

from framewell.model.buffers import KIB, MIB
from framewell.model.crc import RunningCrc, combine, crc32c
from framewell.model.elsewhere import HeldElsewhere
from framewell.model.errors import Conflict, FramewellError
from framewell.model.frame import Frame, FrameInfo
from framewell.model.keys import object_key
from framewell.model.time import SECOND
from framewell.reading.download import Download
from framewell.reading.lookup import Lookup
from framewell.reading.read_ahead import ReadAhead
from framewell.reading.reader import Batches
from framewell.reading.records import damaged
from framewell.transport.stores.direct import Backend

_MAX_GAP = 64 * KIB


class _Crc(NamedTuple):
    """Of a frame or a part of one, taken while its bytes are still in the processor's cache."""

    value: int
    size: int


@dataclass(slots=True)
class _Span:
    """Bytes `start` to `end` of one object, which hold `frames`."""

    frames: list[FrameInfo]
    start: int
    end: int
    is_range: bool = False
    """Any bytes of its frame's object, which have no CRC."""
    parts: list[Future[list[_Crc]]] = field(default_factory=list)
    data: memoryview = field(default_factory=lambda: memoryview(b""))
    backend: Backend | None = None
    """What it is being read from, if that is the store itself."""
    sound: list[bool] = field(default_factory=list)
    """Whether each frame has passed its CRC."""

    def wait(self, timeout: float | None) -> None:
        """For each of its parts, and then check its frames."""
        taken = [crc for part in self.parts for crc in part.result(timeout)]
        if self.is_range:
            return
        crcs = [crc.value for crc in taken] or [crc32c(self.bytes_of(frame)) for frame in self.frames]
        if len(self.frames) == 1:
            crcs = [reduce(lambda first, part: combine(first, *part), taken[1:], crcs[0])]
        self.sound = [frame.crc32c in (None, crc) for frame, crc in zip(self.frames, crcs, strict=True)]

    def bytes_of(self, frame: FrameInfo) -> memoryview:
        return self.data[frame.offset - self.start : frame.offset - self.start + frame.size]

    def cancel(self) -> None:
        for part in self.parts:
            part.cancel()

    @property
    def seconds(self) -> float:
        """About how long it plays for."""
        return len(self.frames) * self.frames[0].duration.ns / SECOND


def _coalesce(frames: Iterable[FrameInfo], longest: Callable[[], int]) -> Iterator[_Span]:
    span = None
    limit = longest()
    for frame in frames:
        start, end = frame.offset, frame.offset + frame.size
        if span is not None:
            near = 0 <= start - span.end <= _MAX_GAP and end - span.start <= limit
            if near and frame.object_id == span.frames[0].object_id:
                span.frames.append(frame)
                span.end = end
                continue
            yield span
            limit = longest()
        span = _Span([frame], start, end)
    if span is not None:
        yield span


def _read_part(backend: Backend, info: FrameInfo, offset: int, view: memoryview) -> list[_Crc]:
    crc = 0
    for piece in backend.read(object_key(info.object_id), offset, view):
        crc = crc32c(piece, crc)
    return [_Crc(crc, len(view))]


def _read_frames(backend: Backend, frames: list[FrameInfo], offset: int, view: memoryview) -> list[_Crc]:
    pieces, arrived, crcs = backend.read(object_key(frames[0].object_id), offset, view), 0, []
    for frame in frames:
        end = frame.offset - offset + frame.size
        while arrived < end:
            arrived += len(next(pieces))
        crcs.append(_Crc(crc32c(view[end - frame.size : end]), frame.size))
    deque(pieces, 0)
    return crcs


class Fetch:
    """One read, from its first request to its last."""

    def __init__(self, lookup: Lookup) -> None:
        self._options = lookup.service.options
        self._download = Download(lookup)
        self._tuning = lookup.service.tuning
        self._lanes = lookup.service.lanes()
        self._buffers = lookup.service.buffers
        self._store = lookup.service.direct_store
        self._is_store = lookup.service.is_store
        self._ahead = ReadAhead(self._tuning)

    def frames(self, frames: Iterable[FrameInfo], *, eager: bool = False) -> Batches[Frame]:
        """In the order given. `eager` is for a caller that wants all of them at once."""
        for span in self._run_ahead(_coalesce(frames, self._longest_span), eager):
            batch: list[Frame] = []
            for info, sound in zip(span.frames, span.sound, strict=True):
                data = span.bytes_of(info)
                if not sound and not self._download.read_again(info, data):
                    yield batch
                    raise damaged(info._timestamp)
                batch.append(
                    Frame(info._timestamp, info._duration, info._dts, info.keyframe, info.discard, data)
                )
            yield batch

    def those_here(self, frames: Iterable[FrameInfo]) -> Batches[Frame]:
        """`frames`, for a range. Any that are held elsewhere raise Conflict once the rest is delivered."""
        absent = HeldElsewhere()

        def here() -> Iterator[FrameInfo]:
            for info in frames:
                if info.elsewhere:
                    absent.add(info.object_id, info.timestamp.ns)
                else:
                    yield info

        yield from self.frames(here())
        if absent.count:
            raise Conflict(str(absent), 409)

    def ranges(self, ranges: Iterable[tuple[FrameInfo, int, int | None]]) -> Batches[memoryview]:
        def spans() -> Iterator[_Span]:
            for info, offset, size in ranges:
                end = self._download.size_of(info) if size is None else offset + size
                if not 0 <= offset <= end:
                    raise ValueError(f"An object has no range of {size} bytes at offset {offset}.")
                yield _Span([info], offset, end, is_range=True)

        for span in self._run_ahead(spans(), eager=True):
            yield [span.data]

    def unordered(self, frames: list[FrameInfo]) -> list[Frame]:
        """Fetch in stored order, so that neighbours share a request, and answer in the order given."""
        order = sorted(range(len(frames)), key=lambda n: (frames[n].object_id, frames[n].offset))
        batches = self.frames((frames[n] for n in order), eager=True)
        fetched = dict(zip(order, (frame for batch in batches for frame in batch), strict=True))
        return [fetched[n] for n in range(len(frames))]

    def one(self, info: FrameInfo) -> memoryview:
        """A frame's bytes. Where one request will do, this thread makes it, which spares two hand-overs."""
        if self._store or self._part_count(info, info.size) != 1:
            return self.unordered([info])[0].data
        data = self._buffers.take(info.size)
        self._download.read(info, info.offset, data, crc := RunningCrc())
        if info.crc32c not in (None, crc.value) and not self._download.read_again(info, data):
            raise damaged(info._timestamp)
        return data

    def _part_count(self, first: FrameInfo, size: int) -> int:
        # The caller is waiting for the first frames, so they are split over many connections.
        least, to_service = max(self._ahead.requested // 3, 2 * MIB), not self._is_store(first._url)
        return -(-size // self._tuning.part_size(size, least, to_service=to_service))

    def _longest_span(self) -> int:
        return self._options.part_size or self._ahead.longest_span()

    def _start(self, span: _Span) -> None:
        if self._store and not span.is_range:
            span.backend = self._store.backend_for(span.frames)
        self._request(span)
        self._ahead.asked(span.end - span.start, span.seconds)

    def _request(self, span: _Span) -> None:
        size, first = span.end - span.start, span.frames[0]
        span.data = data = self._buffers.take(size)
        if not (self._store and span.backend):
            count = self._part_count(first, size)
            cuts = [0, *(size * (n + 1) // count for n in range(count))]
            is_alone = len(span.frames) == 1 and not span.is_range
            lanes, read = self._lanes, partial(self._download_part, first, is_alone)
        elif len(span.frames) > 1:
            cuts, lanes, read = [0, size], self._store.lanes, partial(_read_frames, span.backend, span.frames)
        else:
            step = span.backend.part_size
            cuts = [0, *range(step - span.start % step, size, step), size]
            lanes, read = self._store.lanes, partial(_read_part, span.backend, first)
        span.parts = [lanes.submit(read, span.start + a, data[a:b]) for a, b in pairwise(cuts) if a < b]

    def _download_part(self, info: FrameInfo, is_alone: bool, offset: int, view: memoryview) -> list[_Crc]:
        self._download.read(info, offset, view, crc := RunningCrc() if is_alone else None)
        return [_Crc(crc.value, len(view))] if crc else []

    def _finish(self, span: _Span) -> None:
        """Wait for its bytes, and check them."""
        if self._store and span.backend:
            key = object_key(span.frames[0].object_id)
            try:
                span.wait(0 if self._store.is_resting else self._store.patience)
                if all(span.sound):
                    return
                span.backend.forget(key)
                raise OSError("a frame fails its CRC")
            except OSError as error:
                self._store.note_failure(key, error)
            span.cancel()
            span.backend = None
            self._request(span)  # into a new buffer: a read that hangs may yet write to the old one
        span.wait(None)

    def _run_ahead(self, spans: Iterator[_Span], eager: bool) -> Iterator[_Span]:
        if eager:
            self._ahead.hurry()
        started: deque[_Span] = deque()
        failure = None
        try:
            while True:
                while self._ahead.has_room() and not failure:
                    try:
                        span = next(spans)
                    except StopIteration:
                        break
                    except FramewellError as error:
                        failure = error  # raised after the earlier frames
                        break
                    self._start(span)
                    started.append(span)
                if not started:
                    break
                waited = not all(part.done() for part in started[0].parts)
                self._finish(started[0])
                self._ahead.taken(len(started[0].data), started[0].seconds, waited=waited)
                yield started.popleft()
        finally:
            for span in started:
                span.cancel()
        if failure:
            raise failure
