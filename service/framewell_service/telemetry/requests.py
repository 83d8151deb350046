"""Latency and bytes by route. Plain counters, as the SDK's instruments would slow a small request."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Histogram,
    HistogramDataPoint,
    Metric,
    MetricProducer,
    NumberDataPoint,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

_BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60)
_CUMULATIVE = AggregationTemporality.CUMULATIVE


class _Tally:
    __slots__ = ("buckets", "longest", "received", "seconds", "sent", "shortest")

    def __init__(self, seconds: float) -> None:
        self.buckets = [0] * (len(_BOUNDS) + 1)
        self.shortest = self.longest = seconds
        self.seconds = 0.0
        self.received = self.sent = 0


class RequestMetrics(MetricProducer):
    def __init__(self) -> None:
        self.active = 0
        self._since = time.time_ns()
        self._tallies: dict[tuple[str, str, int], _Tally] = {}

    def record(self, method: str, route: str, status: int, seconds: float, received: int, sent: int) -> None:
        tally = self._tallies.get((method, route, status))
        if tally is None:
            tally = self._tallies[method, route, status] = _Tally(seconds)
        elif seconds > tally.longest:
            tally.longest = seconds
        elif seconds < tally.shortest:
            tally.shortest = seconds
        tally.buckets[bisect_left(_BOUNDS, seconds)] += 1
        tally.seconds += seconds
        tally.received += received
        tally.sent += sent

    def produce(self, timeout_millis: float = 10_000) -> Iterable[ScopeMetrics]:
        since, now = self._since, time.time_ns()
        rows: list[tuple[dict[str, str | int], _Tally]] = [
            ({"http.request.method": method, "http.route": route, "http.response.status_code": status}, tally)
            for (method, route, status), tally in self._tallies.copy().items()
        ]

        def total(of: Callable[[_Tally], int]) -> Sum:
            return Sum([NumberDataPoint(labels, since, now, of(t)) for labels, t in rows], _CUMULATIVE, True)

        def durations(labels: dict[str, str | int], tally: _Tally) -> HistogramDataPoint:
            counts = tuple(tally.buckets)
            extremes = tally.shortest, tally.longest
            return HistogramDataPoint(
                labels, since, now, sum(counts), tally.seconds, counts, _BOUNDS, *extremes
            )

        active = Sum([NumberDataPoint({}, since, now, self.active)], _CUMULATIVE, False)
        metrics = [Metric("http.server.active_requests", "Requests in progress", "{request}", active)]
        if rows:
            latency = Histogram([durations(*row) for row in rows], _CUMULATIVE)
            metrics += [
                Metric("http.server.request.duration", "Time until the reply's last byte", "s", latency),
                Metric("framewell.http.received", "Request bodies", "By", total(lambda t: t.received)),
                Metric("framewell.http.sent", "Reply bodies", "By", total(lambda t: t.sent)),
            ]
        return [ScopeMetrics(InstrumentationScope("framewell.http"), metrics, "")]
