"""Telling a few odd timestamps from a clock that has really jumped, and putting them right."""

from collections import deque
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Generic, TypeVar

T = TypeVar("T")

FAR_SECONDS = 10
"""A first or last frame of an MPEG stream is never this far from its neighbour."""
_LEAST_WITNESSES = 3
_MOST_HELD = 200


@dataclass(slots=True)
class Timed(Generic[T]):
    time: int
    length: int
    item: T
    stamped: bool = True
    """False if its time was only counted on from the one before, as for the sound in one MPEG-TS packet."""
    repaired: bool = False

    @property
    def end(self) -> int:
        return self.time + self.length

    def leads_to(self, time: int) -> bool:
        return 2 * abs(time - self.end) <= self.length


class GlitchFilter(Generic[T]):
    """Takes one track's times, which should rise. Times that follow on are passed at once.

    An odd one is held for `patience` ticks. It was a glitch if the old clock then goes on as if nothing had
    happened. A first or last time has no such witness, and is wrong if it is out of order or `far` away.
    Where there are no gaps by nature (`gapless`), a glitch need not be out of order. A lasting step back of
    up to `squeeze` ticks is taken up by the frames that follow it, a tick apart.
    """

    def __init__(self, patience: int, far: float, gapless: bool = False, squeeze: int = 0) -> None:
        self._patience, self._far, self._gapless, self._squeeze = patience, far, gapless, squeeze
        self._held: deque[Timed[T]] = deque()
        self._last: Timed[T] | None = None
        self.repairs = 0

    @property
    def newest(self) -> Timed[T] | None:
        return self._held[-1] if self._held else self._last

    def add(self, timed: Timed[T]) -> list[Timed[T]]:
        self._held.append(timed)
        return self._settled(ending=False)

    def finish(self) -> list[Timed[T]]:
        return self._settled(ending=True)

    def forget(self) -> list[Timed[T]]:
        """Pass on what is held as it is. What comes next need not follow it."""
        held, self._held, self._last = list(self._held), deque(), None
        return held

    def _settled(self, ending: bool) -> list[Timed[T]]:
        settled, held = [], self._held
        while held:
            last = self._last
            if last is None:
                if not (ending or self._has_witnesses(0)):
                    break
                self._repair_first()
            elif not last.leads_to(held[0].time) and not self._repair_between(last):
                if not (ending or self._has_witnesses(self._patience)):
                    break
                self._repair_lasting(last, ending)
            self._last = held.popleft()
            settled.append(self._last)
        return settled

    def _has_witnesses(self, length: int) -> bool:
        held = self._held
        enough = sum(each.stamped for each in held) >= _LEAST_WITNESSES
        return (enough and sum(each.length for each in held) >= length) or len(held) >= _MOST_HELD

    def _repair_between(self, last: Timed[T]) -> bool:
        held, expected, in_order = self._held, last.end, self._held[0].time > last.time
        for count, (odd, after) in enumerate(pairwise(held), 1):
            expected += odd.length
            in_order &= after.time > odd.time
            if 2 * abs(after.time - expected) <= odd.length and (self._gapless or not in_order):
                self._lay_out(count, last.end)
                return True
        return False

    def _repair_first(self) -> None:
        held = self._held
        stamped = [at for at, each in enumerate(held) if at and each.stamped]
        if len(stamped) >= 2:
            second, third = stamped[:2]
            step = held[second].time - held[second - 1].time
            if not 0 <= step <= self._far and held[third - 1].leads_to(held[third].time):
                self._lay_out(second, held[second].time - sum(each.length for each in islice(held, second)))

    def _repair_lasting(self, last: Timed[T], ending: bool) -> None:
        held = self._held
        step = held[0].time - last.time
        if ending and not any(each.stamped for each in islice(held, 1, None)) and not 0 < step <= self._far:
            self._lay_out(len(held), last.end)
        elif len(held) > 1 and last.time + 1 < held[1].time and not last.time <= held[0].time <= held[1].time:
            if held[
                1
            ].stamped:  # where the rate varies there is no beat to go by, but one is still out of order
                self._lay_out(1, last.time + min(last.length, (held[1].time - last.time) // 2))
        elif self._squeeze and -self._squeeze <= step <= 0:
            self._lay_out(1, last.time + 1)

    def _lay_out(self, count: int, time: int) -> None:
        """Give the first few held ones times that follow on from `time`."""
        for each in islice(self._held, count):
            self.repairs += each.stamped
            each.time, each.repaired = time, True
            time = each.end
