"""A shorter way for the plainest `GET` and `PUT` of a small frame, past uvicorn and the ASGI wrappers.

Those cost more than such a frame's own work. This asks the same guard, uses the same services and is
counted in the same metrics.
Whatever it cannot answer, a refusal by the guard included, goes the ordinary way.
"""

import re
from collections.abc import Coroutine
from time import perf_counter
from typing import Any

from framewell_service.access import Guard
from framewell_service.api.context import Context
from framewell_service.api.digests import check_url_digest
from framewell_service.api.exchange import Reply, error_reply
from framewell_service.api.frames import frame
from framewell_service.tams.shapes import UUID_PATTERN
from framewell_service.telemetry import Observed

_split_target = re.compile(
    rb"(/flows/(%s)/frames/([-0-9:]+))(?:\?([-\w:=&%%]+))?" % UUID_PATTERN.strip("^$").encode()
).fullmatch
_PLAIN_HEADERS = frozenset(
    b"accept accept-encoding accept-language authorization connection content-digest content-length "
    b"content-type forwarded host url-digest user-agent via x-amzn-trace-id x-forwarded-for x-forwarded-host "
    b"x-forwarded-port x-forwarded-proto x-real-ip x-request-id".split()
)
"""With any other, such as Range or Origin, a request may need more than the plain answer."""


class Shortcut:
    def __init__(self, context: Context, guard: Guard, observed: Observed) -> None:
        self._context = context
        self._guard = guard
        self._observed = observed
        self._methods = {b"GET"} if context.services.root.is_copy else {b"GET", b"PUT"}
        if context.services.store.traits.remote:
            self._methods.remove(b"GET")  # It always waits for the store.
        if observed.logs_requests:
            self._methods.clear()

    def may_answer(self, method: bytes, target: bytes) -> bool:
        return method in self._methods and b"/frames/" in target

    def is_traced(self) -> bool:
        """Ask once for each request. If so, it must go the ordinary way."""
        return self._observed.draw_trace()

    def answer(
        self, method: bytes, target: bytes, given: list[tuple[bytes, bytes]], body: bytes, arrived: float
    ) -> Reply | Coroutine[Any, Any, Reply] | None:
        """With None, nothing has been done."""
        began, headers, match = perf_counter(), dict(given), _split_target(target)
        if not match or len(headers) < len(given) or not _PLAIN_HEADERS.issuperset(headers):
            return None
        verb, flow_id, time, query = method.decode(), match[2].decode(), match[3].decode(), match[4] or b""
        try:
            check_url_digest(headers.get(b"url-digest"), verb, target)
            context = self._context.of_caller(
                self._guard.admit_plain(verb, match[1].decode(), query, headers)
            )
            if verb == "PUT":
                writing = frame.put_whole(
                    context, flow_id, time, query, headers.get(b"content-digest"), body, arrived
                )
                return self._finish(writing, began, len(body))
            reply = None if query else frame.get_at_once(context, flow_id, time, arrived)
        except Exception:
            return None  # The ordinary way meets it again, and reports it.
        if reply:
            self._observed.requests.record(verb, frame.PATH, 200, perf_counter() - began, 0, len(reply.body))
        return reply

    async def _finish(self, writing: Coroutine[Any, Any, Reply], began: float, received: int) -> Reply:
        requests = self._observed.requests
        requests.active += 1
        try:
            reply = await writing
        except Exception as error:
            reply = error_reply(error, "put_frame")
        finally:
            requests.active -= 1
        requests.record("PUT", frame.PATH, reply.status, perf_counter() - began, received, len(reply.body))
        return reply
