"""One client's connection: the asyncio protocol that parses its requests, for `request_queue` to answer.

It adds what uvicorn lacks: limits on a request head's size and on a connection's idle time, TAMS error bodies
for what is not HTTP, and the fast paths of `request_body`.
"""

import asyncio
from typing import cast

import httptools
from uvicorn.server import ServerState

from framewell_service.api.exchange import Headers
from framewell_service.error_reply import error_response
from framewell_service.errors import BadRequest, ServiceError, TooLarge, Unavailable
from framewell_service.log.floor import elapsed
from framewell_service.objects.writing import BUFFERED_BYTES
from framewell_service.serving.request import Request, reply_head, request_head
from framewell_service.serving.request_body import RequestBody
from framewell_service.serving.request_queue import MOST_QUEUED, MakeHttp, RequestQueue
from framewell_service.serving.shortcut import Shortcut

MAX_HEAD = 64 << 10


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _queue: RequestQueue
    _parser: httptools.HttpRequestParser
    _incoming: RequestBody | None = None
    _head_size = _unsent = 0
    # None means "since the last check", which spares the hot path a look at the clock.
    _received_at: float | None = None
    _sent_at: float | None = None

    def __init__(
        self,
        make_http: MakeHttp,
        shortcut: Shortcut,
        server: ServerState,
        peers: set["Connection"],
        admitted: bool,
    ) -> None:
        """`peers` has all that are open."""
        self._make_http = make_http
        self._shortcut = shortcut
        self._server = server
        self._peers = peers
        self._admitted = admitted

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._new_parser()
        self._queue = RequestQueue(self._transport, self._make_http, self._shortcut, self._server)
        self._peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._peers.discard(self)
        self._queue.connection_lost(exc)
        # It refers back to this, and a cycle would wait for the garbage collector.
        del self._parser
        self._incoming = None

    def pause_writing(self) -> None:
        self._queue.http.pause_writing()

    def resume_writing(self) -> None:
        self._sent_at = None
        self._queue.http.resume_writing()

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
            if len(self._queue.requests) > MOST_QUEUED or (
                self._incoming and self._incoming.is_full and not self._queue.awaits_body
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
            and length <= BUFFERED_BYTES
            and b"expect" not in named
            and b"transfer-encoding" not in named
            and version == "1.1"
            and parser.should_keep_alive()
        )
        # The parser reports a chunked body's trailers as headers, and they must not join the request's.
        self._head_size, self._headers = 0, []
        self._incoming = RequestBody(self._transport, length, self._note_body_progress)
        self._queue.add(Request(method, target, version, headers, self._incoming, elapsed(), is_plain))

    def on_body(self, chunk: bytes) -> None:
        self._head_size = 0
        if self._incoming:
            self._incoming.add(chunk)

    def on_message_complete(self) -> None:
        if self._incoming:
            self._incoming.end()
            if self._queue.awaits_body:
                self._queue.take_shortcut_soon()
            self._incoming = None

    def _head_so_far(self) -> bytes:
        return request_head(
            self._parser.get_method(), self._url, self._parser.get_http_version(), self._headers
        )

    def close_if_stalled(self, now: float, limit: float) -> None:
        """Called every so often, which spares each request a timer. A dripped head counts as idle."""
        if self._queue.awaits_body and not self._transport.is_closing():
            self._queue.give_to_uvicorn()  # The ordinary way has the limits on slow senders.
        unsent = self._transport.get_write_buffer_size()
        if self._received_at is None:
            self._received_at = now
        if self._sent_at is None or not self._unsent or unsent < self._unsent:
            self._sent_at = now
        if self._queue.busy_at is None or self._queue.requests or unsent:
            self._queue.busy_at = now
        self._unsent = unsent
        if now - min(self._sent_at, self._queue.busy_at) > limit:
            self.cut()
        elif self._incoming and not self._queue.requests and now - self._received_at > limit:
            self._transport.close()

    def cut(self) -> None:
        """A plain close would wait for ever to send what a stalled reader does not take."""
        self._transport.abort()

    def _refuse_head(self) -> None:
        self._refuse(TooLarge(f"The URL and headers exceed {MAX_HEAD} bytes. Send less of them."), 431)

    def _refuse(self, error: ServiceError, status: int = 0) -> None:
        # In the middle of another reply, these bytes would be taken for part of its body.
        if not self._queue.is_replying and not self._transport.is_closing():
            reply = error_response(error, {"connection": "close"}, status=status)
            self._transport.writelines([reply_head(reply.status_code, reply.raw_headers), reply.body])
        self._transport.close()
