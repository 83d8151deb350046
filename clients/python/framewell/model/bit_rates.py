"""A flow's `avg_bit_rate` and `max_bit_rate`: TAMS counts whole segments, in 1000 bits a second."""

from framewell.model.time import SECOND

_PEAK_MARGIN = 1.1
_LONGEST_UNSTATED = 3600 * SECOND


def _kilobits(size: int, ns: int) -> int:
    return max(size * 8 * SECOND // (1000 * max(ns, 1)), 1)


class BitRates:
    """As in HLS, the peak is that of runs of segments that last at least `shortest_run` nanoseconds."""

    def __init__(self, shortest_run: int) -> None:
        self._shortest_run = shortest_run
        self._size = self._ns = self._run_size = self._run_ns = self._peak = 0
        self._stated_ns = self._stated_peak = 0

    def add(self, size: int, ns: int) -> None:
        self._size, self._ns = self._size + size, self._ns + ns
        self._run_size, self._run_ns = self._run_size + size, self._run_ns + ns
        if self._run_ns >= self._shortest_run:
            self._peak = max(self._peak, _kilobits(self._run_size, self._run_ns))
            self._run_size = self._run_ns = 0

    @property
    def is_due(self) -> bool:
        """For a live feed, where each statement is a write: ever more seldom, or at a new peak."""
        wait = min(3 * self._stated_ns, _LONGEST_UNSTATED)
        return self._ns >= self._stated_ns + wait or self._peak > self._stated_peak * _PEAK_MARGIN

    def state(self) -> dict[str, int]:
        """The flow's two fields."""
        average = _kilobits(self._size, self._ns)
        self._stated_ns, self._stated_peak = self._ns, max(self._peak, average)
        return {"avg_bit_rate": average, "max_bit_rate": self._stated_peak}
