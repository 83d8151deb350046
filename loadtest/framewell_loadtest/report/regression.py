"""What got worse since an earlier run, by more than the noise."""

import math
import statistics
from collections.abc import Iterator

import msgspec

from framewell_loadtest.report.records import grouped, in_words, most_held, title, total_streams
from framewell_loadtest.results import Results, StepResult
from framewell_loadtest.units import format_number

TOLERANCE = 0.15
_STANDARD_ERRORS = 3
_SEARCHED = ("playback", "cameras")
# A percentile must grow by this factor and by a millisecond, and rest on this many samples.
_LATENCY = {"p50": (1.5, 20), "p99": (2.0, 1000)}


class Comparison(msgspec.Struct, frozen=True):
    earlier: str
    compared: int
    regressions: list[str]
    notes: list[str]


def compare(results: Results, earlier: Results, tolerance: float = TOLERANCE) -> Comparison:
    # Searches try different counts of streams, so those are compared by the most with no drop.
    now, before = (grouped(run.steps, "streams") for run in (results, earlier))
    regressions = [f"{title(step)}: {problem}" for step in results.steps for problem in step.problems]
    compared = 0
    for key in (key for key in now if key in before):
        new, old = ([step for step in steps if not step.problems] for steps in (now[key], before[key]))
        if new and old:
            compared += 1
            searched = new[0].step.workload in _SEARCHED
            found = _fewer_streams(new, old, tolerance) if searched else _slower(new[-1], old[-1], tolerance)
            regressions += [f"{in_words(key)}: {finding}" for finding in found]
    notes = [f"Not run this time: {in_words(key)}" for key in before if key not in now]
    if not compared:
        notes.append("The two runs have no sound step in common, so nothing was compared.")
    if results.machine != earlier.machine:
        notes.append(f"The earlier run was on another machine: {earlier.machine}")
    return Comparison(f"{earlier.name} of {earlier.date}", compared, regressions, notes)


def _standard_error(result: StepResult) -> float:
    rates = [rate for _, rate in result.series]
    return statistics.stdev(rates) / math.sqrt(len(rates)) if len(rates) > 1 else 0


def _slower(new: StepResult, old: StepResult, tolerance: float) -> Iterator[str]:
    was, is_now = old.bytes_per_second, new.bytes_per_second
    noise = _STANDARD_ERRORS * math.hypot(_standard_error(new), _standard_error(old))
    if was - is_now > max(tolerance * was, min(noise, was / 2)):
        yield f"throughput fell from {format_number(was / 1e6)} to {format_number(is_now / 1e6)} MB/s"
    first, second = old.latency, new.latency
    if not first or not second:
        return
    for name, (factor, samples) in _LATENCY.items():
        low, high = getattr(first, name), getattr(second, name)
        if min(first.count, second.count) >= samples and high > max(
            low * max(factor, 1 + 2 * tolerance), low + 1
        ):
            yield f"{name} rose from {format_number(low)} to {format_number(high)} ms"
    if not old.dropped and new.dropped > second.count / 100:
        yield f"{new.dropped} frames were dropped, where none had been"


def _fewer_streams(new: list[StepResult], old: list[StepResult], tolerance: float) -> Iterator[str]:
    is_now, was = (total_streams(best) if best else 0 for best in (most_held(new), most_held(old)))
    failed_where_it_held = any(not step.held and total_streams(step) <= was for step in new)
    if failed_where_it_held and is_now < was * (1 - tolerance):
        yield f"the most streams with no dropped frame fell from {was} to {is_now}"
