"""Replies that carry stored bytes: ranges, validators, digests and headers that keep them inert."""

import base64
import hashlib
import re
from collections.abc import AsyncIterator

from framewell.model.crc import RunningCrc
from framewell_service.api.errors import error_response
from framewell_service.api.exchange import Exchange, Headers
from framewell_service.errors import BadRequest, DigestMismatch, RangeNotSatisfiable
from framewell_service.timeline.frame import Frame
from framewell_service.timeline.reading import has_crc

# Stored bytes are anyone's, so a browser must never run them as a page of this origin.
INERT: Headers = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
]
_is_passive = re.compile(
    r"(image|video|audio|application)/(?!.*(xml|html|script|pdf))[\w.+-]+", re.A | re.I
).fullmatch
_split_range = re.compile(rb"bytes=([0-9]{0,20})-([0-9]{0,20})").fullmatch
_split_digest = re.compile(r"\s*([a-z0-9-]+)=:([A-Za-z0-9+/]*={0,2}):\s*").fullmatch
_HASHES = {"crc32c": RunningCrc, "sha-256": hashlib.sha256, "sha-512": hashlib.sha512}


def content_type(media_type: str | None) -> bytes:
    return media_type.encode() if media_type and _is_passive(media_type) else b"application/octet-stream"


def wants_all_bytes(exchange: Exchange) -> bool:
    return exchange.scope["method"] == "GET" and not exchange.headers.keys() & {b"range", b"if-none-match"}


async def send_content(
    exchange: Exchange, frame: Frame, etag: bytes, headers: Headers, data: memoryview | None
) -> None:
    """Answer a GET or HEAD for a frame's bytes. `data` is all of them, if they are already at hand."""
    headers += [
        (b"etag", etag),
        (b"accept-ranges", b"bytes"),
        (b"cache-control", b"private, no-cache"),
        *INERT,
    ]
    known = exchange.headers.get(b"if-none-match")
    if known and {tag.strip().removeprefix(b"W/") for tag in known.split(b",")} & {etag, b"*"}:
        return await exchange.reply(304, headers)
    status, start, end = 200, 0, frame.size
    if asked := _range(exchange, etag, frame.size):
        status, (start, end) = 206, asked
        if start >= end:
            refusal = RangeNotSatisfiable(f"The range lies beyond the {frame.size} bytes that there are.")
            response = error_response(refusal, {"content-range": f"bytes */{frame.size}"})
            return await exchange.reply(response.status_code, response.raw_headers, response.body)
        headers.append((b"content-range", b"bytes %d-%d/%d" % (start, end - 1, frame.size)))
    headers.append((b"content-length", b"%d" % (end - start)))
    if exchange.scope["method"] == "HEAD":
        await exchange.reply(status, headers)
    elif data is not None:
        await exchange.reply(status, headers, data[start:end])
    elif exchange.sends_files and not has_crc(frame, end - start):
        await exchange.stream(status, headers, exchange.services.reader.unseen(frame, start, end))
    else:
        await exchange.stream(status, headers, exchange.services.reader.chunks(frame, start, end))


def _range(exchange: Exchange, etag: bytes, size: int) -> tuple[int, int] | None:
    """As HTTP says, a range that we do not understand means the whole."""
    match = _split_range(exchange.headers.get(b"range", b""))
    if not match or exchange.headers.get(b"if-range", etag) != etag:
        return None
    first, last = match.groups()
    if not first:
        return (max(0, size - int(last)), size) if last else None
    if last and int(last) < int(first):
        return None
    return int(first), min(int(last) + 1, size) if last else size


def claimed_digests(exchange: Exchange) -> dict[str, bytes]:
    header = exchange.headers.get(b"content-digest")
    if header is None:
        return {}
    found = [_split_digest(member) for member in header.decode("latin-1").split(",")]
    digests = {
        m[1]: base64.b64decode(m[2] + "==") for m in found if m and m[1] in _HASHES and len(m[2]) % 4 == 0
    }
    if not all(found) or not digests or len(digests.get("crc32c", b"four")) != 4:
        raise BadRequest("Content-Digest must be like sha-256=:BASE64:, with crc32c, sha-256 or sha-512.")
    return digests


async def verified(chunks: AsyncIterator[bytes], digests: dict[str, bytes]) -> AsyncIterator[bytes]:
    hashes = {name: _HASHES[name]() for name in digests}  # type: ignore[operator]
    async for chunk in chunks:
        for running in hashes.values():
            running.update(chunk)
        yield chunk
    for name, running in hashes.items():
        if running.digest() != digests[name]:
            raise DigestMismatch(f"The body does not match its {name} Content-Digest. Send it again.")
