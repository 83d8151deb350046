"""The settings that a run's figures recommend."""

from collections.abc import Iterator, Sequence

from framewell_loadtest.report.records import (
    grouped,
    in_words,
    most_held,
    settings,
    title,
    total_streams,
    varying,
)
from framewell_loadtest.results import StepResult
from framewell_loadtest.units import format_number

_NEARLY = 0.9
_TUNING = ("threads", "part_size", "concurrency")
_DECAY = 0.7


def recommend(results: Sequence[StepResult]) -> list[str]:
    sound = [result for result in results if not result.problems and result.hosts]
    return [*_tuning(sound), *_capacity(sound), *_decay(sound)]


def _rate(result: StepResult) -> str:
    return f"{format_number(result.bytes_per_second / 1e6)} MB/s"


def _tuning(results: Sequence[StepResult]) -> Iterator[str]:
    """The fewest threads that come near the best: more would only add latency."""
    sweeps = [result for result in results if result.step.workload == "sweep"]
    named = [
        "operation",
        "size",
        *(n for n in varying(sweeps) if n not in ("operation", "size", "via", *_TUNING)),
    ]
    for group in grouped(sweeps, "via", *_TUNING).values():
        by_route = {
            via: [r for r in group if settings(r)["via"] == via] for via in ("framewell", "defaults", "store")
        }
        ours = by_route["defaults"] + by_route["framewell"]
        best = max((result.bytes_per_second for result in ours), default=0)
        if not best:
            continue
        good = [result for result in ours if result.bytes_per_second >= _NEARLY * best]
        choice = min(good, key=lambda result: settings(result)["threads"])
        how = title(choice, ["via"] if settings(choice)["via"] == "defaults" else _TUNING)
        text = f"To {title(choice, named)}: {how}, for {_rate(choice)}."
        if by_route["store"]:
            straight = max(by_route["store"], key=lambda result: result.bytes_per_second)
            text += f" Straight to the store, the best was {_rate(straight)}."
        yield text


def _capacity(results: Sequence[StepResult]) -> Iterator[str]:
    paced = [result for result in results if result.step.workload in ("playback", "cameras")]
    for key, group in grouped(paced, "streams").items():
        what, best = in_words(item for item in key if item != ("hosts", 1)), most_held(group)
        held = total_streams(best) if best else 0
        failed = min((count for count in map(total_streams, group) if count > held), default=None)
        plan = f"plan for {in_words([('streams', held)])}" if held else "no count kept up"
        yield f"For {what}: {plan}. " + (
            f"At {failed}, frames were dropped." if failed else "More were not tried."
        )


def _decay(results: Sequence[StepResult]) -> Iterator[str]:
    """Whether throughput fell during the step, as when a burstable instance runs out of CPU credits."""
    for result in results:
        rates = [rate for _, rate in result.series]
        fifth = len(rates) // 5
        if result.step.duration >= 60 and fifth and sum(rates[-fifth:]) < _DECAY * sum(rates[:fifth]):
            first, last = (format_number(sum(part) / fifth / 1e6) for part in (rates[:fifth], rates[-fifth:]))
            yield f"Do not count on {title(result)} for long: it fell from {first} to {last} MB/s."
