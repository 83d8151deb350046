"""The clock of one step, and its raw samples. They are analysed only once the step is over."""

import threading
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from framewell import Damaged, FramewellError
from framewell_loadtest.footage import Corrupt
from framewell_loadtest.latency import Histogram
from framewell_loadtest.results import HostResult

_INTERVALS = 10
_MOST_INTERVALS = 600
_PAUSE_AFTER_ERROR = 0.05
now = time.perf_counter


class Recorder:
    def __init__(self, warmup: float, duration: float) -> None:
        self.began = now()
        self.opens = self.began + warmup
        self.closes = self.opens + duration
        self.stopped = threading.Event()
        self._duration = duration
        self._samples = array("d")
        self._lock = threading.Lock()
        self._due: Counter[float] = Counter()
        self._errors = self._corrupt = 0
        self._first_error: str | None = None

    @property
    def running(self) -> bool:
        return now() < self.closes and not self.stopped.is_set()

    def sleep_until(self, moment: float) -> None:
        if (left := moment - now()) > 0:
            self.stopped.wait(left)

    def times(self, fps: float, phase: float = 0) -> list[float]:
        """When each frame of a paced stream is due."""
        times = (self.began + phase + n / fps for n in range(int((self.closes - self.began) * fps) + 1))
        return [moment for moment in times if moment < self.closes]

    def schedule(self, fps: float, phase: float = 0) -> list[float]:
        """`times`, for frames that count as dropped unless they are recorded in time."""
        due = self.times(fps, phase)
        with self._lock:
            self._due.update(moment for moment in due if moment >= self.opens)
        return due

    def pace(self, due: list[float], allowance: float) -> Iterator[tuple[int, float]]:
        """Yields each frame's number and due time when it is due. Stops once all the rest would be late."""
        for number, moment in enumerate(due):
            self.sleep_until(moment)
            if self.stopped.is_set() or now() > self.closes + allowance:
                return
            yield number, moment

    def record(self, began: float, ended: float | None = None) -> None:
        # One call into C, so threads need no lock.
        self._samples.extend((began, now() if ended is None else ended))

    def attempt(self, work: Callable[[], object]) -> bool:
        """Errors count in the warm-up too."""
        try:
            work()
        except Exception as error:
            with self._lock:
                self._errors += 1
                self._corrupt += isinstance(error, Corrupt | Damaged)
                self._first_error = self._first_error or describe(error)
            self.stopped.wait(_PAUSE_AFTER_ERROR)
            return False
        return True

    def result(self, host: str, size: int, allowance: float | None) -> HostResult:
        began, ended = np.frombuffer(self._samples).reshape(-1, 2).T
        counted = (ended if allowance is None else began) >= self.opens
        latencies = (ended - began)[counted]
        dropped = 0
        if allowance is not None:
            # Frames that never came are the slowest of all. Each had waited at least until the step ended.
            missing = np.array([*(self._due - Counter(began.tolist())).elements()])
            latencies = np.concatenate([latencies, self.closes + allowance - missing])
            dropped = int((latencies > allowance).sum())
        histogram = Histogram()
        for seconds, count in zip(*np.unique(latencies.round(6), return_counts=True), strict=True):
            histogram.record(float(seconds), int(count))
        intervals = min(max(round(self._duration), _INTERVALS), _MOST_INTERVALS)
        edges = np.linspace(self.opens, self.closes, intervals + 1)
        # A frame is spread evenly over its time in flight, so a long one is not counted at one instant.
        span = np.maximum(ended - began, 1e-9)
        done = np.array([np.clip((edge - began) / span, 0, 1).sum() for edge in edges])
        return HostResult(
            host=host,
            seconds=self._duration,
            frames=float(done[-1] - done[0]),
            bytes=float(done[-1] - done[0]) * size,
            dropped=dropped,
            errors=self._errors,
            corrupt=self._corrupt,
            first_error=self._first_error,
            histogram=histogram.encode(),
            interval=self._duration / intervals,
            series=(np.diff(done) * size).round().tolist(),
        )


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, FramewellError | Corrupt) else f"{type(error).__name__}: {error}"
