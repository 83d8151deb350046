"""What a row of the comparison is, and how its sides are timed."""

import resource
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from framewell_loadtest.rig import Rig, Service

T = TypeVar("T")
U = TypeVar("U")


class Measure(msgspec.Struct, frozen=True):
    """One run of one side."""

    value: float
    size: float = 0
    """The bytes moved, for CPU per GB."""
    client_cpu: float = 0
    service_cpu: float | None = None
    note: str = ""


class Bound(msgspec.Struct, frozen=True):
    limit: float
    upper: bool

    def holds(self, value: float) -> bool:
        return value <= self.limit if self.upper else value >= self.limit


def at_least(limit: float) -> Bound:
    return Bound(limit, upper=False)


def at_most(limit: float) -> Bound:
    return Bound(limit, upper=True)


@dataclass(frozen=True)
class Trial:
    ours: Callable[[], Measure]
    baseline: Callable[[], Measure] | None = None


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    work: str
    baseline: str
    unit: str
    target: Bound | None
    """Bounds the ratio, or our own value where the trial has no baseline."""
    prepare: Callable[[Rig, bool], Trial]
    """Takes a fresh rig, and whether to run at a small scale."""
    lower_is_better: bool = False
    """The ratio is then the baseline's value over ours."""
    warm_up: bool = True
    """Run each side once before the runs that count."""
    runs: int | None = None
    """1 for a count that does not vary from run to run, and many for a difference smaller than the noise."""


def _own_cpu() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Stopwatch:
    """Times a block, and the CPU that this process and the given services spend in it."""

    def __init__(self, *services: Service) -> None:
        self._services = services

    def __enter__(self) -> Self:
        self._service_cpu = -sum(service.cpu() for service in self._services)
        self._client_cpu = -_own_cpu()
        self.seconds = -time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()
        self._client_cpu += _own_cpu()
        self._service_cpu += sum(service.cpu() for service in self._services)

    def measure(self, value: float, size: float = 0, note: str = "") -> Measure:
        return Measure(value, size, self._client_cpu, self._service_cpu if self._services else None, note)

    def rate(self, size: float) -> Measure:
        """MB a second."""
        return self.measure(size / self.seconds / 1e6, size)


def in_threads(threads: int, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
