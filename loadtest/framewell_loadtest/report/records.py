"""A step's figures as one flat record, and the grouping of steps by their settings."""

from collections.abc import Iterable
from typing import Any

from framewell_loadtest.report.cost import Costing
from framewell_loadtest.results import StepResult
from framewell_loadtest.units import format_size

Settings = tuple[tuple[str, Any], ...]


def settings(result: StepResult) -> dict[str, Any]:
    """What distinguishes this step from others: the workload's parameters and the fleet's."""
    fleet = result.fleet
    machines = ("hosts", "instance_type", "service_hosts", "service_instance_type")
    given = {name: getattr(fleet, name) for name in machines if getattr(fleet, name) is not None}
    return {"workload": result.step.workload, **result.step.settings(), **given}


def grouped(results: Iterable[StepResult], *ignoring: str) -> dict[Settings, list[StepResult]]:
    """Steps that differ only in the settings ignored."""
    groups: dict[Settings, list[StepResult]] = {}
    for result in results:
        key = tuple(item for item in settings(result).items() if item[0] not in ignoring)
        groups.setdefault(key, []).append(result)
    return groups


def varying(results: Iterable[StepResult]) -> list[str]:
    every = [settings(result) for result in results]
    names = dict.fromkeys(name for one in every for name in one)
    return [name for name in names if len({one.get(name) for one in every}) > 1]


def in_words(given: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(_phrase(name, value) for name, value in given if (name, value) != ("service_hosts", 1))


def _phrase(name: str, value: Any) -> str:
    if name in ("threads", "hosts", "streams", "followers", "readers", "service_hosts"):
        return f"{value} {name.replace('_', ' ').removesuffix('s' if value == 1 else '')}"
    forms = {
        "part_size": "{} parts",
        "concurrency": "concurrency {}",
        "via": {"store": "straight to the store", "defaults": "SDK defaults"}.get(value, "through Framewell"),
        "media": "{} media",
        "buffer": "{}-frame buffer",
        "fps": "{} fps",
        "service_instance_type": "service on {}",
    }
    return forms.get(name, "{}").format(format_size(value) if name.endswith("size") else value)


def title(result: StepResult, names: Iterable[str] | None = None) -> str:
    """The step in words: all of it, or only the settings named."""
    given = settings(result)
    if names is None:
        return in_words(item for item in given.items() if item != ("hosts", 1))
    return in_words((name, given[name]) for name in names if name in given) or result.step.workload


def total_streams(result: StepResult) -> int:
    return int(getattr(result.step, "streams", 0)) * len(result.hosts)


def most_held(results: Iterable[StepResult]) -> StepResult | None:
    return max((result for result in results if result.held), key=total_streams, default=None)


def record(result: StepResult, costing: Costing) -> dict[str, Any]:
    latency, cost = result.latency, costing.of(result)
    figures = {
        "seconds": result.step.duration,
        "mb_per_second": result.bytes_per_second / 1e6,
        "gbit_per_second": result.gbit_per_second,
        "frames_per_second": result.frames_per_second,
        **{f"{name}_ms": latency and getattr(latency, name) for name in ("p50", "p99", "p999", "max")},
        "dropped": result.dropped,
        "errors": result.errors,
        "dead_hosts": len(result.dead_hosts),
        "client_cpu_seconds_per_gb": result.client_cpu_per_gb,
        "service_cpu_seconds_per_gb": result.service_cpu_per_gb,
        "dollars_per_gbit_per_second_hour": cost and cost.per_gbit_hour,
        "dollars_per_stream_hour": cost and cost.per_stream_hour,
        "problems": "; ".join(result.problems),
    }
    rounded = {name: float(f"{v:.6g}") if isinstance(v, float) else v for name, v in figures.items()}
    return settings(result) | rounded
