"""The timecodes that a flow covers, by which it is listed and found among flows of any rate."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from framewell.media import _tags
from framewell.model.rate import nearest_frame, parse_rate
from framewell.model.time import SECOND, TimeRange, parse_ns
from framewell.model.timecode import format_timecode, parse_timecode, split_timecode
from framewell.sequences.layout import NAMES_TAG

_Digits = tuple[int, int, int, int]
_MIDNIGHT, _END_OF_DAY = (0, 0, 0, 0), (99, 59, 59, 999)
_DAY_NS = 86400 * SECOND


class TimecodeRange(NamedTuple):
    """It includes its last frame. If that is the lower, it runs past midnight."""

    first: _Digits
    last: _Digits

    @classmethod
    def parse(cls, text: str) -> "TimecodeRange":
        """`FIRST-LAST`, `FIRST-` or one timecode."""
        opening, dash, closing = text.partition("-")
        first = split_timecode(opening)
        last = split_timecode(closing) if closing else _END_OF_DAY if dash else first
        if last < first and first[0] - last[0] < 12:
            raise ValueError(f"The range {text} ends before it starts.")
        return cls(first, last)

    def overlaps(self, other: "TimecodeRange") -> bool:
        return any(a <= d and c <= b for a, b in self._within_a_day() for c, d in other._within_a_day())

    def _within_a_day(self) -> list[tuple[_Digits, _Digits]]:
        return [self] if self.first <= self.last else [(self.first, _END_OF_DAY), (_MIDNIGHT, self.last)]


@dataclass(frozen=True)
class FlowTimecode:
    rate: Fraction
    at_zero: int
    """The timecode at timestamp 0:0, as a count of frames."""
    is_drop_frame: bool
    is_own: bool
    """False for a sequence that has only its frame numbers."""
    shown_from: int | None

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> "FlowTimecode | None":
        """None if the flow has none, or if an edit has left its tags unreadable."""
        tags = document.get("tags") or {}
        if _tags.TIMECODE not in tags and NAMES_TAG not in tags:
            return None
        origin = str(tags.get(_tags.TIMECODE, "00:00:00:00"))
        ratio = (document.get("essence_parameters") or {}).get("frame_rate")
        stated = (
            f"{ratio['numerator']}/{ratio.get('denominator', 1)}" if ratio else tags.get("framewell_rate")
        )
        try:
            rate = parse_rate(str(tags.get(_tags.TIMECODE_RATE) or stated))
            start = parse_ns(str(tags[_tags.START])) if _tags.START in tags else None
            return cls(rate, parse_timecode(origin, rate), ";" in origin, _tags.TIMECODE in tags, start)
        except ValueError:
            return None

    def ends(self, extent: TimeRange) -> tuple[str, str] | None:
        """The first and the last timecode of a flow with this extent."""
        if extent.is_empty or (extent.start and extent.start.is_wall_clock and not self.is_own):
            return None
        start, end = extent.bounds_ns()
        # A codec's priming comes before the source's start, and is never shown.
        if self.shown_from is not None and start < self.shown_from < min(end, start + SECOND):
            start = self.shown_from
        first = nearest_frame(start, self.rate)
        return self._text(first), self._text(max(first, nearest_frame(end, self.rate) - 1))

    def covers(self, extent: TimeRange, wanted: TimecodeRange) -> bool:
        if not (ends := self.ends(extent)):
            return False
        start, end = extent.bounds_ns()
        return end - start >= _DAY_NS or wanted.overlaps(TimecodeRange(*map(split_timecode, ends)))

    def _text(self, number: int) -> str:
        return format_timecode(self.at_zero + number, self.rate, self.is_drop_frame)
