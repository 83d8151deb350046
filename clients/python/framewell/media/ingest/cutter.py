"""Cutting a track's samples into segments, and repairing times that a frame table would refuse."""

from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from framewell.media.containers.segment import Sample
from framewell.model.buffers import MIB

# Beyond these a GOP is cut in two, so that a feed with no keyframes cannot fill the memory.
_MOST_BYTES = 128 * MIB
_MOST_SAMPLES = 4000
_LONGEST_STEP = 1 << 31

_by_pts = attrgetter("pts")


@dataclass(slots=True)
class Cut:
    """A segment's samples in decode order. Those from tick `start` to `end` go on the timeline."""

    header: bytes
    samples: list[Sample]
    start: int = 0
    end: int = 0
    final: bool = False

    def placed(self) -> list[Sample]:
        return sorted((s for s in self.samples if self.start <= s.pts < self.end), key=_by_pts)


class Cutter:
    """A segment lasts `length` ticks or more. A sample is lengthened over a hole of up to `longest_hole`."""

    def __init__(self, length: int, longest_hole: int) -> None:
        self.length, self._longest_hole = length, longest_hole
        self.full_bytes = 16 * MIB
        """A segment of this size ends at the next keyframe, however short it is."""
        self._longest_gap = max(longest_hole, length // 4)
        self._open: Cut | None = None
        self._closed: Cut | None = None
        """A complete segment, held until the next one's first shown picture gives it an end time."""
        self._bytes = self._latest = 0
        self._shows = False
        self._end: int | None = None
        self.overlapping = 0
        """How many samples were left off the timeline because earlier ones hold their time."""

    @property
    def pending(self) -> list[Sample]:
        return [sample for cut in (self._closed, self._open) if cut for sample in cut.samples]

    def add(self, sample: Sample, header: bytes) -> list[Cut]:
        ready = []
        if self._open is None or self._cuts_before(sample, header, self._open):
            ready += self._release()
            self._closed, self._open = self._open, Cut(header, [])
            self._bytes, self._latest, self._shows = 0, sample.pts, False
        self._open.samples.append(sample)
        self._bytes += len(sample.data)
        self._latest = max(self._latest, sample.pts)
        self._shows |= not sample.discard
        # An open GOP's leading pictures follow its keyframe, yet are shown before it.
        first = self._open.samples[0]
        if self._closed and not first.discard and (sample.pts > first.pts or sample.pts == sample.dts):
            ready += self._release()
        return ready

    def release_closed(self) -> list[Cut]:
        """For when no sample that is still to come is shown before those so far."""
        return self._release() if self._open and not self._open.samples[0].discard else []

    def drop_last(self) -> None:
        """Forget the last sample, before `finish`."""
        assert self._open
        self._open.samples.pop()
        if not self._open.samples:
            self._open = None

    def finish(self) -> list[Cut]:
        ready = self._release()
        self._closed, self._open = self._open, None
        return ready + self._release()

    def _cuts_before(self, sample: Sample, header: bytes, cut: Cut) -> bool:
        first, last = cut.samples[0], cut.samples[-1]
        if header is not cut.header or abs(sample.dts - last.dts) >= _LONGEST_STEP:
            return True
        size = max(self._bytes / _MOST_BYTES, len(cut.samples) / _MOST_SAMPLES)
        if size >= 2 or (size >= 1 and sample.pts > self._latest):
            return True
        if not sample.keyframe:
            return False
        if sample.pts <= self._latest:  # the next edit of an edit list
            return True
        gap = sample.dts - last.dts - last.duration > self._longest_gap
        return self._shows and (
            gap or sample.pts - first.pts >= self.length or self._bytes >= self.full_bytes
        )

    def _release(self) -> list[Cut]:
        cut, self._closed = self._closed, None
        if cut is None:
            return []
        cut.final = self._open is None
        coming = self._open.samples if self._open else []
        following = min((sample.pts for sample in coming if not sample.discard), default=None)
        ordered = repair_times(cut.samples)
        free = [sample for sample in ordered if self._end is None or sample.pts >= self._end]
        shown = [sample for sample in free if not sample.discard]
        self.overlapping += sum(not sample.discard for sample in ordered) - len(shown)
        # Samples that the source's edit list hides go on the timeline only at the track's start and end.
        # Between two edits, shown samples already have their times.
        if not shown and not (free and (cut.final or self._end is None)):
            return []
        first = free[0] if self._end is None or not shown else shown[0]
        last = free[-1] if cut.final or not shown else shown[-1]
        for sample, after in pairwise(ordered):
            self._last_until(sample, after.pts)
        if following is not None and following > last.pts:
            if last is ordered[-1]:
                self._last_until(last, following)
            last.duration = min(last.duration, following - last.pts)
        cut.start, cut.end = first.pts, last.pts + last.duration
        self._end = cut.end
        return [cut]

    def _last_until(self, sample: Sample, following: int) -> None:
        if following - sample.pts - sample.duration <= self._longest_hole:
            sample.duration = following - sample.pts


def repair_times(samples: list[Sample]) -> list[Sample]:
    """Make presentation times distinct, and decode times rise. Returns the samples in time order."""
    ordered = sorted(samples, key=_by_pts)
    for earlier, sample in pairwise(ordered):
        sample.pts = max(sample.pts, earlier.pts + 1)
    samples[-1].dts = min(samples[-1].dts, samples[-1].pts)
    for later, sample in pairwise(reversed(samples)):
        if sample.dts >= later.dts:
            # Matroska has no decode times, and FFmpeg cannot guess the first few.
            sample.dts = later.dts - (sample.duration if sample.dts == sample.pts else 1)
        sample.dts = min(sample.dts, sample.pts)
    return ordered
