"""Fetching many frames: neighbours share a request, large ones are split, and all of it runs ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from framewell.model.buffers import KIB, MIB
from framewell.model.crc import RunningCrc, crc32c
from framewell.model.elsewhere import HeldElsewhere
from framewell.model.errors import Conflict, FramewellError
from framewell.model.frame import Frame, FrameInfo
from framewell.model.time import SECOND
from framewell.reading.download import Download
from framewell.reading.lookup import Lookup
from framewell.reading.read_ahead import ReadAhead
from framewell.reading.reader import Batches
from framewell.reading.records import damaged

_MAX_GAP = 64 * KIB


@dataclass(slots=True)
class _Span:
    """Bytes `start` to `end` of one object, which hold `frames`."""

    frames: list[FrameInfo]
    start: int
    end: int
    parts: list[Future[object]] = field(default_factory=list)
    data: memoryview = field(default_factory=lambda: memoryview(b""))
    crc: RunningCrc | None = None
    """Of a frame that comes in one request, taken while its bytes are still in the processor's cache."""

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
        self._is_store = lookup.service.is_store
        self._ahead = ReadAhead(self._tuning)

    def frames(self, frames: Iterable[FrameInfo], *, eager: bool = False) -> Batches[Frame]:
        """In the order given. `eager` is for a caller that wants all of them at once."""
        for span in self._run_ahead(_coalesce(frames, self._longest_span), eager):
            batch: list[Frame] = []
            for info in span.frames:
                data = span.data[info.offset - span.start : info.offset - span.start + info.size]
                sound = info.crc32c in (None, span.crc.value if span.crc else crc32c(data))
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
                yield _Span([info], offset, end)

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
        size = span.end - span.start
        # The caller is waiting for the first frames, so they are split over many connections.
        least, to_service = max(self._ahead.requested // 3, 2 * MIB), not self._is_store(span.frames[0]._url)
        count = -(-size // self._tuning.part_size(size, least, to_service=to_service))
        self._ahead.asked(size, span.seconds)
        span.data = self._buffers.take(size)
        if count == len(span.frames) == 1:
            span.crc = RunningCrc()
        for n in range(count):
            start, end = size * n // count, size * (n + 1) // count
            view = span.data[start:end]
            span.parts.append(
                self._lanes.submit(self._download.read, span.frames[0], span.start + start, view, span.crc)
            )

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
                for part in started[0].parts:
                    part.result()
                self._ahead.taken(len(started[0].data), started[0].seconds, waited=waited)
                yield started.popleft()
        finally:
            for span in started:
                for part in span.parts:
                    part.cancel()
        if failure:
            raise failure
