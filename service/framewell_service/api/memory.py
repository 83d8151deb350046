"""Keeps JSON within the byte budget, however many clients send it, ask for it or stall on it.

Each request has a `Reservation`. It grows before a large body is parsed or a page is built, shrinks to the
size of the reply when the handler returns, and ends when the client has taken the reply.
"""

from contextlib import suppress

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framewell_service.api.context import context_of
from framewell_service.api.reservations import STEP, Reservation
from framewell_service.errors import Unavailable
from framewell_service.transfer.budget import WINDOW

BODY_FOLLOWS = "body_follows"
"""A key in the ASGI message that starts a reply, if the body is sent straight after it."""
DOCUMENT_BYTES = 1 << 20
"""The limit on free-form JSON, which takes many times its size once parsed."""
ITEM_BYTES = 1 << 10
"""About what one frame or object in a list takes, with its signed URL, while the reply is built."""


def reservation_of(request: Request) -> Reservation:
    reservation: Reservation = request.scope["reservation"]
    return reservation


async def reserve(request: Request, size: int) -> None:
    """Wait until this request may hold `size` bytes in all. Call it before building anything large."""
    await reservation_of(request).wait_for(size)


async def reserve_for_a_document(request: Request) -> None:
    """A dependency for routes that read a stored document, whose size is not known until it is loaded."""
    if request.method in ("GET", "HEAD"):
        await reserve(request, DOCUMENT_BYTES)


class WholeReply:
    """An ASGI `send` that keeps a reply whose body comes in one message. Other replies pass through.

    The handler can then return, and free all that it built, before the client is waited for.
    """

    def __init__(self, scope: Scope, send: Send) -> None:
        self.reservation = Reservation(context_of(scope).reservations)
        self._send = send
        self._start: Message | None = None
        self._body = b""

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        elif self._start and not message.get("more_body"):
            self._body = message.get("body", b"")
        else:
            if start := self._start:
                self._start = None
                await self._send(start)
            await self._send(message)

    async def deliver(self) -> None:
        body, reservation = self._body, self.reservation
        reservation.set_to(len(body))
        if self._start is None:
            return
        if len(body) <= WINDOW:
            await self._send({**self._start, BODY_FOLLOWS: True})
            return await self._send({"type": "http.response.body", "body": body})
        try:
            # For a reader that is dropped, the reply ends short of its Content-Length.
            with suppress(Unavailable):
                async with reservation.waiting_for_client():
                    await self._send(self._start)
                    # The server buffers any amount from one send, but makes the next wait for the client.
                    for offset in range(0, len(body), STEP):
                        piece = body[offset : offset + STEP]
                        await self._send({"type": "http.response.body", "body": piece, "more_body": True})
                        reservation.moved(len(piece))
                    await self._send({"type": "http.response.body"})
        finally:
            self._body = b""
            reservation.set_to(0)


class BoundedJson:
    """The ASGI wrapper that gives each of `app`'s requests a reservation, and sends its reply in pieces."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        reply = WholeReply(scope, send)
        scope["reservation"] = reply.reservation
        try:
            await self._app(scope, receive, reply)
        finally:
            # Also after an exception, which FastAPI raises again once it has made its 500.
            await reply.deliver()
