"""Request bodies, read within the limits on size, depth and idle time."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from errno import EDQUOT, ENOSPC
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from fastapi import Request, Response
from starlette.types import Receive, Scope

from framewell_service.api.context import context_of
from framewell_service.api.digests import check_body, reply_digest
from framewell_service.api.memory import DOCUMENT_BYTES as DOCUMENT_BYTES
from framewell_service.api.memory import reservation_of
from framewell_service.errors import BadRequest, StoreFull, TooLarge, TooSlow
from framewell_service.objects.writing import BUFFERED_BYTES
from framewell_service.store import Inflow, InflowSource
from framewell_service.transfer.budget import WINDOW

T = TypeVar("T")

INFLOW = "framewell.inflow"
"""The key of a scope's `InflowSource`, which our own server gives."""
_PARSED_PER_BYTE = 8
"""About what a byte of JSON takes once it is parsed and checked."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_MARKS, _BLOCK = b'"[]{}\\', 4096
_STRING = re.compile(rb'"[^"]*"')


class Disconnected(BadRequest):
    def __init__(self) -> None:
        super().__init__("The connection closed before the body was complete. Send it again.")


class Body:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._receive = receive
        self._source: InflowSource | None = scope.get(INFLOW)
        self._idle = context_of(scope).services.settings.idle_timeout
        self._ended = False
        self._received = 0
        declared = next((value for name, value in scope["headers"] if name == b"content-length"), None)
        self.size = None if declared is None else int(declared)

    def __aiter__(self) -> "Body":
        return self

    async def __anext__(self) -> bytes:
        while not self._ended:
            try:
                async with asyncio.timeout(self._idle):
                    message = await self._receive()
            except TimeoutError:
                raise TooSlow(
                    f"No bytes came for {self._idle:g} s (FRAMEWELL_IDLE_TIMEOUT). Send it again."
                ) from None
            if message["type"] == "http.disconnect":
                raise Disconnected
            self._ended = not message.get("more_body")
            chunk: bytes = message.get("body", b"")
            self._received += len(chunk) + message.get("count", 0)
            if self._ended and self.size not in (None, self._received):
                raise Disconnected
            if chunk:
                return chunk
        raise StopAsyncIteration

    @property
    def has_inflow(self) -> bool:
        return self._source is not None and self._source.has_inflow

    def inflow(
        self, most: int, on_bytes: Callable[[memoryview], object]
    ) -> AbstractContextManager[Inflow | None]:
        return self._source.inflow(most, on_bytes) if self._source else nullcontext()

    @asynccontextmanager
    async def measured(self, limit: int) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        """The body's size and its chunks. One sent with no length goes through a temporary file."""
        if self.size is not None:
            check_frame_size(self.size, limit)
            yield self.size, self
            return
        async with spooled(self, limit) as whole:
            yield whole


@asynccontextmanager
async def spooled(body: AsyncIterator[bytes], limit: int) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
    """Read a body to its end, into a temporary file, and give its size and its chunks."""
    with tempfile.SpooledTemporaryFile(BUFFERED_BYTES) as spool:
        size = 0
        async for chunk in body:
            check_frame_size(size := size + len(chunk), limit)
            try:
                await asyncio.to_thread(spool.write, chunk)
            except OSError as error:
                if error.errno not in (ENOSPC, EDQUOT):
                    raise
                raise StoreFull(
                    "The temporary folder is full. Send a Content-Length, or a shorter body."
                ) from None
        spool.seek(0)

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await asyncio.to_thread(spool.read, BUFFERED_BYTES):
                yield chunk

        yield size, chunks()


def check_frame_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"A frame or object may have at most {limit} bytes. Raise FRAMEWELL_MAX_FRAME_SIZE.")


def check_batch(name: str, length: int, limit: int) -> None:
    if length > limit:
        raise TooLarge(f"{name} has {length} items, and may have {limit} (FRAMEWELL_MAX_BATCH). Split it.")


async def read_json(request: Request, shape: type[T], *, limit: int | None = None, empty: bytes = b"") -> T:
    """The body as `shape`. `empty` stands for a body that may be left out."""
    return parse_json(request, await read_whole(request, limit) or bytearray(empty), shape)


async def read_whole(request: Request, limit: int | None = None) -> bytearray:
    """A body within the limits on JSON, with memory reserved for parsing it."""
    settings = context_of(request.scope).services.settings
    limit = min(limit or settings.max_json_size, settings.max_json_size)
    body, data, reservation = Body(request.scope, request.receive), bytearray(), reservation_of(request)
    if WINDOW < (body.size or 0) <= limit:
        # Before reading, so that the body of a request that has to wait stays in the socket.
        await reservation.wait_for((body.size or 0) * _PARSED_PER_BYTE)
    async with reservation.waiting_for_client():
        while (body.size or len(data)) <= limit and (chunk := await anext(body, None)):
            reservation.moved(len(chunk))
            data += chunk
            if body.size is None and len(data) > WINDOW:
                await reservation.wait_for(limit * _PARSED_PER_BYTE)
    if (body.size or len(data)) > limit:
        raise TooLarge(f"This JSON body may have at most {limit} bytes. Split the request.")
    check_body(request.scope, data)
    await reservation.wait_for(len(data) * _PARSED_PER_BYTE)
    return data


def parse_json(request: Request, data: bytearray, shape: type[T]) -> T:
    try:
        _check_depth(data, context_of(request.scope).services.settings.max_json_depth)
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise BadRequest(f"The JSON body is not as this route expects: {error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The body is not valid JSON in UTF-8: {error}.") from None


def _check_depth(body: bytearray, limit: int) -> None:
    # Most of a large body is base64, which this passes over at once. The space ends any escape before it.
    blocks = (body[at : at + _BLOCK] for at in range(0, len(body), _BLOCK))
    data = b"".join(block if any(map(block.__contains__, _MARKS)) else b" " for block in blocks)
    if data.count(b"[") + data.count(b"{") <= limit:
        return
    marks = (
        data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    )
    # Bit 1 is set in both opening brackets, and clear in both closing ones.
    if max(accumulate((bracket & 2) - 1 for bracket in _STRING.sub(b"", marks)), default=0) > limit:
        raise BadRequest(f"The JSON body is nested more than {limit} deep (FRAMEWELL_MAX_JSON_DEPTH).")


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = msgspec.json.encode(content)
    return Response(
        body, status, {"content-digest": reply_digest(body), **(headers or {})}, "application/json"
    )
