"""The ASGI wrapper that times every request, and traces some."""

import contextlib
import logging
import re
import threading
from collections.abc import Awaitable
from random import random
from time import perf_counter
from typing import Any

from opentelemetry import context, propagate, trace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framewell_service.telemetry.logs import ACCESS_LOG
from framewell_service.telemetry.providers import start_providers
from framewell_service.telemetry.requests import RequestMetrics

# FastAPI's built-in telemetry would count its routes a second time, and miss the raw routes.
FASTAPI_TELEMETRY_OFF: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)

_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"))
_TOKEN = re.compile(r"(/(?:media|links)/).*", re.DOTALL | re.IGNORECASE)
_CLIENT_LEFT = 499
_FLUSH_SECONDS = 3


class _Traffic:
    """Wraps a request's `receive` and `send`, to count its bytes and note its status."""

    __slots__ = ("_receive", "_send", "received", "sent", "status")

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self.received = self.sent = 0
        self.status = _CLIENT_LEFT

    async def receive(self) -> Message:
        message = await self._receive()
        self.received += len(message.get("body", b"")) + message.get("count", 0)
        return message

    def send(self, message: Message) -> Awaitable[None]:
        if "body" in message:
            self.sent += len(message["body"])
        elif "status" in message:
            self.status = message["status"]
        else:
            self.sent += message.get("count", 0)
        return self._send(message)


def _labels(scope: Scope) -> tuple[str, str]:
    """The method and the route's pattern. Never the path, which holds ids and may be a signed URL."""
    route = scope.get("route_name") or getattr(scope.get("route"), "path", None) or "other"
    return scope["method"] if scope["method"] in _METHODS else "_OTHER", route


class Observed:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._providers = providers = start_providers()
        self.requests = providers.requests if providers else RequestMetrics()
        self._worker_metrics = providers.worker_metrics if providers else None
        self._traced_share = providers.traced_share if providers else 0.0
        self._tracer = providers.tracers.get_tracer("framewell") if providers and providers.tracers else None
        self.logs_requests = ACCESS_LOG.isEnabledFor(logging.INFO)
        self._is_off = providers is None and not self.logs_requests

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] != "http":
            return self._app(scope, receive, self._flushing_first(send))
        if self._is_off:
            return self._app(scope, receive, send)
        scope["worker_metrics"] = self._worker_metrics
        traffic = _Traffic(receive, send)
        for name, _ in scope["headers"]:
            if name == b"traceparent":
                return self._trace(scope, traffic)
        if (is_traced := scope.get("is_traced")) is None:
            is_traced = self.draw_trace()
        return self._trace(scope, traffic) if is_traced else self._time(scope, traffic)

    def draw_trace(self) -> bool:
        """Whether to trace a request that brings no trace. Whoever asks puts the answer in its scope."""
        return random() < self._traced_share

    async def _time(self, scope: Scope, traffic: _Traffic) -> None:
        requests = self.requests
        requests.active += 1
        began = perf_counter()
        try:
            await self._app(scope, traffic.receive, traffic.send)
        except Exception:
            if traffic.status == _CLIENT_LEFT:
                traffic.status = 500
            raise
        finally:
            seconds = perf_counter() - began
            requests.active -= 1
            method, route = _labels(scope)
            requests.record(method, route, traffic.status, seconds, traffic.received, traffic.sent)
            if self.logs_requests:
                _log_request(scope, traffic, seconds)

    async def _trace(self, scope: Scope, traffic: _Traffic) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        # Never detached: each request has a task of its own, and uvicorn logs a failure after this returns.
        context.attach(propagate.extract(headers, context.Context()))
        if self._tracer is None:
            await self._time(scope, traffic)
            return
        span = self._tracer.start_span("HTTP", kind=trace.SpanKind.SERVER)
        context.attach(trace.set_span_in_context(span))
        try:
            await self._time(scope, traffic)
        except Exception as error:
            span.record_exception(error)
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            if span.is_recording():
                _describe(span, scope, traffic)
            span.end()

    def _flushing_first(self, send: Send) -> Send:
        async def send_when_flushed(message: Message) -> None:
            if message["type"] == "lifespan.shutdown.complete" and self._providers:
                # A collector that is down must not hold up the exit.
                flushing = threading.Thread(target=self._flush, daemon=True)
                flushing.start()
                flushing.join(_FLUSH_SECONDS)
            await send(message)

        return send_when_flushed

    def _flush(self) -> None:
        # The exporters have logged the cause already.
        with contextlib.suppress(Exception):
            if self._providers:
                self._providers.flush()


def _safe_path(scope: Scope) -> str:
    """Without the token of a signed URL or a link, wherever in the path it stands."""
    return _TOKEN.sub(r"\1REDACTED", scope["path"][:500])


def _describe(span: trace.Span, scope: Scope, traffic: _Traffic) -> None:
    method, route = _labels(scope)
    span.update_name(f"{method} {route}")
    span.set_attributes(
        {
            "http.request.method": method,
            "http.route": route,
            "url.path": _safe_path(scope),
            "url.scheme": scope["scheme"],
            "http.response.status_code": traffic.status,
            "http.request.body.size": traffic.received,
            "http.response.body.size": traffic.sent,
        }
    )
    if traffic.status >= 500:
        span.set_status(trace.StatusCode.ERROR)


def _log_request(scope: Scope, traffic: _Traffic, seconds: float) -> None:
    principal = scope.get("state", {}).get("principal")
    fields = {
        "client": (scope.get("client") or ["-"])[0],
        "principal": principal,
        "method": scope["method"],
        "path": _safe_path(scope),
        "status": traffic.status,
        "received": traffic.received,
        "sent": traffic.sent,
        "seconds": round(seconds, 6),
    }
    line = (
        "%(client)s %(principal)s %(method)s %(path)s %(status)d in=%(received)d out=%(sent)d %(seconds).3fs"
    )
    ACCESS_LOG.info(line, fields | {"principal": principal or "-"}, extra={"fields": fields})
