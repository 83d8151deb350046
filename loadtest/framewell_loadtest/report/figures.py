"""Which charts each workload gets."""

import math
from collections.abc import Callable, Iterator, Sequence

from framewell_loadtest.report.chart import COLOURS, Axis, Series, chart
from framewell_loadtest.report.records import grouped, settings, title, total_streams, varying
from framewell_loadtest.results import StepResult
from framewell_loadtest.steps import FRAMETEST_SIZES
from framewell_loadtest.units import format_size

Metric = Callable[[StepResult], float]
_STYLES = {"store": "dashed", "defaults": "dotted"}
_ACROSS = {
    "size": Axis("Frame size", log=True, show=format_size),
    "threads": Axis("Threads on each host", log=True),
    "hosts": Axis("Load hosts", log=True),
}
_BBC = {
    "size": Series("Published: BBC R&D, one EC2 host to S3", [(100e6, 1.4), (500e6, 1.4)], style="published"),
    "threads": Series("Published: BBC R&D, one EC2 host, 10 MB", [(10, 1.4), (20, 1.4)], style="published"),
    "hosts": Series("Published: BBC R&D, EC2 to S3", [(1, 1.4), (90, 120)], style="published"),
}
_NFS = Series(
    "Published: NFS over RDMA", [(FRAMETEST_SIZES["4k"], 92), (FRAMETEST_SIZES["8k"], 26)], style="published"
)


def _percentile(name: str) -> Metric:
    return lambda result: getattr(result.latency, name, math.nan)


def _lines(results: Sequence[StepResult], along: str, x: Metric, y: Metric) -> tuple[list[Series], str]:
    """A line for each combination of the other settings. Routes differ in dashes, not colour."""
    if along == "threads":
        results = [result for result in results if settings(result).get("via") != "defaults"]
    fleets = {(result.fleet.hosts, result.fleet.service_hosts) for result in results}
    service_grows_with_load = along == "hosts" and len(dict(fleets)) == len(fleets)
    moving = [along, "service_hosts"] if service_grows_with_load else [along]
    groups = list(grouped(results, *moving).values())
    # A single point comes from a sweep of another setting, and is drawn in that one's chart.
    groups = [group for group in groups if len(group) > 1] or groups
    names = [name for name in varying(result for group in groups for result in group) if name not in moving]
    if len(groups) == 1:
        names = [name for name in groups[0][0].step.settings() if name not in moving]

    def family(result: StepResult) -> str:
        ignored = ("via", "threads") if settings(result).get("via") == "defaults" else ("via",)
        return title(result, [name for name in names if name not in ignored])

    families = list(dict.fromkeys(family(group[0]) for group in groups))
    lines = [
        Series(
            title(first, [n for n in names if (n, settings(first).get("via")) != ("threads", "defaults")]),
            [(x(result), y(result)) for result in (first, *rest)],
            families.index(family(first)),
            _STYLES.get(settings(first).get("via", ""), "solid"),
        )
        for first, *rest in groups
    ]
    shown = [line for line in lines if line.colour < COLOURS]
    return shown, f"{len(shown)} of {len(lines)} lines; the table has all." if shown != lines else ""


def _setting(name: str) -> Metric:
    return lambda result: settings(result)[name]


def _sweep(results: Sequence[StepResult]) -> Iterator[str]:
    for along in [name for name in _ACROSS if name in varying(results)] or ["threads"]:
        for operation in ("write", "read"):
            some = [result for result in results if settings(result)["operation"] == operation]
            lines, note = _lines(some, along, _setting(along), lambda result: result.gbit_per_second)
            heading = f"{operation.capitalize()} throughput by {along}"
            yield chart(heading, _ACROSS[along], Axis("Gbit/s"), [*lines, _BBC[along]], note)
            lines, note = _lines(some, along, _setting(along), _percentile("p50"))
            heading = f"{operation.capitalize()} latency by {along}"
            yield chart(heading, _ACROSS[along], Axis("ms, median", log=True), lines, note)


def _frametest(results: Sequence[StepResult]) -> Iterator[str]:
    lines, note = _lines(
        results, "preset", lambda r: FRAMETEST_SIZES[settings(r)["preset"]], lambda r: r.frames_per_second
    )
    yield chart("Frames a second by size", _ACROSS["size"], Axis("frames/s"), [*lines, _NFS], note)


def _streams(results: Sequence[StepResult]) -> Iterator[str]:
    across = Axis("Streams, on all hosts", log=True)
    lines, note = _lines(results, "streams", total_streams, lambda result: result.dropped)
    yield chart("Dropped frames by streams", across, Axis("frames dropped"), lines, note)
    lines, note = _lines(results, "streams", total_streams, _percentile("p99"))
    yield chart("Delay from when a frame was due", across, Axis("ms, p99", log=True), lines, note)


def _live(results: Sequence[StepResult]) -> Iterator[str]:
    for name, label in (("p50", "median"), ("p99", "p99")):
        lines, note = _lines(results, "followers", _setting("followers"), _percentile(name))
        across = Axis("Followers on each host", log=True)
        yield chart(f"Delay from write to arrival, {label}", across, Axis("ms"), lines, note)


def _over_time(results: Sequence[StepResult]) -> str:
    shown = sorted(results, key=lambda result: -result.bytes_per_second)[:COLOURS]
    names = varying(shown) or None
    lines = [
        Series(title(result, names), [(at, rate * 8 / 1e9) for at, rate in result.series], colour)
        for colour, result in enumerate(shown)
    ]
    note = f"The {COLOURS} fastest of {len(results)} steps." if len(results) > COLOURS else ""
    return chart("Throughput over time", Axis("Seconds after the warm-up"), Axis("Gbit/s"), lines, note)


_CHARTS = {"sweep": _sweep, "frametest": _frametest, "playback": _streams, "cameras": _streams, "live": _live}


def charts(workload: str, results: Sequence[StepResult]) -> list[str]:
    """A step that had errors or a dead host is not drawn."""
    sound = [result for result in results if not result.problems]
    durations = sorted({result.step.duration for result in sound})
    timelines = (_over_time([r for r in sound if r.step.duration == duration]) for duration in durations)
    return [figure for figure in (*_CHARTS[workload](sound), *timelines) if figure]
