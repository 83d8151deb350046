"""Times on the wall clock, as people write and read them."""

import re
from datetime import UTC, datetime, time, timedelta

from framewell.model.time import TimeRange
from framewell.model.units import parse_duration

LONGEST_GRACE = 100 * 365 * 86400
"""Seconds. An endless grace period has no last day, and is shown as this long."""

_is_time_of_day = re.compile(r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?").fullmatch


def parse_moment(text: str, now: datetime | None = None) -> datetime:
    """ISO 8601 (local time if it has no zone), the last time of day that has passed, or a time ago."""
    now = (now or datetime.now(UTC)).astimezone(UTC)
    try:
        if text.startswith("-") and text[-1].isalpha():
            return now - timedelta(seconds=parse_duration(text[1:]))
        if _is_time_of_day(text):
            clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            days = (now.astimezone().date() - timedelta(days=back) for back in range(3))
            return max(
                one for day in days for one in _occurrences(datetime.combine(day, clock)) if one <= now
            )
        written = datetime.fromisoformat(text)
        moments = [written.astimezone()] if written.tzinfo else _occurrences(written)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:60]!r} is not a time. Write a date and time such as 2026-03-01T14:03:10, "
            "a time of day such as 14:03:10, or a time ago such as -30s, -10m, -12h or -7d."
        ) from None
    if not moments:
        raise ValueError(
            f"The local clocks skipped {text} when they went forward. "
            "Give another time, or add its zone, such as +01:00 or Z."
        )
    return min(moments)


def _occurrences(local: datetime) -> list[datetime]:
    """When the local clocks showed this: twice if they went back over it, and never if they skipped it."""
    moments = {local.replace(fold=fold).astimezone() for fold in (0, 1)}
    return [moment for moment in moments if moment.replace(tzinfo=None) == local]


def local_text(moment: datetime, timespec: str = "seconds") -> str:
    """In the local zone, and in a form that `parse_moment` takes."""
    return moment.astimezone().isoformat(timespec=timespec)


def range_text(timerange: TimeRange) -> str:
    """A range of a recording in local time, and any other as timestamps."""
    start, end = timerange.start, timerange.end
    if timerange.is_empty or not (start or end) or not all(at.is_wall_clock for at in (start, end) if at):
        return str(timerange)
    first, last = (local_text(at.to_datetime()) if at else ".." for at in (start, end))
    return f"{first}/{last}"
