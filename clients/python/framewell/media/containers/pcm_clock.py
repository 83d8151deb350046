"""When the samples of a PCM frame really start."""

from framewell.model.time import SECOND

_MILLISECOND = SECOND // 1000


def samples_in(ns: int, rate: int) -> int:
    return (2 * ns * rate + SECOND) // (2 * SECOND)


def true_start(timestamp: int, source_start: int, usual_samples: int, rate: int) -> int:
    """Matroska rounds times to milliseconds. Its frames are of one size, so counting them is exact."""
    elapsed = timestamp - source_start
    if elapsed % _MILLISECOND or not usual_samples:
        return timestamp
    frames = (2 * samples_in(elapsed, rate) + usual_samples) // (2 * usual_samples)
    counted = frames * usual_samples * SECOND // rate
    return source_start + counted if 2 * abs(counted - elapsed) <= _MILLISECOND else timestamp
