"""The report's page."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from framewell.model.words import counted
from framewell_loadtest.report.cost import Costing
from framewell_loadtest.report.figures import charts
from framewell_loadtest.report.records import grouped, most_held, title, varying
from framewell_loadtest.report.regression import Comparison
from framewell_loadtest.results import Results, StepResult
from framewell_loadtest.units import format_number

_ABOUT = {
    "sweep": "Threads write or read as fast as they can. Hollow diamonds were published by BBC R&D for other "
    "hardware, and were not measured here.",
    "frametest": "Unpaced frames, with a few threads. Hollow diamonds were published for other hardware, and "
    "were not measured here.",
    "playback": "Real-time players. A frame is dropped if it arrives after the player's buffer has run out.",
    "cameras": "Each stream makes ten durable writes of 460 KB a second. A write that is a second late is "
    "dropped. This is not a SPEC result.",
    "live": "One writer, a frame at a time. The delay runs from when the write was due to each follower's "
    "receipt.",
}
_COLUMNS = ("MB/s", "Frames/s", "p50 ms", "p99 ms", "p99.9 ms", "Max ms", "Dropped", "Errors")
_CPU = ("Client CPU s/GB", "Service CPU s/GB")


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _box(heading: str, items: Sequence[str], kind: str = "") -> str:
    return f'<section class="box {kind}"><h2>{escape(heading)}</h2>{_list(items)}</section>' if items else ""


def _table(head: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    """Each row is its class and its cells."""
    body = "".join(
        f'<tr class="{kind}">{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
        for kind, cells in rows
    )
    heads = "".join(f"<th>{escape(cell)}</th>" for cell in head)
    return f'<div class="scroll"><table><thead><tr>{heads}</tr></thead><tbody>{body}</tbody></table></div>'


def _step_row(result: StepResult, names: Sequence[str]) -> tuple[str, list[str]]:
    latency = (getattr(result.latency, name, None) for name in ("p50", "p99", "p999", "max"))
    rates = result.bytes_per_second / 1e6, result.frames_per_second
    figures = (
        *rates,
        *latency,
        result.dropped,
        result.errors,
        result.client_cpu_per_gb,
        result.service_cpu_per_gb,
    )
    name = title(result, names) + (" (void)" if result.problems else "")
    return "void" if result.problems else "dropped" if result.dropped else "", [
        name,
        *map(format_number, figures),
    ]


def _workload(workload: str, results: Sequence[StepResult]) -> str:
    names = varying(results)
    fixed = [name for name in (*results[0].step.settings(), "hosts", "instance_type") if name not in names]
    ordered = [
        result
        for group in grouped(results, "streams").values()
        for result in sorted(group, key=lambda result: getattr(result.step, "streams", 0))
    ]
    return (
        f'<section id="{workload}"><h2>{workload}</h2><p>{escape(_ABOUT[workload])} '
        f"In every step: {escape(title(results[0], fixed))}.</p>"
        f'<div class="charts">{"".join(charts(workload, results))}</div>'
        f"{_table(('Step', *_COLUMNS, *_CPU), (_step_row(result, names) for result in ordered))}</section>"
    )


def _dollars(value: float | None) -> str:
    return "–" if value is None else f"${format_number(value)}"


def _costs(results: Sequence[StepResult], costing: Costing) -> str:
    best = (
        most_held(group)
        if hasattr(group[0].step, "streams")
        else max(group, key=lambda r: r.bytes_per_second)
        for group in grouped(results, "streams", "threads", "part_size", "concurrency").values()
        if group[0].step.workload != "live"
    )
    rows = [
        (
            "",
            [
                title(result),
                *map(_dollars, (cost.hosts, cost.requests, cost.per_gbit_hour, cost.per_stream_hour)),
            ],
        )
        for result in best
        if result and (cost := costing.of(result))
    ]
    prices = costing.prices
    about = f"An hour at the best point of each kind, at the prices of {prices.date} for {prices.region}. "
    if any(result.fleet.instance_type is None for result in results):
        about += (
            f"This run was not on EC2: the machine is priced as one {costing.stand_in}, and the store as S3. "
        )
    about += (
        "Hosts are the load and service hosts. Requests are estimated: one for each 8 MiB that is packed or "
        "prefetched, and otherwise one for each frame or 8 MiB of it, and one more for Framewell's log. "
        "Redis, storage and traffic that leaves AWS are not counted."
    )
    table = _table(("Step", "Hosts", "S3 requests", "Per Gbit/s for an hour", "Per stream-hour"), rows)
    source = f'<p class="note">Prices: {escape(prices.source)}</p>'
    return f'<section id="cost"><h2>Cost</h2><p>{escape(about)}</p>{table}{source}</section>' if rows else ""


def _comparison(comparison: Comparison) -> str:
    if comparison.regressions:
        return _box(
            f"Regressions since {comparison.earlier}", comparison.regressions + comparison.notes, "bad"
        )
    clear = [f"No regression beyond the noise, in {counted(comparison.compared, 'comparison')}."] * bool(
        comparison.compared
    )
    return _box(f"Since {comparison.earlier}", clear + comparison.notes, "" if clear else "bad")


def render(results: Results, costing: Costing, advice: Sequence[str], comparison: Comparison | None) -> str:
    steps = results.steps
    problems = [f"{title(step)}: {problem}" for step in steps for problem in step.problems]
    skews = [f"{title(step)}: hosts started {step.skew:.1f} s apart." for step in steps if step.skew]
    workloads = dict.fromkeys(step.step.workload for step in steps)
    facts = " · ".join(filter(None, (results.date, results.setting, results.machine)))
    body = [
        f'<h1>Framewell load test: {escape(results.name)}</h1><p class="note">{escape(facts)}</p>',
        _box("Steps whose figures are void", problems, "bad"),
        _box("Totals that may be too high", skews, "bad"),
        _comparison(comparison) if comparison else "",
        _box("Recommended settings", advice),
        *(_workload(name, [step for step in steps if step.step.workload == name]) for name in workloads),
        _costs(steps, costing) if steps else "<p>No step ran.</p>",
    ]
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(results.name)} · Framewell</title><style>{style}</style></head>\n"
        "<body><main>" + "\n".join(body) + "</main></body></html>\n"
    )
