"""Steering a live feed's steady time towards the wall clock. Times are in seconds."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

_WINDOW = 2.0
_WINDOWS_KEPT = 15
_CLOSE_ENOUGH = 0.1
_GENTLE = 0.005
"""The most that time is stretched or squeezed, beyond what a steady drift needs."""
_SETTLING = 30.0
_MOST_DRIFT = 0.1
"""A feed that is faster is a file, and keeps its own clock. One that is slower catches up by gaps."""
_FAR_BEHIND = 2.0


class _Window(NamedTuple):
    at: float
    lag: float
    """The least that the wall clock was ahead of the feed. Delay on the way only ever adds to it."""
    spread: float


def _clamp(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


class Slew:
    def __init__(self) -> None:
        self._since = self._before = self._rate = 0.0
        self.restart()

    def restart(self) -> None:
        """Forget the lags seen so far, since a gap has made them stale."""
        self._windows: deque[_Window] = deque(maxlen=_WINDOWS_KEPT)
        self._opened: tuple[float, float] | None = None
        self._least, self._most = math.inf, -math.inf
        self.behind = 0.0
        """How far the feed has fallen behind for good, if that is too far to slew."""

    def correction(self, at: float) -> float:
        """What to add to the feed's time `at`. It changes too slowly to reorder frames."""
        return self._before + self._rate * (at - self._since)

    def observe(self, at: float, lag: float) -> None:
        """A frame of time `at` has arrived, `lag` behind the wall clock before any correction."""
        if self._opened is None:
            self._opened = at, lag
        elif (fed := at - self._opened[0]) >= _WINDOW * 0.75 and abs(fed + lag - self._opened[1]) >= _WINDOW:
            self._windows.append(_Window(at, self._least, self._most - self._least))
            self._steer(at)
            self._opened, self._least, self._most = (at, lag), lag, lag
        if lag < self._least:
            self._least = lag
        if lag > self._most:
            self._most = lag

    def _steer(self, at: float) -> None:
        self._before, self._since, self._rate = self.correction(at), at, 0.0
        windows = list(self._windows)
        slopes = [(new.lag - old.lag) / (new.at - old.at) for old, new in pairwise(windows)]
        if not slopes:
            return
        # A feed that comes in bursts, or is catching up after a stall, is only delayed.
        late = min(window.lag for window in windows[-2:]) - self._before
        bursts = 2 * min(window.spread for window in windows[-2:])
        self.behind = late if late > _FAR_BEHIND + bursts and slopes[-1] > -_MOST_DRIFT else 0.0
        if len(slopes) < 4:
            return
        # Jitter has slopes of both signs. Only what three quarters of them agree on is drift.
        slopes.sort()
        low, high = slopes[len(slopes) // 4], slopes[-1 - len(slopes) // 4]
        drift = max(low, 0) + min(high, 0)
        if abs(drift) <= _MOST_DRIFT:
            error = min(window.lag + drift * (at - window.at) for window in windows) - self._before
            excess = error - _clamp(error, _CLOSE_ENOUGH)
            self._rate = (drift if drift * excess > 0 else 0) + _clamp(excess / _SETTLING, _GENTLE)
