"""The MPEG-TS clock, made to run forwards: it wraps every 26.5 hours, and restarts with its encoder."""

import time
from collections.abc import Callable
from fractions import Fraction

_HZ = 90_000
WRAP = 1 << 33
_NEAR = 600 * _HZ
_JITTER = _HZ // 2
"""A smaller step back is no restart: other tracks may not share it, and a gap would put them out of sync."""
_LEAST_GAP = _HZ
"""The gap left at a restart. Without it, a track that ended late would overlap one that starts early."""


def nearest_wrap(ticks: int, reference: int) -> int:
    return reference + (ticks - reference + WRAP // 2) % WRAP - WRAP // 2


class TransportClock:
    """All tracks move by the same offset after a restart, so they stay in sync."""

    def __init__(self, live: bool, rate: Fraction | None, on_restart: Callable[[float], object]) -> None:
        self._live, self._on_restart = live, on_restart
        self._period = _HZ / rate if rate else Fraction(1)
        self._offsets = [0]
        """The ticks to add to the times of each run of the encoder."""
        self._tracks: dict[int, tuple[int, int]] = {}
        """For each track, the run that it is in and its last corrected decode time."""
        self._latest: int | None = None
        self._lag = float("inf")
        """The least that the wall clock has been ahead of the feed's clock, in seconds."""

    def place(self, track: int, pts: int, dts: int, kind: str) -> tuple[int, int]:
        newest = len(self._offsets) - 1
        run, last = self._tracks.get(track, (newest, self._latest))
        if kind == "data":
            run, last = newest, self._latest
        at = dts + self._offsets[run]
        if last is not None and abs(nearest_wrap(at, last) - last) < _NEAR:
            at = nearest_wrap(at, last)
        elif last is not None:
            at += (last - self._offsets[run]) // WRAP * WRAP  # the wraps so far
        if kind == "data":
            return at, at
        if last is not None and track in self._tracks and at - last < (0 if run < newest else -_JITTER):
            if run == newest:
                self._begin_run(dts)
            run = len(self._offsets) - 1
            at = dts + self._offsets[run]
        self._tracks[track] = run, at
        self._latest = at if self._latest is None else max(self._latest, at)
        self._lag = min(self._lag, time.monotonic() - at / _HZ)
        return at + nearest_wrap(pts - dts, 0), at

    def _begin_run(self, dts: int) -> None:
        assert self._latest is not None
        at = self._latest + _LEAST_GAP
        if self._live:
            at = max(at, round((time.monotonic() - self._lag) * _HZ))
        # The offset is a whole number of frames, so that frames after the restart keep whole frame numbers.
        self._offsets.append(round(-((dts - at) // self._period) * self._period))
        self._on_restart((at - self._latest) / _HZ)
