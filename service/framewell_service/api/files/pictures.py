"""GET and HEAD of one decoded picture."""

import re
from typing import Any

from framewell.model.time import format_ns
from framewell_service.api import parsing
from framewell_service.api.content import INERT, is_cached
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.files.selecting import select
from framewell_service.errors import BadRequest, NotFound, Unavailable
from framewell_service.files.pictures import find_picture
from framewell_service.transfer.budget import WINDOW

_TYPES = {"jpg": b"image/jpeg", "png": b"image/png"}
_WIDEST = 8192
_FRESH_SECONDS = 60
"""A frame can be replaced, so a cache must ask again before long."""


def _width(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= _WIDEST):
        raise BadRequest(f"width: {text[:40]!r} is not a number of pixels from 1 to {_WIDEST}.")
    return int(text)


async def get_picture(exchange: Exchange, flow_id: str, name: str) -> None:
    services, query = exchange.services, exchange.query
    time, _, extension = name.rpartition(".")
    if extension not in _TYPES:
        raise NotFound("A picture's name is a timestamp and then .jpg or .png, such as 10:40000000.jpg.")
    timestamp, match = parsing.timestamp("timestamp", time), parsing.match(query.get("match"))
    suffix, width = f".{extension}", _width(query["width"]) if "width" in query else None

    picture = await find_picture(await select(exchange, flow_id), timestamp, match)
    etag = b'"%s"' % picture.etag(suffix, width).encode()
    # The frame that a match finds can change with each one that is written.
    freshness = b"no-cache" if match not in (None, "exact") else b"max-age=%d" % _FRESH_SECONDS
    headers = [
        (b"etag", b"W/" + etag),  # Another version of FFmpeg may give the picture in other bytes.
        (b"cache-control", b"private, " + freshness),
        (b"frame-timestamp", format_ns(picture.frame.timestamp).encode()),
        (b"frame-duration", format_ns(picture.frame.duration).encode()),
        *INERT,
    ]
    if is_cached(exchange, etag):
        return await exchange.reply(304, headers)

    file = await picture.encode(services.pool, services.reader, suffix, width)
    headers += [(b"content-type", _TYPES[extension]), (b"content-length", b"%d" % len(file))]
    if exchange.scope["method"] == "HEAD":
        return await exchange.reply(200, headers)
    budget = services.transfer.budget
    held = min(len(file), budget.limit // 2) if len(file) > WINDOW else 0
    if held and not budget.try_take(held):
        raise Unavailable(
            "This instance has no memory to spare for a large picture (FRAMEWELL_MAX_BYTES_IN_FLIGHT). "
            "Try again in a moment, or give a smaller width."
        )
    try:
        await exchange.reply(200, headers, file)
    finally:
        budget.give(held)


_PATH = "/flows/{flow_id}/pictures/{name}"
_QUERY: dict[str, dict[str, Any]] = {
    "width": {"type": "integer", "minimum": 1, "maximum": _WIDEST},
    "match": parsing.MATCH_SCHEMA,
}
routes = [
    RawRoute("GET", _PATH, get_picture, "Decode the picture named TIMESTAMP.jpg or TIMESTAMP.png", _QUERY),
    RawRoute("HEAD", _PATH, get_picture, "Describe a decoded picture", _QUERY),
]
