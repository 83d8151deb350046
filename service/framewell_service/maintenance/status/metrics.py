"""The status as metrics. Only the process that leads reports them, so a sum over instances is right."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from framewell_service.catalogue.counts import count_older_flows
from framewell_service.dates import seconds_of
from framewell_service.maintenance.status.reading import read_status
from framewell_service.services import Services
from framewell_service.status import GcRun, GcStatus, ScrubRun, Status

_LONGEST_INTERVAL = 30.0
_Figure = Callable[[Status], float | None]

_latest: list[Status] = []
"""Empty unless this process leads."""


def _gc(status: Status) -> GcStatus:
    assert status.gc
    return status.gc


def _finished(run: GcRun | ScrubRun | None) -> float | None:
    return seconds_of(run.finished) if run else None


_GAUGES: dict[str, tuple[str, str, _Figure]] = {
    "flows": ("{flow}", "Flows in the store", lambda s: s.flows),
    "frames": ("{frame}", "Frames in all flows", lambda s: s.frames),
    "frame_size": ("By", "Bytes of the frames in all flows", lambda s: s.bytes),
    "flows.uncounted": (
        "{flow}",
        "Flows that count as they were when last idle",
        lambda s: s.uncounted_flows,
    ),
    "flows.damaged": ("{flow}", "Flows that are known to be damaged", lambda s: len(s.damaged_flows)),
    "snapshots": ("{snapshot}", "Snapshots in the store", lambda s: s.snapshots),
    "gc.reclaimable": ("By", "Removed, and not yet collected", lambda s: _gc(s).reclaimable_bytes),
    "gc.reclaimed": ("By", "Freed by the last gc", lambda s: last.bytes if (last := _gc(s).last) else None),
    "gc.skipped": (
        "{log}",
        "Unreadable at the last gc",
        lambda s: last.skipped_logs if (last := _gc(s).last) else None,
    ),
    "gc.finished": ("s", "When the last gc finished, in Unix time", lambda s: _finished(_gc(s).last)),
    "gc.held": (
        "{hold}",
        "1 while gc waits for a repair to be confirmed",
        lambda s: int(_gc(s).held is not None),
    ),
    "scrub.finished": ("s", "When the last whole scrub finished, in Unix time", lambda s: _finished(s.scrub)),
    "scrub.faults": (
        "{fault}",
        "Found by the last whole scrub",
        lambda s: s.scrub.faults if s.scrub else None,
    ),
    "redis.used": ("By", "Redis's memory in use", lambda s: s.redis.used_bytes if s.redis else None),
    "redis.free": ("By", "Left under Redis's maxmemory", lambda s: s.redis.free_bytes if s.redis else None),
}


def _observe(figure: _Figure, _: CallbackOptions) -> Iterable[Observation]:
    return [Observation(value) for value in map(figure, _latest.copy()) if value is not None]


for _name, (_unit, _meaning, _figure) in _GAUGES.items():
    metrics.get_meter("framewell").create_observable_gauge(
        f"framewell.{_name}", [partial(_observe, _figure)], _unit, _meaning
    )


async def report_status(services: Services) -> None:
    try:
        while True:
            await asyncio.sleep(
                min(services.settings.upkeep_interval or _LONGEST_INTERVAL, _LONGEST_INTERVAL)
            )
            _latest[:] = [await read_status(services)]
            await count_older_flows(services.catalogue.table)
    finally:
        _latest.clear()
