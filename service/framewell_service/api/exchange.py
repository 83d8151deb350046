"""Raw ASGI for the routes that move bytes. FastAPI's routing costs several times a small frame's work."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import APIRouter, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from framewell_service.api.body import Body, json_response
from framewell_service.api.context import context_of
from framewell_service.api.digests import check_url
from framewell_service.api.errors import internal_error
from framewell_service.api.memory import BODY_FOLLOWS, WholeReply
from framewell_service.error_reply import error_response
from framewell_service.errors import DigestMismatch, ServiceError
from framewell_service.store import Bytes, FileRange
from framewell_service.transfer.budget import WINDOW

Headers = list[tuple[bytes, bytes]]
ZERO_COPY = "http.response.zerocopysend"
_BYTES_PER_TURN = 2 << 20
_logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    status: int
    headers: Headers
    """With Content-Length."""
    body: Bytes


def parse_query(text: bytes) -> dict[str, str]:
    return dict(parse_qsl(text.decode("latin-1"), keep_blank_values=True)) if text else {}


def error_reply(error: Exception, handler: str) -> Reply:
    """Also logs those that are the service's own fault."""
    if not isinstance(error, ServiceError):
        _logger.error("%s failed", handler, exc_info=error)
        error = internal_error()
    elif error.status == 500:
        _logger.error("%s", error)
    response = error_response(error)
    return Reply(response.status_code, response.raw_headers, response.body)


class Exchange:
    """One request to a raw route, and its reply."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.context = context_of(scope)
        self.services = self.context.services
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.query = parse_query(scope["query_string"])
        self._receive = receive
        self._send = send
        self._started = False
        self._since_turn = 0
        self._json: WholeReply | None = None

    @property
    def sends_files(self) -> bool:
        """Whether `stream` takes a `FileRange`, in a reply that states its length."""
        return ZERO_COPY in self.scope.get("extensions", ())

    def body(self) -> Body:
        return Body(self.scope, self._receive)

    async def reply(self, status: int, headers: Headers, body: Bytes = b"") -> None:
        self._started = True
        await self._send(
            {"type": "http.response.start", "status": status, "headers": headers, BODY_FOLLOWS: True}
        )
        if len(body) > WINDOW:
            # The last send waits for the client, so the caller's charge to the budget lasts until then.
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            body = b""
        await self._send({"type": "http.response.body", "body": body})

    async def reply_json(self, status: int, content: Any, headers: dict[str, str] | None = None) -> None:
        """The reply leaves when the handler has returned."""
        reply = WholeReply(self.scope, self._send)
        await json_response(content, status, headers)(self.scope, self._receive, reply)
        self._started, self._json = True, reply

    async def stream(self, status: int, headers: Headers, chunks: AsyncGenerator[Bytes | FileRange]) -> None:
        """Send `chunks` until they end or the client leaves. If the first fails, the reply is an error."""
        with self.context.streams.holding():
            # `send` does not fail on a closed connection, so a task watches for the client leaving.
            left = asyncio.create_task(self._until_disconnect())
            try:
                async with aclosing(chunks):
                    chunk = await anext(chunks, None)
                    self._started = True
                    await self._send({"type": "http.response.start", "status": status, "headers": headers})
                    while chunk is not None and not left.done():
                        await self._send_chunk(chunk)
                        del chunk
                        chunk = await anext(chunks, None)
                await self._send({"type": "http.response.body"})
            finally:
                left.cancel()

    async def serve(self, handler: "Handler", *arguments: str) -> None:
        try:
            await handler(self, *arguments)
        except Exception as error:
            reply = error_reply(error, handler.__name__)
            # Once a reply has begun, the only way to report an error is to end it early.
            if not self._started:
                await self.reply(*reply)
        if self._json:
            await self._json.deliver()

    async def _send_chunk(self, chunk: Bytes | FileRange) -> None:
        # No time limit: the server cuts a connection whose reader has stopped.
        if isinstance(chunk, FileRange):
            extent = {"file": chunk, "offset": chunk.offset, "count": chunk.size}
            await self._send({"type": ZERO_COPY, **extent, "more_body": True})
        else:
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        # A fast client and a cached file never wait, and would otherwise starve every other request.
        size = chunk.size if isinstance(chunk, FileRange) else len(chunk)
        self._since_turn += size
        if size <= WINDOW or self._since_turn >= _BYTES_PER_TURN:
            self._since_turn = 0
            await asyncio.sleep(0)

    async def _until_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


Handler = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class RawRoute:
    method: str
    path: str
    handler: Handler
    """Takes the exchange, then the path's parameters."""
    summary: str
    query: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The JSON schema of each query parameter."""
    openapi: dict[str, Any] = field(default_factory=dict)


class RawRouter:
    """Serves the raw routes, and hands every other request to `app`."""

    def __init__(self, routes: Sequence[RawRoute], app: ASGIApp) -> None:
        self._app = app
        self._routes: dict[str, list[tuple[re.Pattern[str], RawRoute]]] = {}
        for route in routes:
            pattern = re.compile(re.sub(r"\{\w+\}", "([^/]+)", route.path))
            self._routes.setdefault(route.method, []).append((pattern, route))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http":
                check_url(scope)
        except DigestMismatch as refusal:
            return await error_response(refusal)(scope, receive, send)
        for pattern, route in self._routes.get(scope.get("method", ""), ()):
            if match := pattern.fullmatch(scope["path"]):
                scope["route_name"] = route.path
                return await Exchange(scope, receive, send).serve(route.handler, *match.groups())
        await self._app(scope, receive, send)


def described(routes: Sequence[RawRoute]) -> APIRouter:
    """The same routes for FastAPI, which lists them in OpenAPI and answers 405 for their other methods."""
    router = APIRouter(tags=["Frames"])
    for route in routes:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", route.path)
        ] + [{"name": name, "in": "query", "schema": schema} for name, schema in route.query.items()]
        router.add_api_route(
            route.path,
            _served_earlier,
            methods=[route.method],
            summary=route.summary,
            operation_id=f"{route.method}_{route.handler.__name__}",
            response_class=Response,
            openapi_extra={"parameters": parameters, **route.openapi},
        )
    return router


async def _served_earlier() -> Response:
    # Reached only by a path that ends in a newline, which FastAPI's patterns let through.
    return Response(status_code=404)
