"""A request whose head has been parsed, and heads as they are on the wire."""

from dataclasses import dataclass
from http import HTTPStatus

from framewell_service.api.exchange import Headers
from framewell_service.serving.request_body import RequestBody

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}


@dataclass(slots=True)
class Request:
    method: bytes
    target: bytes
    version: str
    headers: Headers
    body: RequestBody
    arrived: float
    is_plain: bool
    """It is for the shortcut, once all of it has come."""
    is_traced: bool | None = None


def request_head(method: bytes, target: bytes, version: str, headers: Headers) -> bytes:
    start = b"%s %s HTTP/%s" % (method, target, version.encode())
    return b"\r\n".join([start, *map(b": ".join, headers), b"\r\n"])


def reply_head(status: int, headers: Headers) -> bytes:
    return b"\r\n".join([_STATUS_LINES[status], *map(b": ".join, headers), b"\r\n"])
