"""What thousands of idle flows cost in store requests, against a hundredth as many."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from urllib.parse import quote
from urllib.request import Request, urlopen

from framewell import Timestamp
from framewell_loadtest.compare.plain_http import Connection, store_requests
from framewell_loadtest.compare.row import Bound, Measure, Row, Trial, at_most, in_threads
from framewell_loadtest.compare.sides import expect
from framewell_loadtest.rig import Rig, Service

_RETAINED = {"segment_retention_offset": "2592000:0", "flow_retention_offset": "2592000:0"}
_Count = Callable[[Service, list[Timestamp], float], Measure]
"""Takes a service that has just started with an empty Redis, its flows' times, and the seconds to watch."""


def _requests(service: Service) -> int:
    with closing(Connection(service.url)) as connection:
        return store_requests(connection)


def _once_started(service: Service) -> int:
    """The requests so far, once the leader has read the catalogue."""
    before, count = -1, _requests(service)
    while count != before:
        time.sleep(2)
        before, count = count, _requests(service)
    return count


def _webhook(service: Service, _: list[Timestamp], seconds: float) -> Measure:
    before = _once_started(service)
    # No flow changes, so nothing is ever sent there.
    webhook = {"url": f"{service.url}/healthz", "events": ["flows/segments_added", "flows/segments_deleted"]}
    headers = {"content-type": "application/json"}
    urlopen(Request(f"{service.url}/service/webhooks", json.dumps(webhook).encode(), headers)).close()
    time.sleep(seconds)
    return Measure(_requests(service) - before)


def _retention(service: Service, _: list[Timestamp], seconds: float) -> Measure:
    before = _once_started(service)
    time.sleep(seconds)
    return Measure(_requests(service) - before, note=f"The start took {before:,}.")


def _list(service: Service, times: list[Timestamp], _: float) -> Measure:
    """With the service's start, which reads the same pages of the catalogue."""
    with closing(Connection(service.url)) as connection:
        body = b"".join(map(bytes, connection.get(f"/flows?timerange={quote(f'[{times[1]}]')}")))
    expect(len(json.loads(body)), 1, "flows")
    return Measure(_requests(service))


def _trial(count: _Count, flows: int, tags: dict[str, str], rig: Rig, small: bool) -> Trial:
    # Here, since the service is slow to import, and listing the rows must not need it.
    from framewell_loadtest.compare.idle_flows import build_idle_flows

    sides = []
    for size in (20, 2) if small else (flows, flows // 100):
        times = build_idle_flows(store := rig.folder(), size, tags)
        sides.append((store, times))
    started = [(rig.serve(store, workers=1), times) for store, times in sides]
    # Both sides spend their minute together. A count does not depend on how busy the machine is.
    many, few = in_threads(2, lambda side: count(*side, 6 if small else 60), started)
    return Trial(lambda: many, lambda: few)


def _row(name: str, work: str, flows: int, target: Bound, count: _Count, tags: dict[str, str]) -> Row:
    work, baseline = f"Store requests {work} {flows:,} idle flows", f"{flows // 100}"
    prepare = partial(_trial, count, flows, tags)
    return Row(f"idle-{name}", "idle", work, baseline, "requests", target, prepare, warm_up=False, runs=1)


ROWS = [
    _row("webhook", "in a new webhook's first minute, among", 10_000, at_most(2), _webhook, {}),
    _row("retention", "in a minute, with retention on", 1000, at_most(1.2), _retention, _RETAINED),
    _row("list", "to start and answer `GET /flows?timerange=`, among", 10_000, at_most(10), _list, {}),
]
