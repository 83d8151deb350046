"""One client's connection: an asyncio protocol in front of uvicorn's, which it uses only as a protocol.

It adds what uvicorn lacks: limits on a request head's size and on a connection's idle time, TAMS error bodies
for what is not HTTP, and the fast paths of `request_body` and `file_reply`. uvicorn is given one request at a
time, with no body, and `with_connection` puts the body back on the way to the application.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, cast

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framewell_service.api.body import INFLOW
from framewell_service.api.exchange import ZERO_COPY, Headers
from framewell_service.api.memory import BODY_FOLLOWS
from framewell_service.error_reply import error_response
from framewell_service.errors import BadRequest, ServiceError, TooLarge, Unavailable
from framewell_service.log.floor import elapsed
from framewell_service.serving.file_reply import FileTransport
from framewell_service.serving.request_body import RequestBody

MAX_HEAD = 64 << 10
_MOST_QUEUED = 2


@dataclass(slots=True)
class _Request:
    head: bytes
    """As uvicorn is given it, without `framing`."""
    framing: Headers
    """Content-Length or Transfer-Encoding."""
    expects_continue: bool
    body: RequestBody
    arrived: float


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
    _replying = False
    # None means "since the last check", which spares the hot path a look at the clock.
    _received_at: float | None = None
    _sent_at: float | None = None
    _busy_at: float | None = None

    def __init__(
        self,
        make_http: Callable[[dict[str, Any]], asyncio.Protocol],
        peers: set["Connection"],
        admitted: bool,
    ) -> None:
        """`make_http` makes uvicorn's protocol, given state for each scope. `peers` has all that are open."""
        self._make_http = make_http
        self._peers = peers
        self._admitted = admitted
        self._requests: deque[_Request] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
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
            head = self._head(self._headers)
            self._new_parser()
            return self.data_received(head + data[upgrade.args[0] :])
        if self._head_size > MAX_HEAD:
            self._refuse_head()
        elif not self._transport.is_closing():
            if self._incoming:
                self._incoming.bypass_parser_if_large()
            if len(self._requests) > _MOST_QUEUED or (self._incoming and self._incoming.is_full):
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
        if self._head_size > MAX_HEAD and len(self._head(self._headers)) > MAX_HEAD:
            self._refuse_head()
        elif not self._admitted:
            # Only now, or the client would see a reset and no reply.
            self._refuse(Unavailable("The service has too many connections. Try again shortly."))
        if self._parser.get_method() == b"CONNECT" or not httptools.parse_url(self._url).path.isascii():
            raise ValueError("uvicorn would refuse this in plain text.")
        if self._parser.should_upgrade() or self._transport.is_closing():
            return
        kept, framing, length, expects = [], [], 0, False
        for header in self._headers:
            if header[0] == b"content-length":
                length = int(header[1])
            elif header[0] != b"transfer-encoding":
                expects |= header[0] == b"expect"
                kept.append(header)
                continue
            framing.append(header)
        self._head_size = 0
        self._incoming = RequestBody(self._transport, length, self._note_body_progress)
        self._requests.append(_Request(self._head(kept), framing, expects, self._incoming, elapsed()))
        if len(self._requests) == 1:
            self._http.data_received(self._requests[0].head)

    def on_body(self, chunk: bytes) -> None:
        self._head_size = 0
        if self._incoming:
            self._incoming.add(chunk)

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.end()
            self._incoming = None

    def _head(self, headers: Headers) -> bytes:
        parser = self._parser
        start = b"%s %s HTTP/%s" % (parser.get_method(), self._url, parser.get_http_version().encode())
        return b"\r\n".join([start, *map(b": ".join, headers), b"\r\n"])

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app` for the request that uvicorn was last given."""
        request = self._requests[0]
        scope["headers"] += request.framing
        scope["arrived"], is_holding = request.arrived, False
        scope[INFLOW] = request.body
        if self._files.sends_files:
            scope.setdefault("extensions", {})[ZERO_COPY] = {}

        async def continue_and_receive() -> Message:
            if request.expects_continue:
                request.expects_continue = False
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
            asyncio.get_running_loop().call_soon(self._next_request)

    def _next_request(self) -> None:
        self._requests.popleft()
        self._replying, self._busy_at = False, None
        if not self._transport.is_closing():
            if len(self._requests) <= _MOST_QUEUED:
                self._transport.resume_reading()
            if self._requests:
                self._http.data_received(self._requests[0].head)

    def close_if_stalled(self, now: float, limit: float) -> None:
        """Called every so often, which spares each request a timer. A dripped head counts as idle."""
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
            start = f"HTTP/1.1 {reply.status_code} {HTTPStatus(reply.status_code).phrase}".encode()
            self._transport.write(b"\r\n".join([start, *map(b": ".join, reply.raw_headers), b"", reply.body]))
        self._transport.close()
