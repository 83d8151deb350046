"""The times that a frame may have."""

from fractions import Fraction

from framewell.model.rate import place_on_grid
from framewell.model.stream_format import DISCARD, GRADUAL, HAS_DTS, HAS_DURATION, KEYFRAME
from framewell.model.time import MAX_NS, MIN_NS, format_ns
from framewell_service.errors import BadRequest
from framewell_service.objects.record import Timing


def check_times(timestamp: int, duration: int = 0) -> None:
    if duration < 0:
        raise BadRequest(f"The duration {format_ns(duration)} is negative. Give 0:0 or more.")
    if timestamp < MIN_NS or duration > MAX_NS or timestamp + (duration or 1) > MAX_NS + 1:
        raise BadRequest(
            f"The time {format_ns(timestamp)}, with a duration of {format_ns(duration)}, does not fit in "
            f"64-bit nanoseconds. Keep within {format_ns(MIN_NS)} and {format_ns(MAX_NS)}."
        )


def timing_at(rate: Fraction | None, timestamp: int, duration: int, dts: int, flags: int) -> Timing:
    """A frame's checked times, on the grid of the flow's rate if it has no duration of its own."""
    if not flags & HAS_DURATION:
        check_times(timestamp)
        timestamp, duration = place_on_grid(timestamp, rate)
    check_times(timestamp, duration)
    if flags & HAS_DTS:
        check_times(dts)
    else:
        dts = 0
    return Timing(timestamp, duration, dts, flags & (KEYFRAME | GRADUAL | DISCARD | HAS_DTS) | HAS_DURATION)
