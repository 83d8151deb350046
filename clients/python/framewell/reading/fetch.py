"""Fetching many frames: neighbours share a request, large ones are split, and all of it runs ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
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


class _Part(NamedTuple):
    crc: int
    """Of a part of a lone frame, taken while its bytes are still in the processor's cache."""
    size: int


@dataclass(slots=True)
class _Span:
    """Bytes `start` to `end` of one object, which hold `frames`."""

    frames: list[FrameInfo]
    start: int
    end: int
    is_range: bool = False
    """Any bytes of its frame's object, which have no CRC."""
    parts: list[Future[_Part]] = field(default_factory=list)
    data: memoryview = field(default_factory=lambda: memoryview(b""))
    backend: Backend | None = None
    """What it is being read from, if that is the store itself."""
    sound: list[bool] = field(default_factory=list)
    """Whether each frame has passed its CRC."""

    def wait(self, timeout: float | None) -> None:
        """For each of its parts, and then check its frames."""
        parts = [part.result(timeout) for part in self.parts]
        if self.is_range:
            return
        if len(self.frames) == 1:
            crcs = [parts[0].crc if parts else 0]
            for part in parts[1:]:
                crcs[0] = combine(crcs[0], *part)
        else:
            crcs = [crc32c(self.bytes_of(frame)) for frame in self.frames]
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

    def _longest_span(self) -> int:
        return self._options.part_size or self._ahead.longest_span()

    def _start(self, span: _Span) -> None:
        if self._store and not span.is_range:
            span.backend = self._store.backend_for(span.frames)
        self._request(span)
        self._ahead.asked(span.end - span.start, span.seconds)

    def _request(self, span: _Span) -> None:
        size = span.end - span.start
        if self._store and span.backend:
            lanes, step = self._store.lanes, span.backend.part_size
            cuts = [0, *range(step - span.start % step, size, step), size] if size else []
        else:
            # The caller is waiting for the first frames, so they are split over many connections.
            least, url = max(self._ahead.requested // 3, 2 * MIB), span.frames[0]._url
            count = -(-size // self._tuning.part_size(size, least, to_service=not self._is_store(url)))
            lanes, cuts = self._lanes, [0, *(size * (n + 1) // count for n in range(count))]
        span.data = self._buffers.take(size)
        crc = len(span.frames) == 1 and not span.is_range
        span.parts = [
            lanes.submit(self._read, span.backend, span.frames[0], span.start + a, span.data[a:b], crc)
            for a, b in pairwise(cuts)
        ]

    def _read(
        self, backend: Backend | None, info: FrameInfo, offset: int, view: memoryview, with_crc: bool
    ) -> _Part:
        crc = RunningCrc()
        if backend is None:
            self._download.read(info, offset, view, crc if with_crc else None)
        else:
            for piece in backend.read(object_key(info.object_id), offset, view):
                if with_crc:
                    crc.update(piece)
        return _Part(crc.value, len(view))

    def _finish(self, span: _Span) -> None:
        """Wait for its bytes, and check them."""
        if self._store and span.backend:
            key = object_key(span.frames[0].object_id)
            try:
                span.wait(self._store.patience)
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
