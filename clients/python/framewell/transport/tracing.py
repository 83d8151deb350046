"""OpenTelemetry spans. They cost nothing, not even an import, unless the application has a tracer."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_UNTRACED = nullcontext()


def span(name: str, headers: dict[str, str] | None = None, **attributes: str) -> AbstractContextManager[None]:
    """A span. Given `headers`, it is an outgoing request, and they receive the W3C trace context."""
    if "opentelemetry.trace" not in sys.modules:
        return _UNTRACED
    from opentelemetry import trace

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return _UNTRACED
    return _traced(name, headers, attributes)


@contextmanager
def _traced(name: str, headers: dict[str, str] | None, attributes: dict[str, str]) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    kind = trace.SpanKind.INTERNAL if headers is None else trace.SpanKind.CLIENT
    with trace.get_tracer("framewell").start_as_current_span(name, kind=kind, attributes=attributes):
        if headers is not None:
            TraceContextTextMapPropagator().inject(headers)
        yield
