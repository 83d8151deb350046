"""Cutting PCM to the sample. A frame that a cut divides is copied, as far as it is wanted."""

from fractions import Fraction
from functools import cached_property

from framewell import Flow, FrameInfo, FrameRow, TimeRange, Timestamp
from framewell._editing import refer
from framewell.media import _tags
from framewell.media._stored_headers import headers
from framewell.media.containers.boxes import MEDIA_HEADER, find, timescale_at
from framewell.media.containers.pcm import is_plain_samples, sample_size, samples_in, true_start
from framewell.media.containers.segment import Sample, segment_head
from framewell.media.joining.grid import Grid, end_of, source_start
from framewell.model.crc import crc32c
from framewell.model.cut import Cut, Ending
from framewell.model.time import SECOND

_NEAR = SECOND // 500
"""A frame this near a cut may hold it, since a file's clock can be a millisecond out."""


def holds_pcm(track: Flow) -> bool:
    return is_plain_samples(track.tags.get(_tags.CODEC, ""))


def sample_grid(track: Flow) -> Grid:
    return Grid.of(track, Fraction(track.metadata["essence_parameters"]["sample_rate"]))


class _Samples:
    """Where the samples of a track's frames lie in time."""

    def __init__(self, track: Flow) -> None:
        essence = track.metadata["essence_parameters"]
        self._track, self._rate = track, int(essence["sample_rate"])
        self._width = sample_size(track.tags[_tags.CODEC]) * int(essence["channels"])

    @cached_property
    def _usual(self) -> int:
        [first] = self._track.lookup([Timestamp.from_ns(source_start(self._track))], match="nearest")
        return first.size // self._width if first else 0

    def _is_exact(self, info: FrameInfo) -> bool:
        return samples_in(info.duration.ns, self._rate) == info.size // self._width

    def _start_of(self, info: FrameInfo) -> int:
        if self._is_exact(info):
            return info.timestamp.ns
        return true_start(info.timestamp.ns, source_start(self._track), self._usual, self._rate)

    def near(self, ns: int) -> list[FrameInfo]:
        return [
            info for info in self._track.frames(TimeRange.from_ns(ns - _NEAR, ns + _NEAR)) if not info.discard
        ]

    def nearest(self, ns: int, info: FrameInfo) -> int:
        """The start of the sample nearest to `ns`, counting from a frame."""
        start = self._start_of(info)
        return start + samples_in(ns - start, self._rate) * SECOND // self._rate

    def part(self, info: FrameInfo, start: int, end: int) -> range:
        """Which of a frame's bytes are heard from `start` to `end`."""
        first, stop = (samples_in(ns - self._start_of(info), self._rate) * self._width for ns in (start, end))
        return range(max(first, 0), min(stop, info.size))

    def is_whole(self, info: FrameInfo, part: range) -> bool:
        return len(part) == info.size and self._is_exact(info)

    def read(self, parts: list[tuple[FrameInfo, range]]) -> tuple[bytes, bytes]:
        """The first frame's header, and the samples."""
        frames = self._track.fetch(info for info, _ in parts)
        samples = b"".join(f.data[part.start : part.stop] for f, (_, part) in zip(frames, parts, strict=True))
        [header] = headers(self._track, [parts[0][0]])
        return header, samples


def place_pcm(target: Flow, origin: Flow, cut: Cut) -> None:
    samples = _Samples(origin)
    head, tail = samples.near(cut.start), samples.near(cut.end)
    start = samples.nearest(cut.start, head[0]) if head else cut.start
    end, offset = start + cut.end - cut.start, cut.at - start
    if head and tail and tail[0].timestamp <= head[-1].timestamp:
        head, tail = head + [info for info in tail if info.timestamp > head[-1].timestamp], []
    # What lies between the two groups is placed by reference, and so is a group that the cut leaves whole.
    inner_start, inner_end = start, end
    for group in filter(None, (head, tail)):
        parts = [(info, part) for info in group if (part := samples.part(info, start, end))]
        if not parts:
            if group[0].timestamp.ns < start:
                inner_start = max(inner_start, end_of(group[-1]))
            else:
                inner_end = min(inner_end, group[0].timestamp.ns)
            continue
        first, last = parts[0][0], parts[-1][0]
        if all(samples.is_whole(*part) for part in parts):
            if first is not group[0]:
                inner_start = max(inner_start, first.timestamp.ns)
            if last is not group[-1]:
                inner_end = min(inner_end, end_of(last))
            continue
        begins, ends = max(start, group[0].timestamp.ns), min(end, end_of(group[-1]))
        _write(target, begins + offset, ends + offset, *samples.read(parts))
        inner_start, inner_end = (ends, inner_end) if group is head else (inner_start, begins)
    if inner_end - inner_start > 2:  # more than the rounding of two times
        refer(target, origin, TimeRange.from_ns(inner_start, inner_end), offset, trim=True)


def ending_at(track: Flow, end: int, old_end: int) -> Ending | None:
    """How to make a track end sooner. None if the sound beyond is its own, and not a clip's of another."""
    *_, last = frames = list(track.frames(TimeRange.from_ns(min(end - _NEAR, old_end - 1), old_end)))
    if track.client.request("GET", f"/objects/{last.object_id}").get("first_referenced_by_flow") == track.id:
        return None
    samples, start = _Samples(track), frames[0].timestamp.ns
    parts = [(info, part) for info in frames if (part := samples.part(info, start - _NEAR, end))]
    if all(samples.is_whole(*part) for part in parts):
        return Ending(end_of(parts[-1][0]) if parts else start, end, old_end, b"", b"")
    return Ending(start, end, old_end, *samples.read(parts))


def shorten(track: Flow, ending: Ending) -> None:
    """Safe to repeat, if what was placed after it is then placed again."""
    [there] = track.lookup([Timestamp.from_ns(ending.start)], match="exact")
    if there and end_of(there) == ending.end and there.crc32c == crc32c(ending.samples):
        return
    track.delete(TimeRange.from_ns(ending.start, ending.old_end))
    if ending.samples:
        _write(track, ending.start, ending.end, ending.header, ending.samples)


def _write(track: Flow, start: int, end: int, header: bytes, samples: bytes) -> None:
    """Store samples as a segment of one frame."""
    media_header = find(header, b"moov", b"trak", *MEDIA_HEADER)
    ticks = samples_in(end - start, int.from_bytes(media_header[timescale_at(media_header)]))
    head = segment_head(header, [Sample(0, 0, max(ticks, 1), True, False, samples)], 0, 1)
    row = FrameRow("0:0", len(head), len(samples), Timestamp.from_ns(end - start))
    with track.writer() as writer:
        writer.write_object(
            [head, samples],
            [row],
            timerange=TimeRange.from_ns(start, end),
            ts_offset=Timestamp.from_ns(start),
        )
