"""Frame rates, and the grid of frame times that one implies."""

import re
from fractions import Fraction

from framewell.model.time import SECOND

_is_rate = re.compile(r"[0-9]{1,10}(/[0-9]{1,10}|\.[0-9]{1,15})?").fullmatch
_SNAP_NS = 1_000_000


def parse_rate(value: str | int | float | Fraction) -> Fraction:
    """Read `25`, `30000/1001` or `12.5`. The usual roundings of NTSC rates, such as 29.97, mean those."""
    text = str(value).strip()
    if not _is_rate(text) or re.search("/0+$", text) or not 0 < Fraction(text) <= SECOND:
        raise ValueError(
            f"{text[:60]!r} is not a frame rate. Write a positive number or ratio, "
            "such as 25, 29.97 or 30000/1001."
        )
    rate = Fraction(text)
    if "." in text and rate.denominator != 1 and round(rate) % 6 == 0:
        ntsc = Fraction(round(rate) * 1000, 1001)
        if abs(rate - ntsc) < Fraction(1, 200) and ntsc:
            return ntsc
    return rate


def frame_start_ns(number: int, rate: Fraction) -> int:
    """When frame `number` starts, truncated towards zero."""
    ns = abs(number) * rate.denominator * SECOND // rate.numerator
    return ns if number >= 0 else -ns


def nearest_frame(ns: int, rate: Fraction) -> int:
    period = rate.denominator * SECOND
    number = (2 * abs(ns) * rate.numerator + period) // (2 * period)
    return number if ns >= 0 else -number


def frame_near(ns: int, rate: Fraction) -> int | None:
    """The frame whose start is within 1 ms, and a quarter of a frame, of `ns`."""
    number = nearest_frame(ns, rate)
    error = abs(frame_start_ns(number, rate) - ns)
    return number if error <= _SNAP_NS and 4 * error * rate.numerator <= rate.denominator * SECOND else None


def place_on_grid(ns: int, rate: Fraction | None) -> tuple[int, int]:
    """The timestamp and duration of a frame written at `ns` with no duration. 0 is an instant."""
    if rate is None:
        return ns, 0
    number = frame_near(ns, rate)
    if number is None:
        return ns, rate.denominator * SECOND // rate.numerator
    start = frame_start_ns(number, rate)
    return start, frame_start_ns(number + 1, rate) - start


def required_rate(rate: Fraction | None, flow_id: str) -> Fraction:
    if rate is None:
        raise ValueError(f"Flow {flow_id} has no rate, so it has no frame numbers. Use timestamps.")
    return rate
