"""Times on the wall clock, as people write and read them."""

import re
from datetime import UTC, datetime, time, timedelta

LONGEST_GRACE = 100 * 365 * 86400
"""Seconds. An endless grace period has no last day, and is shown as this long."""

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_split_ago = re.compile(r"-([0-9]+(?:\.[0-9]+)?)([smhd])").fullmatch
_is_time_of_day = re.compile(r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?").fullmatch


def parse_moment(text: str, now: datetime | None = None) -> datetime:
    """ISO 8601 (local time if it has no zone), the last time of day that has passed, or a time ago."""
    now = now or datetime.now(UTC)
    try:
        if ago := _split_ago(text):
            return now - timedelta(seconds=float(ago[1]) * _UNIT_SECONDS[ago[2]])
        if not _is_time_of_day(text):
            return datetime.fromisoformat(text).astimezone()
        clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
        days = (now.astimezone().date() - timedelta(days=back) for back in (0, 1))
        # On the day that the clocks go back, an hour's times of day come twice.
        moments = [datetime.combine(day, clock.replace(fold=fold)) for day in days for fold in (0, 1)]
        return max(moment.astimezone() for moment in moments if moment.astimezone() <= now)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:60]!r} is not a time. Write a date and time such as 2026-03-01T14:03:10, "
            "a time of day such as 14:03:10, or a time ago such as -30s, -10m, -12h or -7d."
        ) from None


def local_text(moment: datetime) -> str:
    """In the local zone, and in a form that `parse_moment` takes."""
    return moment.astimezone().isoformat(timespec="seconds")
