"""Giving each picture the time at which it is shown, where the container has none or a wrong one.

The pictures' own headers give their order. A *group* is a picture, and those that are decoded after it and
shown before it. Times are worked out group by group, and samples leave in the order in which they came.
"""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from framewell.media.containers.picture_headers import Picture
from framewell.media.containers.segment import Sample
from framewell.media.ingest.glitches import GlitchFilter, Timed

_DEEPEST_REORDER = 16
_LARGEST_GROUP = 64


@dataclass(slots=True)
class Coded:
    sample: Sample
    header: bytes
    picture: Picture
    has_pts: bool
    """If not, the sample's is its decode time."""


class DisplayOrder:
    """`delay` is how many pictures the decoder holds back. `glitches` sees the times in display order."""

    def __init__(self, delay: int, timescale: int, glitches: GlitchFilter[Sample]) -> None:
        self._delay, self._timescale, self._glitches = delay, timescale, glitches
        self._group: list[Coded] = []
        self._floor: float = -math.inf
        """The order of the last picture before the group."""
        self._waiting: deque[list[Coded]] = deque()
        self._settled = 0
        """How many samples of the waiting groups have their final times."""
        self._first = True
        self._offset = 0
        """From the nth decode time to the nth display time."""
        self._container_reorders = self._container_misorders = self._derives_dts = False
        self._shown: deque[int] = deque(maxlen=_DEEPEST_REORDER)
        self._last_dts: int | None = None

    def add(self, coded: Coded) -> list[Coded]:
        picture, order = coded.picture, coded.picture.order
        if order is None:
            self._close()
            self._forget()
            self._group = [coded]
            self._close()
            self._forget()
        elif self._joins(coded, order):
            self._group.append(coded)
        else:
            self._close()
            if picture.restarts:
                self._floor = -math.inf
            elif order <= self._floor:  # pictures were lost, or are reordered across groups
                self._forget()
            self._group = [coded]
            if picture.in_order:
                self._close()
        return self._ready()

    def finish(self) -> list[Coded]:
        self._close()
        self._take(self._glitches.finish())
        return self._ready()

    def _joins(self, coded: Coded, order: int) -> bool:
        if not 0 < len(self._group) < _LARGEST_GROUP or coded.picture.restarts:
            return False
        anchor = self._group[0]
        return (
            self._floor < order < _order(anchor)
            and all(_order(other) != order for other in self._group)
            and (coded.picture.bidirectional or coded.sample.pts < anchor.sample.pts)
        )

    def _close(self) -> None:
        group, self._group = self._group, []
        if not group:
            return
        shown = sorted(group, key=_order)
        self._floor = _order(shown[-1])
        self._time(group, shown)
        self._derives_dts |= any(coded.sample.pts < coded.sample.dts for coded in group)
        hidden = any(coded.sample.discard for coded in group)
        if hidden:  # an edit list, at whose cuts times do go back
            self._forget()
        if self._first:
            for coded in shown[:-1]:
                coded.sample.discard |= coded.picture.needs_previous_gop
            self._first = False
        self._waiting.append(group)
        for coded in shown:
            self._take(self._glitches.add(Timed(coded.sample.pts, coded.sample.duration, coded.sample)))
            if hidden:
                self._forget()

    def _time(self, group: list[Coded], shown: list[Coded]) -> None:
        if all(coded.has_pts for coded in group):
            if len(group) > 1 and self._is_misordered(group):
                for coded, time in zip(shown, sorted(coded.sample.pts for coded in group), strict=True):
                    coded.sample.pts = time
            if len(group) == 1:
                self._offset = group[0].sample.pts - group[0].sample.dts
            return
        slots = list(zip(shown, sorted(coded.sample.dts for coded in group), strict=True))
        self._offset = next((coded.sample.pts - dts for coded, dts in slots if coded.has_pts), self._offset)
        for coded, dts in slots:
            if not coded.has_pts:
                coded.sample.pts = dts + self._offset
        self._derives_dts |= not self._offset

    def _is_misordered(self, group: list[Coded]) -> bool:
        """Whether the container's times simply count the pictures as they come."""
        if not (self._container_reorders or self._container_misorders):
            before = self._glitches.newest
            times = [*([before.time] if before else []), *(coded.sample.pts for coded in group)]
            least = min(later - earlier for earlier, later in pairwise(times))
            self._container_reorders = group[-1].sample.pts < group[0].sample.pts
            self._container_misorders = 4 * least > min(coded.sample.duration for coded in group)
            self._derives_dts |= self._container_misorders
        return self._container_misorders

    def _forget(self) -> None:
        self._take(self._glitches.forget())
        self._floor = -math.inf

    def _take(self, settled: list[Timed[Sample]]) -> None:
        for timed in settled:
            timed.item.pts = timed.time
            self._derives_dts |= timed.repaired  # FFmpeg may have worked them out from the wrong time
        self._settled += len(settled)

    def _ready(self) -> list[Coded]:
        ready = []
        while self._waiting and len(self._waiting[0]) <= self._settled:
            group = self._waiting.popleft()
            self._settled -= len(group)
            samples = [coded.sample for coded in group]
            times = sorted(sample.pts for sample in samples)
            if self._derives_dts and group[0].picture.order is not None:
                self._derive_dts(samples, times)
            self._shown.extend(times)
            self._last_dts = samples[-1].dts
            ready += group
        return ready

    def _derive_dts(self, samples: list[Sample], times: list[int]) -> None:
        """The nth picture is decoded when the one `delay` places before the nth is shown."""
        needed = max(at - times.index(sample.pts) for at, sample in enumerate(samples))
        delay = self._delay = min(max(self._delay, needed), _DEEPEST_REORDER)
        if samples[0].keyframe and self._shown and not 0 < times[0] - self._shown[-1] < self._timescale // 2:
            self._shown.clear()  # a gap, which belongs before the keyframe
        history = [*self._shown, *times]
        while len(history) < len(times) + delay:
            history.insert(0, history[0] - samples[0].duration)
        floor = self._last_dts
        for sample, dts in zip(samples, history[-len(times) - delay :], strict=False):
            floor = sample.dts = dts if floor is None or not dts <= floor < sample.pts else floor + 1


def _order(coded: Coded) -> int:
    return coded.picture.order or 0
