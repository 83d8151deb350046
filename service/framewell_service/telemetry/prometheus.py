"""/metrics: the sum over all the workers of one `serve`.

Each worker leaves its figures in their shared folder when the one that is scraped asks, and also every few
seconds. A dead worker's file stays, so that no counter ever falls.
"""

import asyncio
import contextlib
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import msgspec
from fastapi import FastAPI
from opentelemetry.sdk.metrics.export import HistogramDataPoint, InMemoryMetricReader, NumberDataPoint, Sum
from opentelemetry.sdk.metrics.export import Metric as Instrument
from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.requests import Request
from starlette.responses import Response

from framewell_service.errors import NotFound

_UNITS = {"s": "_seconds", "By": "_bytes"}
# The names that dashboards know from Prometheus's own clients.
_RENAMED = {"process.cpu.time": "process_cpu", "process.memory.usage": "process_resident_memory"}
_PUBLISH_EVERY = 5
_ANSWER_SECONDS = 1
_DEAD_AFTER = 10


class _Family(msgspec.Struct, array_like=True):
    name: str
    kind: str
    description: str
    # Each is the name's suffix, the labels and the value.
    samples: list[tuple[str, dict[str, str], float]]


def _plain(name: str) -> str:
    return re.sub("[^A-Za-z0-9_]", "_", name)


def _family(instrument: Instrument) -> _Family:
    name = _RENAMED.get(instrument.name) or _plain(instrument.name)
    unit = _UNITS.get(instrument.unit or "", "")
    counts = isinstance(instrument.data, Sum) and instrument.data.is_monotonic
    kind = "counter" if counts else "gauge"
    samples: list[tuple[str, dict[str, str], float]] = []
    for point in instrument.data.data_points:
        labels = {_plain(key): str(value) for key, value in (point.attributes or {}).items()}
        if isinstance(point, HistogramDataPoint):
            kind = "histogram"
            bounds = [*map(floatToGoString, point.explicit_bounds), "+Inf"]
            for bound, count in zip(bounds, accumulate(point.bucket_counts), strict=True):
                samples.append(("_bucket", labels | {"le": bound}, count))
            samples += ("_count", labels, point.count), ("_sum", labels, point.sum)
        elif isinstance(point, NumberDataPoint):
            samples.append(("_total" if counts else "", labels, point.value))
    return _Family(name.removesuffix(unit) + unit, kind, instrument.description or "", samples)


class WorkerMetrics(Collector):
    """Publishes this worker's metrics to the shared folder, and collects the sum of every worker's."""

    def __init__(self, reader: InMemoryMetricReader) -> None:
        shared = os.environ.get("FRAMEWELL_RUNTIME_DIR")
        self._reader = reader
        self._file = Path(shared, f"metrics-{uuid.uuid4().hex[:8]}.json") if shared else None
        self._lock = threading.Lock()
        if self._file:
            # systemd-tmpfiles and the like remove old folders, even from under a running service.
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            bell = socket.create_server(str(self._file.with_suffix(".sock")), family=socket.AF_UNIX)
            bell.settimeout(_PUBLISH_EVERY)
            threading.Thread(target=self._keep_publishing, args=[bell], name="metrics", daemon=True).start()

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        totals: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
        self._ask_others()
        for family in (*self._publish(), *self._others()):
            merged.setdefault(family.name, Metric(family.name, family.description, family.kind))
            for ending, labels, value in family.samples:
                key = family.name, ending, tuple(sorted(labels.items()))
                totals[key] = totals.get(key, 0) + value
        for (name, ending, pairs), value in totals.items():
            merged[name].add_sample(name + ending, dict(pairs), value)
        return merged.values()

    def _keep_publishing(self, bell: socket.socket) -> None:
        """A connection asks for fresh figures, and closing it says that they are there."""
        while True:
            with contextlib.ExitStack() as askers:
                try:
                    askers.enter_context(bell.accept()[0])
                except TimeoutError:
                    pass
                except OSError:
                    time.sleep(_ANSWER_SECONDS)  # The process has no descriptor to spare.
                self._publish()

    def _ask_others(self) -> None:
        """For one that is dead or does not answer, its last figures stand."""
        with contextlib.ExitStack() as stack:
            asked = []
            for path in self._file.parent.glob("metrics-*.sock") if self._file else ():
                if self._file and path.stem == self._file.stem:
                    continue
                with contextlib.suppress(OSError):
                    other = stack.enter_context(socket.socket(socket.AF_UNIX))
                    other.settimeout(_ANSWER_SECONDS)
                    other.connect(str(path))
                    asked.append(other)
            deadline = time.monotonic() + _ANSWER_SECONDS
            for other in asked:
                with contextlib.suppress(OSError):
                    other.settimeout(max(deadline - time.monotonic(), 0))
                    other.recv(1)

    def _publish(self) -> list[_Family]:
        with self._lock:
            data = self._reader.get_metrics_data()
            scopes = [s for resource in data.resource_metrics for s in resource.scope_metrics] if data else []
            families = [_family(instrument) for scope in scopes for instrument in scope.metrics]
            if self._file:
                # A full scratch disk only leaves the other workers with older figures.
                with contextlib.suppress(OSError):
                    partial = self._file.with_suffix(".part")
                    partial.write_bytes(msgspec.json.encode(families))
                    partial.replace(self._file)
            return families

    def _others(self) -> Iterator[_Family]:
        for file in self._file.parent.glob("metrics-*.json") if self._file else ():
            if file != self._file:
                lives = time.time() - file.stat().st_mtime < _DEAD_AFTER
                families = msgspec.json.decode(file.read_bytes(), type=list[_Family])
                yield from (family for family in families if lives or family.kind != "gauge")


def add_metrics(app: FastAPI) -> None:
    @app.get("/metrics", summary="Metrics, for Prometheus", response_class=Response, tags=["Health"])
    async def metrics(request: Request) -> Response:
        worker_metrics: WorkerMetrics | None = request.scope.get("worker_metrics")
        if worker_metrics is None:
            raise NotFound("There are no metrics, as OTEL_SDK_DISABLED is set.")
        text = await asyncio.to_thread(generate_latest, worker_metrics)
        return Response(text, media_type="text/plain; version=0.0.4")
