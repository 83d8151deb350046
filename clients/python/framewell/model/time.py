"""Timestamps and timeranges in TAMS notation. Time is integer nanoseconds, never a float."""

from __future__ import annotations

import re
import time
from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import total_ordering

SECOND = 1_000_000_000
MIN_NS = -(1 << 63)
MAX_NS = (1 << 63) - 1

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_LEAP_MONTHS = """
    1972-01 1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 1983-07
    1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 2006-01 2009-01 2012-07
    2015-07 2017-01"""
"""TAI was 10 s ahead of UTC from the start of the first, and a second more from the start of each other."""
_LEAPS_UTC = [
    int(datetime.fromisoformat(f"{at}-01T00:00Z").timestamp()) * SECOND for at in _LEAP_MONTHS.split()
]
_TAI_AHEAD = [0, *((10 + count) * SECOND for count in range(len(_LEAPS_UTC)))]
_LEAPS_TAI = [at + ahead for at, ahead in zip(_LEAPS_UTC, _TAI_AHEAD[1:], strict=True)]

_STAMP = r"-?(?:0|[1-9][0-9]*):(?:0|[1-9][0-9]{0,8})"
_is_timestamp = re.compile(_STAMP).fullmatch
_split_range = re.compile(rf"([\[(])?({_STAMP})?(?:(_)({_STAMP})?)?([\])])?").fullmatch


def parse_ns(text: str) -> int:
    if not _is_timestamp(text):
        raise ValueError(
            f"{text[:60]!r} is not a timestamp. Write seconds:nanoseconds with no leading zeros, "
            "such as 10:40000000 for 10.04 s."
        )
    seconds, _, nanos = text.partition(":")
    # Python refuses to convert thousands of digits, and thirty are already far outside 64 bits.
    whole = int(seconds[:30]) * SECOND
    return whole - int(nanos) if text[0] == "-" else whole + int(nanos)


def format_ns(ns: int) -> str:
    return f"{ns // SECOND}:{ns % SECOND}" if ns >= 0 else f"-{-ns // SECOND}:{-ns % SECOND}"


def _tai_of(unix_ns: int) -> int:
    return unix_ns + _TAI_AHEAD[bisect_right(_LEAPS_UTC, unix_ns)]


@total_ordering
class Timestamp:
    """A time or a duration: `Timestamp("10:40000000")` is 10.04 s.

    A `datetime` with a zone gives that moment in TAI, which is what a recording's timestamps count.
    """

    __slots__ = ("_ns",)
    _ns: int

    def __init__(self, value: Time) -> None:
        self._ns = to_ns(value)

    @classmethod
    def from_ns(cls, ns: int) -> Timestamp:
        stamp = object.__new__(cls)
        stamp._ns = ns.__index__()
        return stamp

    @classmethod
    def now(cls) -> Timestamp:
        """The wall clock, in TAI."""
        return cls.from_ns(_tai_of(time.time_ns()))

    @property
    def ns(self) -> int:
        return self._ns

    @property
    def is_wall_clock(self) -> bool:
        """Whether it is a date, as in a recording, and no count from the start of some footage."""
        return WALL_CLOCK_FROM._ns <= self._ns <= MAX_NS

    def to_datetime(self) -> datetime:
        """In UTC, to the microsecond."""
        return _EPOCH + (self._ns - _TAI_AHEAD[bisect_right(_LEAPS_TAI, self._ns)]) // 1000 * _MICROSECOND

    def __str__(self) -> str:
        return format_ns(self._ns)

    def __repr__(self) -> str:
        return f"Timestamp('{self}')"

    def __reduce__(self) -> tuple[type[Timestamp], tuple[str]]:
        return Timestamp, (str(self),)

    def __hash__(self) -> int:
        return hash(self._ns)

    def __eq__(self, other: object) -> bool:
        return self._ns == other._ns if isinstance(other, Timestamp) else NotImplemented

    def __lt__(self, other: Timestamp) -> bool:
        return self._ns < other._ns if isinstance(other, Timestamp) else NotImplemented

    def __add__(self, other: str | Timestamp) -> Timestamp:
        return Timestamp.from_ns(self._ns + to_ns(other))

    def __sub__(self, other: Time) -> Timestamp:
        return Timestamp.from_ns(self._ns - to_ns(other))

    def __neg__(self) -> Timestamp:
        return Timestamp.from_ns(-self._ns)


WALL_CLOCK_FROM = Timestamp.from_ns(10 * 365 * 86400 * SECOND)
"""No footage that is counted from 0:0 lasts ten years, and no recording is from before 1980."""

Time = str | Timestamp | datetime
"""What serves as a timestamp."""


def to_ns(value: Time) -> int:
    if isinstance(value, Timestamp):
        return value._ns
    if isinstance(value, str):
        return parse_ns(value)
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(
                f"{value} has no zone, which would be a guess. Call its astimezone() for local time."
            )
        return _tai_of((value - _EPOCH) // _MICROSECOND * 1000)
    raise TypeError(
        f"{value!r} is not a timestamp, and its unit would be a guess. "
        'Give "seconds:nanoseconds", a datetime, Timestamp.from_ns(n) or flow.timestamp_of(frame_number).'
    )


@dataclass(frozen=True, slots=True, init=False)
class TimeRange:
    """From `start` up to, but not including, `end`. None is unbounded.

    An instant occupies 1 ns, so every TAMS range has this form: `[5:0]` is `[5:0_5:1)`.
    """

    start: Timestamp | None = None
    end: Timestamp | None = None

    def __init__(self, start: Time | None = None, end: Time | None = None) -> None:
        object.__setattr__(self, "start", None if start is None else Timestamp(start))
        object.__setattr__(self, "end", None if end is None else Timestamp(end))

    @classmethod
    def parse(cls, value: str | TimeRange) -> TimeRange:
        if isinstance(value, TimeRange):
            return value
        if not isinstance(value, str):
            raise TypeError(f'{value!r} is not a timerange. Give one such as "[0:0_10:0)", or a TimeRange.')
        match = _split_range(value)
        if not match:
            raise ValueError(
                f"{value[:80]!r} is not a timerange. Write one such as [0:0_10:0), [5:0], [5:0_ or _, "
                "with no leading zeros."
            )
        opening, first, separator, last, closing = match.groups()
        if not separator:
            if not first:
                return cls.from_ns(0, 0)
            last = first
        return cls.from_ns(
            parse_ns(first) + (opening == "(") if first else None,
            parse_ns(last) + (closing != ")") if last else None,
        )

    @classmethod
    def from_ns(cls, start: int | None, end: int | None) -> TimeRange:
        return cls(
            None if start is None else Timestamp.from_ns(start),
            None if end is None else Timestamp.from_ns(end),
        )

    @property
    def is_empty(self) -> bool:
        return self.start is not None and self.end is not None and self.start >= self.end

    def bounds_ns(self) -> tuple[int, int]:
        """Start and end, clamped to the times that a frame can have."""
        start = MIN_NS if self.start is None else self.start.ns
        end = MAX_NS + 1 if self.end is None else self.end.ns
        return min(max(start, MIN_NS), MAX_NS + 1), min(max(end, MIN_NS), MAX_NS + 1)

    def __contains__(self, timestamp: Time) -> bool:
        start, end = self.bounds_ns()
        return start <= to_ns(timestamp) < end

    def __str__(self) -> str:
        if self.is_empty:
            return "()"
        if self.start is not None and self.end is not None and self.end.ns - self.start.ns == 1:
            return f"[{self.start}]"
        return ("" if self.start is None else f"[{self.start}") + (
            "_" if self.end is None else f"_{self.end})"
        )
