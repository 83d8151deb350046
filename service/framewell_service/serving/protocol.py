"""uvicorn's HTTP, with the bounds that it lacks: on a request head's size and on a connection's idle time."""

from http import HTTPStatus
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from framewell_service.errors import error_body
from framewell_service.serving.file_reply import FileReply
from framewell_service.serving.large_body import SMALLEST, LargeBody

MAX_HEAD = 64 << 10


class BoundedProtocol(HttpToolsProtocol):
    _head_size = 0
    _mid_body = False
    _large: LargeBody | None = None
    _running: RequestResponseCycle | None = None
    _unsent = 0
    _last_cycle: object = None
    # None means "since the last check", which spares the hot path a look at the clock.
    _received_at: float | None = None
    _sent_at: float | None = None
    _busy_at = 0.0

    def data_received(self, data: bytes) -> None:
        self._received_at = None
        if self._large and not (data := self._large.feed(data)):
            return
        self._head_size += len(data)
        cycle = self.cycle
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            return self._refuse_malformed()
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        if self._head_size > MAX_HEAD:
            self._refuse_head()
        elif self._mid_body and self.cycle is not cycle and not self.pipeline:
            self._take_over_body()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last request that it parsed, which may be waiting behind this one.
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer one. The parser then skips the body, so it starts again."""
        if (method := self.parser.get_method()) == b"CONNECT":
            return self._refuse_malformed()
        start = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser, self._head_size = httptools.HttpRequestParser(self), 0
        self.data_received(b"\r\n".join([start, *headers, b"", rest]))

    def _take_over_body(self) -> None:
        """For a request whose head has just been parsed, so that the application has not yet begun."""
        left = int(dict(self.headers).get(b"content-length", 0)) - len(self.cycle.body)
        if left >= SMALLEST and not self.transport.is_closing():
            self._large = LargeBody(self.cycle, left, self._body_came)

    def _body_came(self) -> None:
        self._received_at = None
        if self._large and not self._large.left:
            self._large = None
            self.on_message_complete()
            # The old parser still waits for the body.
            self.parser = httptools.HttpRequestParser(self)

    def on_headers_complete(self) -> None:
        # So far the count includes any body that came with the head.
        if self._head_size > MAX_HEAD and len(self.url) + sum(len(n + v) for n, v in self.headers) > MAX_HEAD:
            self._refuse_head()
            raise ValueError("This stops the parser.")
        if not self.parser.should_upgrade():
            self._head_size = 0
            self._mid_body = True
            super().on_headers_complete()
            FileReply.offer(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._mid_body:
            self._mid_body = False
            super().on_message_complete()

    def resume_writing(self) -> None:
        self._sent_at = None
        super().resume_writing()

    def _refuse_malformed(self) -> None:
        self._refuse(400, "BadRequest", "That is not a valid HTTP request. Check http:// against https://.")

    def close_if_stalled(self, now: float, limit: float) -> None:
        """Called every so often, which spares each request a timer. Dripping a head is not work."""
        unsent = self.transport.get_write_buffer_size()
        replying = self.cycle and not self.cycle.response_complete
        if self._received_at is None:
            self._received_at = now
        if self._sent_at is None or not self._unsent or unsent < self._unsent:
            self._sent_at = now
        if replying or unsent or not self._busy_at or self.cycle is not self._last_cycle:
            self._busy_at = now
        self._unsent, self._last_cycle = unsent, self.cycle
        # A plain close would wait for ever to send what such a reader does not take.
        if now - min(self._sent_at, self._busy_at) > limit:
            self.transport.abort()
        elif self._mid_body and not replying and now - self._received_at > limit:
            self.transport.close()

    def _refuse_head(self) -> None:
        self._refuse(431, "TooLarge", f"The URL and headers exceed {MAX_HEAD} bytes. Send less of them.")

    def _refuse(self, status: int, kind: str, summary: str) -> None:
        # In the middle of another reply, these bytes would be taken for part of its body.
        replying = self.cycle and self.cycle.response_started and not self.cycle.response_complete
        if not replying and not self.transport.is_closing():
            self.transport.write(_reply(status, kind, summary))
        self.transport.close()


class OverloadedProtocol(BoundedProtocol):
    """For a connection past the limit. It waits for the request, or the client would see only a reset."""

    def on_headers_complete(self) -> None:
        self._refuse(503, "Unavailable", "The service has too many connections. Try again shortly.")

    def on_body(self, body: bytes) -> None:
        pass

    def on_message_complete(self) -> None:
        pass


def _reply(status: int, kind: str, summary: str) -> bytes:
    body = msgspec.json.encode(error_body(summary, kind))
    head = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", "content-type: application/json"]
    head += [f"content-length: {len(body)}", "connection: close"]
    head += ["retry-after: 1"] if status == 503 else []
    return "\r\n".join([*head, "", ""]).encode() + body
