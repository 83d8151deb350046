"""SMPTE timecode. A semicolon before the frames means drop-frame."""

import re
from datetime import time
from fractions import Fraction

_DROP_FRAME_RATES = (Fraction(30000, 1001), Fraction(60000, 1001), Fraction(120000, 1001))
_split = re.compile(r"([0-9]{1,2}):([0-5][0-9]):([0-5][0-9])[:;]([0-9]{2,3})").fullmatch


def _dropped_per_minute(rate: Fraction) -> int:
    if rate not in _DROP_FRAME_RATES:
        raise ValueError(f"Drop-frame timecode needs a rate of 29.97 or 59.94, not {rate}. Write : for the ;")
    return round(rate) // 15


def split_timecode(text: str) -> tuple[int, int, int, int]:
    """Hours, minutes, seconds and frames."""
    match = _split(text)
    if not match:
        raise ValueError(
            f"{text[:60]!r} is not a timecode. Write HH:MM:SS:FF, or HH:MM:SS;FF for drop-frame."
        )
    return int(match[1]), int(match[2]), int(match[3]), int(match[4])


def parse_timecode(text: str, rate: Fraction) -> int:
    """How many frames after 00:00:00:00 `text` is."""
    hours, minutes, seconds, frames = split_timecode(text)
    base = max(round(rate), 1)
    if frames >= base:
        raise ValueError(f"Timecode {text} does not exist: at rate {rate}, frames count up to {base - 1}.")
    minutes += 60 * hours
    number = (60 * minutes + seconds) * base + frames
    if ";" not in text:
        return number
    dropped = _dropped_per_minute(rate)
    if minutes % 10 and seconds == 0 and frames < dropped:
        raise ValueError(
            f"Timecode {text} does not exist: in drop-frame, that minute starts at ;{dropped:02}."
        )
    return number - dropped * (minutes - minutes // 10)


def frames_a_day(rate: Fraction, drop: bool) -> int:
    return parse_timecode("24:00:00;00" if drop else "24:00:00:00", rate)


def format_timecode(number: int, rate: Fraction, drop: bool = False) -> str:
    """The timecode of frame `number`, on a 24-hour clock."""
    base = max(round(rate), 1)
    dropped = _dropped_per_minute(rate) if drop else 0
    tens, rest = divmod(number, 600 * base - 9 * dropped)
    number += dropped * (9 * tens + max(rest - dropped, 0) // (60 * base - dropped))
    seconds, frames = divmod(number, base)
    clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}{';' if drop else ':'}{frames:02}"


def time_of_day(clock: time, rate: Fraction) -> str:
    """The timecode that reads as `clock` does. It is drop-frame where it can be, which keeps to the clock."""
    frames, drop = clock.microsecond * max(round(rate), 1) // 1_000_000, rate in _DROP_FRAME_RATES
    if drop and clock.minute % 10 and clock.second == 0:
        frames = max(frames, _dropped_per_minute(rate))
    return f"{clock:%H:%M:%S}{';' if drop else ':'}{frames:02}"
