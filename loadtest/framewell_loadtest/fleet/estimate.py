"""How long an experiment takes on EC2, and the most that it can cost."""

import math
from dataclasses import dataclass

from framewell_loadtest.fleet.experiment import Experiment, Stage
from framewell_loadtest.prices import Prices
from framewell_loadtest.steps import (
    CAMERA,
    FRAMETEST_SIZES,
    PLAYBACK_FORMATS,
    Cameras,
    Frametest,
    Live,
    Playback,
    Step,
    Sweep,
)

# These are estimates. None was measured.
_STAGE_SECONDS = 240
_STEP_SECONDS = 20
_DEADLINE_MARGIN = 1.5
_QUICKEST_REQUEST = 0.015
_DISK_HOURLY = 0.001
_PART = 8 << 20
_PREPARED_BYTES = 2e9
_HOURS_IN_MONTH = 730
# The bucket's lifecycle rule must not expire the objects of a run that is still going.
_LONGEST = 24 * 3600


@dataclass(frozen=True)
class Estimate:
    seconds: float
    deadline: float
    """Seconds after the start, at which every host ends itself."""
    expected_for_hosts: float
    most_for_hosts: float
    most_for_s3: float

    @property
    def most(self) -> float:
        return self.most_for_hosts + self.most_for_s3


def hourly(stage: Stage, prices: Prices) -> float:
    return sum(count * (prices.hourly(kind) + _DISK_HOURLY) for kind, count in stage.roles.values())


def estimate(experiment: Experiment, prices: Prices) -> Estimate:
    _check_priced(experiment, prices)
    each_stage = _STAGE_SECONDS + sum(step.seconds + _STEP_SECONDS for step in experiment.steps)
    seconds = each_stage * len(experiment.stages)
    deadline = experiment.deadline
    if deadline is None:
        deadline = min(seconds * _DEADLINE_MARGIN + 600, _LONGEST)
    if not seconds <= deadline <= _LONGEST:
        raise ValueError(
            f"deadline: the experiment needs about {format_time(seconds)}, and the deadline must lie between "
            "that and 24 h. Change the deadline, or sweep fewer values."
        )
    rates = [hourly(stage, prices) for stage in experiment.stages]
    s3 = sum(
        stage.hosts * _s3_dollars(step, prices.instance(stage.instance_type).gbps, deadline, prices)
        for stage in experiment.stages
        for step in experiment.steps
    )
    # At worst the runner dies with the most expensive fleet up, which runs until the deadline.
    return Estimate(seconds, deadline, sum(rates) * each_stage / 3600, max(rates) * deadline / 3600, s3)


def check_budget(experiment: Experiment, cost: Estimate) -> None:
    needed = math.ceil(cost.most)
    if experiment.budget is None:
        raise ValueError(f"budget is not set, and a run on EC2 needs one. This one needs budget = {needed}.")
    if cost.most > experiment.budget:
        raise ValueError(
            f"budget is ${experiment.budget:,.2f}, and this run may cost ${cost.most:,.2f}. "
            f"Set budget = {needed}, or cut fleet.hosts, duration or the values swept."
        )


def format_time(seconds: float) -> str:
    if seconds < 60:
        return f"{math.ceil(seconds)} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _check_priced(experiment: Experiment, prices: Prices) -> None:
    for stage in experiment.stages:
        for role, (kind, _) in stage.roles.items():
            try:
                prices.instance(kind)
            except ValueError as error:
                key = "instance_type" if role == "load" else f"{role}_instance_type"
                raise ValueError(f"fleet.{key}: {error}") from None


def _traffic(step: Step) -> tuple[int, float, float]:
    """The size of a frame, and the most frames that a host asks to write and to read each second."""
    match step:
        case Playback():
            played = PLAYBACK_FORMATS[step.preset]
            return played.size, 0, step.streams * played.fps
        case Cameras():
            return CAMERA.size, step.streams * CAMERA.fps, (step.readers or step.streams) * CAMERA.fps
        case Live():
            return step.size, step.fps, step.fps * step.followers
        case Frametest():
            size, threads = FRAMETEST_SIZES[step.preset], step.threads
        case Sweep():
            size, threads = step.size, 32 if step.via == "defaults" else step.threads
    rate = threads / _QUICKEST_REQUEST
    return (size, rate, 0) if step.operation == "write" else (size, 0, rate)


def _s3_dollars(step: Step, gbps: float, kept_seconds: float, prices: Prices) -> float:
    """For one host that fills its network, or whose every request is as quick as S3 gets."""
    size, writes, reads = _traffic(step)
    carried = gbps * 1e9 / 8 / size
    written, read = (min(rate, carried) * step.seconds for rate in (writes, reads))
    written = written or min(read, max(_PREPARED_BYTES / size, 1), 5000)
    parts = math.ceil(size / (getattr(step, "part_size", None) or _PART))
    # Beside its parts, a write has a log entry and may open and close an upload. A read probes the log.
    puts = written * (parts + (3 if parts > 1 else 1))
    gets = read * (parts + 1) + written * 2
    gb_months = written * size / 1e9 * kept_seconds / 3600 / _HOURS_IN_MONTH
    return puts * prices.s3_put + gets * prices.s3_get + gb_months * prices.s3_gb_month
