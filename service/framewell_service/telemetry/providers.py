"""The OpenTelemetry SDK, set up from the standard OTEL_* variables. Nothing is sent unless they ask."""

import functools
import importlib
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import (
    ConsoleMetricExporter,
    InMemoryMetricReader,
    MetricReader,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider, sampling
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SpanExporter,
    SpanExportResult,
)

from framewell_service.errors import CannotStart
from framewell_service.telemetry.process import observe_process
from framewell_service.telemetry.prometheus import WorkerMetrics
from framewell_service.telemetry.redaction import redact
from framewell_service.telemetry.requests import RequestMetrics

_DEFAULT_SHARE = 0.01
_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}


@dataclass(frozen=True)
class Providers:
    requests: RequestMetrics
    worker_metrics: WorkerMetrics
    meters: MeterProvider
    tracers: TracerProvider | None
    # The share of requests with no traceparent for which a span is started.
    traced_share: float

    def flush(self) -> None:
        if self.tracers:
            self.tracers.force_flush()
        self.meters.force_flush()


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


@functools.cache
def start_providers() -> Providers | None:
    """Once for a process, since the API's global providers can be set only once."""
    if _variable("OTEL_SDK_DISABLED") == "true":
        return None
    ours: dict[str, str | int] = {
        "service.name": "framewell",
        "service.version": version("framewell"),
        # Each worker counts for itself, so each must be a series of its own.
        "service.instance.id": str(uuid.uuid4()),
        "process.pid": os.getpid(),
    }
    resource = Resource.create(ours).merge(OTELResourceDetector().detect())
    requests = RequestMetrics()
    scraped = InMemoryMetricReader(metric_producers=[requests])
    tracers, share = None, 0.0
    try:
        readers: list[MetricReader] = [
            PeriodicExportingMetricReader(exporter, metric_producers=[requests])
            for exporter in _exporters("METRICS", "Metric", ConsoleMetricExporter)
        ]
        if exporters := _exporters("TRACES", "Span", ConsoleSpanExporter):
            sampler, share = _sampling()
            tracers = TracerProvider(sampler, resource, shutdown_on_exit=False)
            for exporter in exporters:
                tracers.add_span_processor(BatchSpanProcessor(_Redacting(exporter)))
            trace.set_tracer_provider(tracers)
    except (ValueError, OSError) as error:
        raise CannotStart(f"An OTEL_* setting is wrong: {redact(str(error))}") from None
    meters = MeterProvider([scraped, *readers], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)
    metrics.set_meter_provider(meters)
    observe_process(meters.get_meter("framewell.process"))
    return Providers(requests, WorkerMetrics(scraped), meters, tracers, share)


def _sampling() -> tuple[sampling.Sampler | None, float]:
    """Even an unsampled span is slow beside a small request, so we apply the ratio before the SDK does."""
    name, argument = _variable("OTEL_TRACES_SAMPLER"), _variable("OTEL_TRACES_SAMPLER_ARG")
    if name not in ("", "parentbased_traceidratio"):
        return None, 1.0
    try:
        share = sampling.TraceIdRatioBased(float(argument or (1 if name else _DEFAULT_SHARE))).rate
    except ValueError:
        raise ValueError("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1.") from None
    return sampling.DEFAULT_ON, share


def _exporters(signal: str, noun: str, console: type) -> list[Any]:
    otlp = f"OTEL_EXPORTER_OTLP_{signal}"
    source = f"{otlp}_ENDPOINT" if _variable(f"{otlp}_ENDPOINT") else "OTEL_EXPORTER_OTLP_ENDPOINT"
    endpoint = _variable(source)
    chosen = _variable(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "none")
    names = set(chosen.replace(",", " ").split()) - {"none", "prometheus"}
    if not names <= {"otlp", "console"}:
        raise ValueError(f"OTEL_{signal}_EXPORTER must be otlp, console or none.")
    exporters = [console()] if "console" in names else []
    if "otlp" in names:
        protocol = (
            _variable(f"{otlp}_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        )
        if protocol not in _PROTOCOLS:
            raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc.")
        if endpoint and protocol != "grpc" and not endpoint.startswith(("http://", "https://")):
            raise ValueError(f"{source} must be an http:// or https:// URL.")
        # Imported only now: gRPC is large, and must not be loaded before a fork.
        package = f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}"
        module = importlib.import_module(f"{package}.{signal.lower().removesuffix('s')}_exporter")
        exporters.append(getattr(module, f"OTLP{noun}Exporter")())
    return exporters


class _Redacting(SpanExporter):
    """Takes credentials out of spans. A recorded exception can quote a signed URL."""

    def __init__(self, inner: SpanExporter) -> None:
        self._inner = inner

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._inner.export([_redacted(s) if s.events or s.status.description else s for s in spans])

    def shutdown(self) -> None:
        self._inner.shutdown()


def _redacted(span: ReadableSpan) -> ReadableSpan:
    events = [
        Event(
            event.name,
            {key: redact(v) if isinstance(v, str) else v for key, v in (event.attributes or {}).items()},
            event.timestamp,
        )
        for event in span.events
    ]
    description = span.status.description
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        events,
        span.links,
        span.kind,
        status=trace.Status(span.status.status_code, description and redact(description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
