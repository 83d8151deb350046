"""What a run records, how hosts are merged, and the results file."""

import os
import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import msgspec
import psutil

from framewell_loadtest.latency import Histogram, Latency
from framewell_loadtest.steps import Step
from framewell_loadtest.units import format_number

_FORMAT = 1
# Hosts that start further apart than this share of a step did not load the service together.
_MOST_SKEW = 0.2


class HostResult(msgspec.Struct, frozen=True, kw_only=True):
    """One host's measurements of one step, without its warm-up."""

    host: str
    started: float = 0
    seconds: float = 0
    frames: float = 0
    """A frame in flight at either end of the measured time counts in part."""
    bytes: float = 0
    dropped: int = 0
    errors: int = 0
    corrupt: int = 0
    first_error: str | None = None
    failure: str | None = None
    """Why the step could not run at all."""
    histogram: str = ""
    interval: float = 1
    series: list[float] = []
    """Bytes moved in each interval."""
    client_cpu: float = 0
    service_cpu: float | None = None


class Fleet(msgspec.Struct, frozen=True, kw_only=True):
    hosts: int = 1
    instance_type: str | None = None
    service_hosts: int = 1
    service_instance_type: str | None = None
    dollars_per_hour: float | None = None


class StepResult(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    step: Step
    fleet: Fleet
    hosts: list[HostResult]
    dead_hosts: list[str] = []

    @property
    def bytes_per_second(self) -> float:
        return sum(host.bytes / host.seconds for host in self.hosts if host.seconds)

    @property
    def gbit_per_second(self) -> float:
        return self.bytes_per_second * 8 / 1e9

    @property
    def frames_per_second(self) -> float:
        return sum(host.frames / host.seconds for host in self.hosts if host.seconds)

    @property
    def dropped(self) -> int:
        return sum(host.dropped for host in self.hosts)

    @property
    def errors(self) -> int:
        return sum(host.errors for host in self.hosts)

    @cached_property
    def latency(self) -> Latency | None:
        return Histogram(host.histogram for host in self.hosts).summary()

    @property
    def series(self) -> list[tuple[float, float]]:
        """Bytes a second over all hosts, by the middle of each interval."""
        running = [host for host in self.hosts if host.series]
        columns = zip(*(host.series for host in running), strict=False)
        return [
            ((n + 0.5) * running[0].interval, sum(c) / running[0].interval) for n, c in enumerate(columns)
        ]

    @property
    def client_cpu_per_gb(self) -> float | None:
        return self._per_gb(sum(host.client_cpu for host in self.hosts))

    @property
    def service_cpu_per_gb(self) -> float | None:
        # Every host reports the whole service's CPU time, so it is not summed.
        seen = [host.service_cpu for host in self.hosts if host.service_cpu is not None]
        return self._per_gb(max(seen)) if seen else None

    def _per_gb(self, seconds: float) -> float | None:
        moved = sum(host.bytes for host in self.hosts)
        return seconds / moved * 1e9 if moved else None

    @property
    def problems(self) -> list[str]:
        """Why these figures cannot be trusted. Dropped frames are a finding, not a problem."""
        found = [f"{name} gave no result" for name in self.dead_hosts]
        for host in self.hosts:
            if host.failure:
                found.append(f"{host.host} failed: {host.failure}")
            elif host.errors:
                kinds = f"{host.errors} errors" + (f", {host.corrupt} corrupt frames" if host.corrupt else "")
                found.append(f"{host.host} had {kinds}. The first: {host.first_error}")
        return found

    @property
    def skew(self) -> float | None:
        """The seconds between the first host's start and the last's, if enough to inflate the total."""
        starts = [host.started for host in self.hosts if host.seconds]
        skew = max(starts, default=0) - min(starts, default=0)
        return skew if skew > _MOST_SKEW * self.step.duration else None

    @property
    def held(self) -> bool:
        return not self.dropped and not self.problems

    def __str__(self) -> str:
        figures = [
            f"{format_number(self.bytes_per_second / 1e6)} MB/s",
            f"{format_number(self.frames_per_second)} frames/s",
        ]
        if latency := self.latency:
            spread = map(format_number, (latency.p50, latency.p99, latency.p999, latency.max))
            figures.append("p50 {} p99 {} p99.9 {} max {} ms".format(*spread))
        if self.step.workload not in ("sweep", "frametest"):
            figures.append(f"{self.dropped} dropped")
        cpu = map(format_number, (self.client_cpu_per_gb, self.service_cpu_per_gb))
        figures.append("CPU s/GB client {} service {}".format(*cpu))
        return "; ".join([f"{self.step}: {', '.join(figures)}", *self.problems])


def merge(step: Step, hosts: Mapping[str, HostResult | None], fleet: Fleet | None = None) -> StepResult:
    """A host with no result is dead: it adds nothing to the totals, and is named."""
    return StepResult(
        step=step,
        fleet=fleet or Fleet(hosts=len(hosts)),
        hosts=[result for result in hosts.values() if result],
        dead_hosts=[name for name, result in hosts.items() if result is None],
    )


def describe_machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}"
    return f"{system}, {os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}"


class Results(msgspec.Struct, frozen=True, kw_only=True):
    format: int = _FORMAT
    name: str
    date: str = msgspec.field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    machine: str = msgspec.field(default_factory=describe_machine)
    setting: str = ""
    """The store and the link, in words."""
    steps: list[StepResult]


def combine(runs: Sequence[Results]) -> Results:
    def all_of(field: str) -> str:
        return "; ".join(dict.fromkeys(filter(None, (getattr(run, field) for run in runs))))

    return Results(
        name=all_of("name"),
        date=max(run.date for run in runs),
        machine=all_of("machine"),
        setting=all_of("setting"),
        steps=[step for run in runs for step in run.steps],
    )


class _Versioned(msgspec.Struct):
    format: int


def save_results(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(path.name + ".part")
    unfinished.write_bytes(msgspec.json.encode(results))
    unfinished.replace(path)


def load_results(path: Path) -> Results:
    """`path` is a results file, or a folder that holds `results.json`."""
    path = path / "results.json" if path.is_dir() else path
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if msgspec.json.decode(text, type=_Versioned).format <= _FORMAT:
            results = msgspec.json.decode(text, type=Results)
            Histogram(host.histogram for step in results.steps for host in step.hosts)
            return results
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"{path} is not a result of `framewell bench` or `fleet run`: {error}") from None
    raise ValueError(f"{path} was written by a newer Framewell. Upgrade to read it.")
