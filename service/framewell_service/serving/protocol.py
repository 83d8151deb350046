"""One client's connection: an asyncio protocol in front of uvicorn's, which it uses only as a protocol.

It adds what uvicorn lacks: limits on a request head's size and on a connection's idle time, TAMS error bodies
for what is not HTTP, and the fast paths of `request_body`, `file_reply` and `shortcut`. uvicorn is given one
request at a time, with no body, and `with_connection` puts the body back on the way to the application.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, cast

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.server import ServerState

from framewell_service.api.body import INFLOW
from framewell_service.api.exchange import ZERO_COPY, Headers, Reply
from framewell_service.api.memory import BODY_FOLLOWS
from framewell_service.error_reply import error_response
from framewell_service.errors import BadRequest, ServiceError, TooLarge, Unavailable
from framewell_service.log.floor import elapsed
from framewell_service.serving.file_reply import FileTransport
from framewell_service.serving.request_body import RequestBody
from framewell_service.serving.shortcut import Shortcut

MAX_HEAD = 64 << 10
_MOST_QUEUED = 2
_LARGEST_PLAIN = 200 << 10
_FRAMING = (b"content-length", b"transfer-encoding")
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}


@dataclass(slots=True)
class _Request:
    method: bytes
    target: bytes
    version: str
    headers: Headers
    body: RequestBody
    arrived: float
    is_plain: bool
    """It is for the shortcut, once all of it has come."""
    is_traced: bool | None = None


def _head(method: bytes, target: bytes, version: str, headers: Headers) -> bytes:
    start = b"%s %s HTTP/%s" % (method, target, version.encode())
    return b"\r\n".join([start, *map(b": ".join, headers), b"\r\n"])


def _reply_head(status: int, headers: Headers) -> bytes:
    return b"\r\n".join([_STATUS_LINES[status], *map(b": ".join, headers), b"\r\n"])


def with_connection(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await scope["state"].pop("connection").serve(app, scope, receive, send)
        else:
            await app(scope, receive, send)

    return serve


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _files: FileTransport
    _http: asyncio.Protocol
    _parser: httptools.HttpRequestParser
    _incoming: RequestBody | None = None
    _head_size = _unsent = 0
    _replying = _has_timer = _awaits_body = False
    # None means "since the last check", which spares the hot path a look at the clock.
    _received_at: float | None = None
    _sent_at: float | None = None
    _busy_at: float | None = None

    def __init__(
        self,
        make_http: Callable[[dict[str, Any]], asyncio.Protocol],
        shortcut: Shortcut,
        server: ServerState,
        peers: set["Connection"],
        admitted: bool,
    ) -> None:
        """`make_http` makes uvicorn's protocol, given state for each scope. `peers` has all that are open."""
        self._make_http = make_http
        self._shortcut = shortcut
        self._server = server
        self._peers = peers
        self._admitted = admitted
        self._requests: deque[_Request] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._loop = asyncio.get_running_loop()
        self._files = FileTransport(self._transport)
        self._new_parser()
        self._http = self._make_http({"connection": self})
        self._http.connection_made(cast(asyncio.Transport, self._files))
        self._peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._peers.discard(self)
        for request in self._requests:
            request.body.abandon()
        self._http.connection_lost(exc)
        # Both refer back to this, and a cycle would wait for the garbage collector.
        del self._http, self._parser
        self._incoming = None

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._sent_at = None
        self._http.resume_writing()

    def data_received(self, data: bytes) -> None:
        if (body := self._incoming) and body.bypasses_parser:
            mine, data = data[: body.left], data[body.left :]
            body.add(mine)
            self._note_body_progress()
        self._received_at = None
        self._head_size += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            return self._refuse(
                BadRequest("That is not a valid HTTP request. Check http:// against https://.")
            )
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client and `curl --http2` offer one. The parser then skips the body, so it starts again.
            head = self._head_so_far()
            self._new_parser()
            return self.data_received(head + data[upgrade.args[0] :])
        if self._head_size > MAX_HEAD:
            self._refuse_head()
        elif not self._transport.is_closing():
            if self._incoming:
                self._incoming.bypass_parser_if_large()
            if len(self._requests) > _MOST_QUEUED or (
                self._incoming and self._incoming.is_full and not self._awaits_body
            ):
                self._transport.pause_reading()

    def _new_parser(self) -> None:
        self._parser, self._head_size = httptools.HttpRequestParser(self), 0
        # A request that says `Connection: close` is answered even if bytes follow it.
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _note_body_progress(self) -> None:
        self._received_at = None
        if self._incoming and not self._incoming.left:
            self.on_message_complete()
            # The old parser still waits for the body.
            self._new_parser()

    # httptools calls the `on_` methods. An exception in one stops the parser with HttpParserError.

    def on_message_begin(self) -> None:
        self._url = b""
        self._headers: Headers = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) != b"upgrade":
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        # So far the count includes any body that came with the head.
        if self._head_size > MAX_HEAD and len(self._head_so_far()) > MAX_HEAD:
            self._refuse_head()
        elif not self._admitted:
            # Only now, or the client would see a reset and no reply.
            self._refuse(Unavailable("The service has too many connections. Try again shortly."))
        parser, target, headers = self._parser, self._url, self._headers
        method, version = parser.get_method(), parser.get_http_version()
        if method == b"CONNECT" or not httptools.parse_url(target).path.isascii():
            raise ValueError("uvicorn would refuse this in plain text.")
        if parser.should_upgrade() or self._transport.is_closing():
            return
        named = dict(headers)
        length = int(named.get(b"content-length", 0))
        is_plain = (
            self._shortcut.may_answer(method, target)
            and length <= _LARGEST_PLAIN
            and b"expect" not in named
            and b"transfer-encoding" not in named
            and version == "1.1"
            and parser.should_keep_alive()
        )
        # The parser reports a chunked body's trailers as headers, and they must not join the request's.
        self._head_size, self._headers = 0, []
        self._incoming = RequestBody(self._transport, length, self._note_body_progress)
        self._requests.append(_Request(method, target, version, headers, self._incoming, elapsed(), is_plain))
        if len(self._requests) == 1:
            self._begin()

    def on_body(self, chunk: bytes) -> None:
        self._head_size = 0
        if self._incoming:
            self._incoming.add(chunk)

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.end()
            if self._awaits_body:
                self._take_shortcut_soon()
            self._incoming = None

    def _head_so_far(self) -> bytes:
        return _head(self._parser.get_method(), self._url, self._parser.get_http_version(), self._headers)

    def _begin(self) -> None:
        """Start on the oldest request."""
        request = self._requests[0]
        if request.is_plain:
            request.is_traced = self._shortcut.is_traced()
        if not request.is_plain or request.is_traced or self._transport.get_write_buffer_size():
            return self._give_to_uvicorn()
        if self._has_timer:
            # Any data ends uvicorn's wait for the next request, after which it would close the connection.
            self._http.data_received(b"")
            self._has_timer = False
        self._files.is_borrowed = True
        self._awaits_body = request.body is self._incoming
        if not self._awaits_body:
            self._take_shortcut_soon()

    def _give_to_uvicorn(self) -> None:
        request, self._has_timer = self._requests[0], True
        self._files.is_borrowed = self._awaits_body = False
        kept = [header for header in request.headers if header[0] not in _FRAMING]
        self._http.data_received(_head(request.method, request.target, request.version, kept))

    def _take_shortcut_soon(self) -> None:
        # After the other connections have been read, so that their requests share one probe of a log.
        self._awaits_body = False
        self._loop.call_soon(self._take_shortcut)

    def _take_shortcut(self) -> None:
        request = self._requests[0]
        if self._transport.is_closing() or (body := request.body.whole()) is None:
            return
        answer = self._shortcut.answer(request.method, request.target, request.headers, body, request.arrived)
        if answer is None:
            self._give_to_uvicorn()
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
            self._transport.writelines([_reply_head(reply.status, headers), reply.body])
        self._next_request()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app` for the request that uvicorn was last given."""
        request = self._requests[0]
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
            self._replying = True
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
        self._requests.popleft()
        self._replying, self._busy_at = False, None
        if self._files.wants_closing:
            self._transport.close()
        elif not self._transport.is_closing():
            if len(self._requests) <= _MOST_QUEUED:
                self._transport.resume_reading()
            if self._requests:
                self._begin()

    def close_if_stalled(self, now: float, limit: float) -> None:
        """Called every so often, which spares each request a timer. A dripped head counts as idle."""
        if self._awaits_body and not self._transport.is_closing():
            self._give_to_uvicorn()  # The ordinary way has the limits on slow senders.
        unsent = self._transport.get_write_buffer_size()
        if self._received_at is None:
            self._received_at = now
        if self._sent_at is None or not self._unsent or unsent < self._unsent:
            self._sent_at = now
        if self._busy_at is None or self._requests or unsent:
            self._busy_at = now
        self._unsent = unsent
        if now - min(self._sent_at, self._busy_at) > limit:
            self.cut()
        elif self._incoming and not self._requests and now - self._received_at > limit:
            self._transport.close()

    def cut(self) -> None:
        """A plain close would wait for ever to send what a stalled reader does not take."""
        self._transport.abort()

    def _refuse_head(self) -> None:
        self._refuse(TooLarge(f"The URL and headers exceed {MAX_HEAD} bytes. Send less of them."), 431)

    def _refuse(self, error: ServiceError, status: int = 0) -> None:
        # In the middle of another reply, these bytes would be taken for part of its body.
        if not self._replying and not self._transport.is_closing():
            reply = error_response(error, {"connection": "close"}, status=status)
            self._transport.writelines([_reply_head(reply.status_code, reply.raw_headers), reply.body])
        self._transport.close()
