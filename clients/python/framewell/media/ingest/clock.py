"""The MPEG-TS clock, made to run forwards: it wraps every 26.5 hours, and restarts with its encoder."""

import time
from collections.abc import Callable
from fractions import Fraction

_HZ = 90_000
_WRAP = 1 << 33
_NEAR = 600 * _HZ
_JITTER = _HZ // 2
_LEAST_GAP = _HZ
"""The gap left at a restart. Without it, a track that ended late would overlap one that starts early."""


def _nearest(ticks: int, reference: int) -> int:
    return reference + (ticks - reference + _WRAP // 2) % _WRAP - _WRAP // 2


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
        if last is not None and abs(_nearest(at, last) - last) < _NEAR:
            at = _nearest(at, last)
        elif last is not None:
            at += (last - self._offsets[run]) // _WRAP * _WRAP  # the wraps so far
        if kind == "data":
            return at, at
        if last is not None and track in self._tracks and self._restarted(at - last, kind, run < newest):
            if run == newest:
                self._begin_run(dts)
            run = len(self._offsets) - 1
            at = dts + self._offsets[run]
        self._tracks[track] = run, at
        self._latest = at if self._latest is None else max(self._latest, at)
        self._lag = min(self._lag, time.monotonic() - at / _HZ)
        return at + _nearest(pts - dts, 0), at

    @staticmethod
    def _restarted(step: int, kind: str, others_have: bool) -> bool:
        return step < (0 if kind == "video" or others_have else -_JITTER)

    def _begin_run(self, dts: int) -> None:
        assert self._latest is not None
        at = self._latest + _LEAST_GAP
        if self._live:
            at = max(at, round((time.monotonic() - self._lag) * _HZ))
        # The offset is a whole number of frames, so that frames after the restart keep whole frame numbers.
        self._offsets.append(round(-((dts - at) // self._period) * self._period))
        self._on_restart((at - self._latest) / _HZ)
