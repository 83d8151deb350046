"""Replies that carry stored bytes: ranges, validators, digests and headers that stop scripts."""

import re

from framewell_service.api.exchange import Exchange, Headers
from framewell_service.error_reply import error_response
from framewell_service.errors import RangeNotSatisfiable
from framewell_service.objects.reading import FrameReader, has_crc
from framewell_service.objects.record import Frame

# Stored bytes are anyone's, so a browser must never run them as a page of this origin.
INERT: Headers = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
]
RANGED: Headers = [(b"accept-ranges", b"bytes"), (b"cache-control", b"private, no-cache")]
PLAYABLE = (b"content-security-policy", b"default-src 'none'; media-src 'self'")
"""For a type that we chose, such as video/mp4. In a sandbox, a browser's own player cannot load it."""
_is_passive = re.compile(
    r"(image|video|audio|application)/(?!.*(xml|html|script|pdf))[\w.+-]+", re.A | re.I
).fullmatch
_split_range = re.compile(rb"bytes=([0-9]{0,20})-([0-9]{0,20})").fullmatch


def content_type(media_type: str | None) -> bytes:
    return media_type.encode() if media_type and _is_passive(media_type) else b"application/octet-stream"


def wants_all_bytes(exchange: Exchange) -> bool:
    return exchange.scope["method"] == "GET" and not exchange.headers.keys() & {b"range", b"if-none-match"}


def is_rereading(exchange: Exchange) -> bool:
    return b"no-cache" in exchange.headers.get(b"cache-control", b"")


def is_cached(exchange: Exchange, etag: bytes) -> bool:
    known = exchange.headers.get(b"if-none-match")
    return bool(known and {tag.strip().removeprefix(b"W/") for tag in known.split(b",")} & {etag, b"*"})


async def send_content(
    exchange: Exchange,
    frame: Frame,
    etag: bytes,
    headers: Headers,
    data: memoryview | None,
    reader: FrameReader | None = None,
) -> None:
    """Answer a GET or HEAD for a frame's bytes. `data` is all of them, if they are already at hand."""
    if (asked := await settle_range(exchange, frame.size, etag, headers)) is None:
        return
    status, start, end = asked
    reader = reader or exchange.services.reader
    if is_rereading(exchange):
        # The client found bytes that fail their CRC, which we may have cached unchecked, as part of a range.
        reader.forget(frame.object)
    if exchange.scope["method"] == "HEAD":
        await exchange.reply(status, headers)
    elif data is not None:
        await exchange.reply(status, headers, data[start:end])
    elif exchange.sends_files and not has_crc(frame, end - start):
        await exchange.stream(status, headers, reader.unchecked(frame, start, end))
    else:
        await exchange.stream(status, headers, reader.chunks(frame, start, end))


async def settle_range(
    exchange: Exchange, size: int, etag: bytes, headers: Headers
) -> tuple[int, int, int] | None:
    """The status, and which of `size` bytes to send. It adds to `headers`. None if it has answered itself."""
    given = dict(headers)
    headers += (b"etag", etag), *RANGED
    headers += [header for header in INERT if header[0] not in given]
    if is_cached(exchange, etag):
        await exchange.reply(304, headers)
        return None
    status, start, end = 200, 0, size
    if asked := _range(exchange, etag, size):
        status, (start, end) = 206, asked
        if start >= end:
            refusal = RangeNotSatisfiable(f"The range lies beyond the {size} bytes that there are.")
            response = error_response(refusal, {"content-range": f"bytes */{size}"})
            await exchange.reply(response.status_code, response.raw_headers, response.body)
            return None
        headers.append((b"content-range", b"bytes %d-%d/%d" % (start, end - 1, size)))
    headers.append((b"content-length", b"%d" % (end - start)))
    return status, start, end


def _range(exchange: Exchange, etag: bytes, size: int) -> tuple[int, int] | None:
    """None for a Range that we do not understand, which HTTP says to answer with the whole body."""
    match = _split_range(exchange.headers.get(b"range", b""))
    if not match or exchange.headers.get(b"if-range", etag) != etag:
        return None
    first, last = match.groups()
    if not first:
        return (max(0, size - int(last)), size) if last else None
    if last and int(last) < int(first):
        return None
    return int(first), min(int(last) + 1, size) if last else size
