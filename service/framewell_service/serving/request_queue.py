"""Answering one connection's requests in turn, each by the shortcut or through uvicorn.

uvicorn is used only as a protocol. It is given one request at a time, with no body, and `with_connection`
puts the body back on the way to the application, along with the fast paths of `file_reply`.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.server import ServerState

from framewell_service.api.body import INFLOW
from framewell_service.api.exchange import ZERO_COPY, Reply
from framewell_service.api.memory import BODY_FOLLOWS
from framewell_service.serving.file_reply import FileTransport
from framewell_service.serving.request import Request, reply_head, request_head
from framewell_service.serving.shortcut import Shortcut

MOST_QUEUED = 2
"""With more, the connection is not read."""
_FRAMING = (b"content-length", b"transfer-encoding")

MakeHttp = Callable[[dict[str, Any]], asyncio.Protocol]
"""Makes uvicorn's protocol, given state for each scope."""


def with_connection(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await scope["state"].pop("connection").serve(app, scope, receive, send)
        else:
            await app(scope, receive, send)

    return serve


class RequestQueue:
    _has_timer = is_replying = False
    awaits_body = False
    """The oldest request takes the shortcut once the rest of its body has come."""
    busy_at: float | None = None
    """Each request's end sets it to None, which means "since the last check for idleness"."""

    def __init__(
        self, transport: asyncio.Transport, make_http: MakeHttp, shortcut: Shortcut, server: ServerState
    ) -> None:
        self._transport = transport
        self._shortcut = shortcut
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._files = FileTransport(transport)
        self.requests: deque[Request] = deque()
        self.http = make_http({"connection": self})
        self.http.connection_made(cast(asyncio.Transport, self._files))

    def add(self, request: Request) -> None:
        self.requests.append(request)
        if len(self.requests) == 1:
            self._begin()

    def connection_lost(self, exc: Exception | None) -> None:
        for request in self.requests:
            request.body.abandon()
        self.http.connection_lost(exc)
        # It refers back to this, and a cycle would wait for the garbage collector.
        del self.http

    def _begin(self) -> None:
        """Start on the oldest request."""
        request = self.requests[0]
        if request.is_plain:
            request.is_traced = self._shortcut.is_traced()
        if not request.is_plain or request.is_traced or self._transport.get_write_buffer_size():
            return self.give_to_uvicorn()
        if self._has_timer:
            # Any data ends uvicorn's wait for the next request, after which it would close the connection.
            self.http.data_received(b"")
            self._has_timer = False
        self._files.is_borrowed = True
        self.awaits_body = not request.body.has_ended
        if not self.awaits_body:
            self.take_shortcut_soon()

    def give_to_uvicorn(self) -> None:
        request, self._has_timer = self.requests[0], True
        self._files.is_borrowed = self.awaits_body = False
        kept = [header for header in request.headers if header[0] not in _FRAMING]
        self.http.data_received(request_head(request.method, request.target, request.version, kept))

    def take_shortcut_soon(self) -> None:
        # After the other connections have been read, so that their requests share one probe of a log.
        self.awaits_body = False
        self._loop.call_soon(self._take_shortcut)

    def _take_shortcut(self) -> None:
        request = self.requests[0]
        if self._transport.is_closing() or (body := request.body.whole()) is None:
            return
        answer = self._shortcut.answer(request.method, request.target, request.headers, body, request.arrived)
        if answer is None:
            self.give_to_uvicorn()
        elif isinstance(answer, Reply):
            self._send(answer)
        else:
            self._server.tasks.add(task := self._loop.create_task(self._send_when_ready(answer)))
            task.add_done_callback(self._server.tasks.discard)

    async def _send_when_ready(self, reply: Awaitable[Reply]) -> None:
        self._send(await reply)

    def _send(self, reply: Reply) -> None:
        self._files.is_borrowed = False
        if not self._transport.is_closing():
            headers = self._server.default_headers + reply.headers
            if self._files.wants_closing:
                headers.append((b"connection", b"close"))
            self._transport.writelines([reply_head(reply.status, headers), reply.body])
        self._next_request()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app` for the request that uvicorn was last given."""
        request = self.requests[0]
        scope["headers"] += [header for header in request.headers if header[0] in _FRAMING]
        scope["arrived"], scope["is_traced"] = request.arrived, request.is_traced
        expects_continue, is_holding = any(name == b"expect" for name, _ in request.headers), False
        scope[INFLOW] = request.body
        if self._files.sends_files:
            scope.setdefault("extensions", {})[ZERO_COPY] = {}

        async def continue_and_receive() -> Message:
            nonlocal expects_continue
            if expects_continue:
                expects_continue = False
                await receive()  # uvicorn answers `100 Continue` on its first.
            return await request.body.receive()

        def send_bytes_or_file(message: Message) -> Awaitable[None]:
            nonlocal is_holding
            self.is_replying = True
            if is_holding:
                is_holding = False
                return self._files.send_body(send, message)
            if is_holding := BODY_FOLLOWS in message:
                self._files.hold()
            if message["type"] == ZERO_COPY:
                return self._files.send_file(
                    send, message["file"].fileno(), message["offset"], message["count"]
                )
            return send(message)

        try:
            await app(scope, continue_and_receive, send_bytes_or_file)
        finally:
            request.body.abandon()
            # Not at once: if the reply was cut short, uvicorn has yet to close the connection.
            self._loop.call_soon(self._next_request)

    def _next_request(self) -> None:
        self.requests.popleft()
        self.is_replying, self.busy_at = False, None
        if self._files.wants_closing:
            self._transport.close()
        elif not self._transport.is_closing():
            if len(self.requests) <= MOST_QUEUED:
                self._transport.resume_reading()
            if self.requests:
                self._begin()
