"""The leader's part in `serve --mirror`: it runs the copier, and tells the other instances its lag.

The copier has a process of its own, so that a mirror that hangs takes no thread or memory from requests.
"""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from framewell_service.errors import Unavailable
from framewell_service.maintenance.child_process import child_process
from framewell_service.mirror import MirrorStatus, read_mirror_status
from framewell_service.services import Services

# A full Redis takes the SET only after a delete.
_TELL = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1], 'EX', 60)"
_ASK = "return redis.call('GET', KEYS[1])"

_latest: list[MirrorStatus] = []
"""Empty unless this process leads."""


def _observe_lag(_: CallbackOptions) -> Iterable[Observation]:
    return [Observation(status.lag_at(time.time())) for status in _latest.copy()]


def _observe_faults(_: CallbackOptions) -> Iterable[Observation]:
    return [Observation(status.faults) for status in _latest.copy()]


_meter = metrics.get_meter("framewell")
_meter.create_observable_gauge(
    "framewell.mirror.lag", [_observe_lag], "s", "The mirror has all that was acknowledged this long ago"
)
_meter.create_observable_gauge(
    "framewell.mirror.faults", [_observe_faults], "{fault}", "Damaged logs and objects that the mirror lacks"
)


def _key(services: Services) -> str:
    return f"framewell:{{{services.tables.namespace}}}:mirror"


async def current_status(services: Services) -> MirrorStatus | None:
    """None if there is no mirror. The store's record is up to 30 s old, so Redis is asked too."""
    status, settings = await read_mirror_status(services.store), services.settings
    if status is None or (settings.mirror and status.url != settings.mirror):
        return MirrorStatus(settings.mirror, settings.mirror_max_lag) if settings.mirror else None
    with suppress(Unavailable):
        if services.redis and (value := await services.redis.run(_ASK, [_key(services)], [])):
            told = msgspec.json.decode(value, type=MirrorStatus)
            if told.url == status.url and told.written >= status.written:
                status = told
    if not settings.mirror:
        status.error = status.error or "This instance was started without --mirror."
        return None if status.needs_since() == math.inf else status
    return status


async def run_mirror(services: Services) -> None:
    assert services.redis
    try:
        if (kept := await read_mirror_status(services.store)) and kept.url == services.settings.mirror:
            _latest[:] = [kept]
        async with child_process("framewell_service.maintenance.copy.following", services.settings) as child:
            assert child.stdout
            async for line in child.stdout:
                if (status := msgspec.json.decode(line, type=MirrorStatus)) not in _latest:
                    _latest[:] = [status]
                    with suppress(Unavailable):
                        await services.redis.run(_TELL, [_key(services)], [line])
    finally:
        _latest.clear()
    raise Unavailable(f"Its process ended with {child.returncode}. It will be started again.")
