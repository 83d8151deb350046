"""Where an input's ticks fall on the flows' timeline, and segments ready to store."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import itemgetter

from framewell import TimeRange, Timestamp, Writer
from framewell.media.containers.segment import Sample, segment_head
from framewell.media.ingest.cutter import Cut
from framewell.model.buffers import Chunk
from framewell.model.crc import crc32c
from framewell.model.time import MAX_NS, MIN_NS, SECOND, format_ns
from framewell.writing.upload import NewObject, Row

_EARLIEST, _LATEST = MIN_NS // 100 * 99, MAX_NS // 100 * 99


@dataclass(frozen=True, slots=True)
class Segment:
    pieces: list[Chunk]
    rows: list[Row]
    timerange: TimeRange
    ts_offset: Timestamp
    frames: list[tuple[int, Chunk]]
    """Those that it puts on the timeline, with their times in nanoseconds, in time order."""
    packets: Sequence[tuple[int, int, int, bool]] = ()
    """For each of those, its `Sample.packet`, its CRC, and whether it is known to lie there."""

    @property
    def duration(self) -> Timestamp:
        """Of the one frame of a segment with no rows."""
        start, end = self.timerange.bounds_ns()
        return Timestamp.from_ns(end - start if end - start > 1 else 0)

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))

    def write_to(self, writer: Writer) -> None:
        if self.rows:
            writer._write_new(
                NewObject(
                    self.pieces,
                    self.rows,
                    self.size,
                    timerange=str(self.timerange),
                    ts_offset=str(self.ts_offset),
                )
            )
            return
        writer.write(Timestamp.from_ns(self.frames[0][0]), self.pieces[0], duration=self.duration)


class Placement:
    """For one track. `shift` is the seconds that are added to the input's own times."""

    def __init__(self, timescale: int, shift: Fraction) -> None:
        self._timescale = timescale
        self._ticks = math.floor(shift * timescale)
        self._rest = math.ceil((shift - Fraction(self._ticks, timescale)) * SECOND)
        self._zero: int | None = None if shift else 0
        """The second of the timeline that is the objects' time zero. MP4 has no times before that."""
        self._count = 0
        self._free = MIN_NS

    def ns(self, ticks: int) -> int:
        ns = (ticks + self._ticks) * SECOND // self._timescale + self._rest
        if not _EARLIEST <= ns <= _LATEST:
            raise ValueError("The frames lie beyond the 292 years that a timestamp holds. Give --start 0:0.")
        return ns

    def segment(self, cut: Cut) -> Segment:
        samples = cut.samples
        if not cut.header:
            return self._lone_packet(cut)
        second = (samples[0].dts + self._ticks) // self._timescale
        self._zero = second if self._zero is None else min(self._zero, second)
        self._count += 1
        first = segment_head(cut.header, samples, self._zero * self._timescale - self._ticks, self._count)
        ts_offset = self._zero * SECOND + self._rest
        reordered = any(sample.dts != sample.pts for sample in samples)
        rows, offset, ns = [], len(first), self.ns
        shown: list[tuple[int, int, Sample]] = []
        for sample in samples:
            start, size = ns(sample.pts), len(sample.data)
            crc = crc32c(sample.data) if sample.proven_crc is None else sample.proven_crc
            rows.append(
                Row(
                    format_ns(start - ts_offset),
                    offset,
                    size,
                    crc,
                    format_ns(ns(sample.pts + sample.duration) - start),
                    sample.keyframe,
                    format_ns(ns(sample.dts) - ts_offset) if reordered else None,
                    sample.discard,
                    sample.gradual,
                )
            )
            offset += size
            if cut.start <= sample.pts < cut.end:
                shown.append((start, crc, sample))
        shown.sort(key=itemgetter(0))
        return Segment(
            [first, *(sample.data for sample in samples)],
            rows,
            TimeRange.from_ns(ns(cut.start), ns(cut.end)),
            Timestamp.from_ns(ts_offset),
            [(start, sample.data) for start, _, sample in shown],
            [(*sample.packet, crc, sample.proven_crc is not None) for _, crc, sample in shown],
        )

    def _lone_packet(self, cut: Cut) -> Segment:
        """One data packet. Frames cannot share a time as SCTE-35 packets do, so the second is delayed."""
        [sample] = cut.samples
        start = max(self.ns(sample.pts), self._free)
        self._free = max(self.ns(sample.pts + sample.duration), start + 1)
        extent = TimeRange.from_ns(start, self._free)
        return Segment([sample.data], [], extent, Timestamp.from_ns(0), [(start, sample.data)])
