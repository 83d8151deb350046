"""PUT, GET and HEAD of one frame."""

from collections.abc import AsyncIterator, Awaitable, Mapping

import msgspec

from framewell.model.crc import crc32c, digest_header
from framewell.model.stream_format import HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME, MEDIA_TYPE
from framewell.model.time import format_ns
from framewell_service.api import parsing
from framewell_service.api.body import check_frame_size
from framewell_service.api.content import INERT, RANGED, content_type, send_content, wants_all_bytes
from framewell_service.api.context import Context
from framewell_service.api.digests import (
    Digests,
    check_digests,
    claimed_digests,
    parse_digests,
    reply_digest,
    verified,
)
from framewell_service.api.exchange import Exchange, Headers, RawRoute, Reply, parse_query
from framewell_service.api.frames.description import describe
from framewell_service.api.openapi import takes_bytes
from framewell_service.errors import FrameNotFound
from framewell_service.index.rows import Pair
from framewell_service.keys import object_key
from framewell_service.log.floor import elapsed
from framewell_service.objects.record import Frame, Timing
from framewell_service.objects.writing import BUFFERED_BYTES, wrong_crc
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.services import Services
from framewell_service.timeline import lookup, rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.segment import Window
from framewell_service.timeline.single_frames import Sent, Written
from framewell_service.timeline.timing import timing_at
from framewell_service.transfer.budget import WINDOW

_LOADED_WHOLE = 1 << 20


async def put_frame(exchange: Exchange, flow_id: str, time: str) -> None:
    services, flow_id, arrived = exchange.services, parsing.flow_id(flow_id), elapsed()
    asked, digests = _timing(time, exchange.query), claimed_digests(exchange.scope)
    body, most = exchange.body(), services.settings.max_frame_size
    with exchange.context.streams.holding():
        if (
            body.size is not None
            and body.size <= min(BUFFERED_BYTES, most)
            and b"expect" not in exchange.headers
        ):
            written = await _write_small(services, flow_id, asked, digests, await _joined(body), arrived)
        else:
            # The flow is looked at first, which spares a doomed upload.
            flow = await services.flows.open(flow_id)
            container, timing = flow.writable_container(), timing_at(flow.head.rate, *asked)
            async with body.measured(most) as (size, chunks):
                if size <= BUFFERED_BYTES:
                    written = await _write_small(
                        services, flow_id, asked, digests, await _joined(chunks), arrived
                    )
                else:
                    claimed = _take_crc(digests)
                    chunks = verified(chunks, digests) if digests else chunks
                    stored = await services.writer.store_large_frame(
                        flow.incarnation, container, timing, chunks, size, claimed
                    )
                    written = await services.single_frames.place(flow, Window.onto_frame(stored, 0))
    await exchange.reply(*_reply_to(written))


async def put_whole(
    context: Context, flow_id: str, time: str, query: bytes, digest: bytes | None, data: bytes, arrived: float
) -> Reply:
    """`put_frame`, for a small frame that has all come."""
    asked, digests, services = _timing(time, parse_query(query)), parse_digests(digest), context.services
    check_frame_size(len(data), services.settings.max_frame_size)
    with context.streams.holding():
        return _reply_to(await _write_small(services, flow_id, asked, digests, data, arrived))


def _timing(time: str, query: Mapping[str, str]) -> Timing:
    timestamp = parsing.timestamp("timestamp", time)
    if not query:
        return Timing(timestamp, 0, 0, KEYFRAME)
    flags = KEYFRAME * parsing.boolean("keyframe", query.get("keyframe", "true"))
    flags |= HAS_DURATION * ("duration" in query) | HAS_DTS * ("dts" in query)
    duration, dts = (
        parsing.timestamp(name, query[name]) if name in query else 0 for name in ("duration", "dts")
    )
    return Timing(timestamp, duration, dts, flags)


async def _joined(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


def _take_crc(digests: Digests) -> int | None:
    """The frame's CRC is computed anyway, so it is not left among the digests to check."""
    return int.from_bytes(digests.pop("crc32c")) if "crc32c" in digests else None


def _write_small(
    services: Services, flow_id: str, asked: Timing, digests: Digests, data: bytes, arrived: float
) -> Awaitable[Written]:
    claimed, crc = _take_crc(digests), crc32c(data)
    check_digests(digests, data)
    if claimed is not None and claimed != crc:
        raise wrong_crc(asked.timestamp, claimed, crc)
    return services.single_frames.write(flow_id, Sent(asked, crc, data, arrived))


def _reply_to(written: Written) -> Reply:
    body = msgspec.json.encode(describe(written.frame))
    headers = [
        (b"content-digest", reply_digest(body).encode()),
        (b"content-length", b"%d" % len(body)),
        (b"content-type", b"application/json"),
    ]
    return Reply(201 if written.is_new else 200, headers, body)


def get_at_once(context: Context, flow_id: str, time: str, arrived: float) -> Reply | None:
    """`get_frame`, for all of a small frame that is in memory and passes its CRC. Otherwise None."""
    services = context.services
    if (found := services.flows.rows_at_hand(flow_id, arrived)) is None:
        return None
    _, state, head = found
    frame = lookup.at_hand(state, head.rate, parsing.timestamp("timestamp", time))
    if frame is None or frame.size > WINDOW or not frame.flags & HAS_CRC or frame.object.tams.elsewhere:
        return None
    data = services.store.get_at_once(object_key(frame.object.name), frame.offset, frame.size)
    if data is None or crc32c(data) != frame.crc:
        return None
    headers = _headers(head, frame)
    headers += (b"etag", _etag(frame)), *RANGED, *INERT, (b"content-length", b"%d" % frame.size)
    return Reply(200, headers, data)


async def get_frame(exchange: Exchange, flow_id: str, time: str) -> None:
    services, (flow_id, track) = exchange.services, split_track_id(flow_id)
    flow_id, timestamp = parsing.flow_id(flow_id), parsing.timestamp("timestamp", time)
    match = parsing.match(exchange.query.get("match"))
    budget, held = services.transfer.budget, 0

    async def find(flow: Flow, along: list[list[Pair]]) -> tuple[Flow, Frame, memoryview | None]:
        nonlocal held
        if match in (None, "exact"):
            frame = await lookup.resolve(flow, timestamp, along[0], match)
        else:
            (frame,) = await lookup.find(flow, [timestamp], match)
        if frame is None:
            raise FrameNotFound(
                f"Flow {flow_id} has no frame at {time[:60]}. "
                "GET its frames to list them, or use match=nearest."
            )
        if frame.size > _LOADED_WHOLE or not wants_all_bytes(exchange) or not budget.try_take(frame.size):
            return flow, frame, None
        held += frame.size
        if services.store.traits.remote:
            flow.view.confirm_meanwhile()
        return flow, frame, (await services.reader.load([frame]))[0]

    try:
        along = [rows.starting_before(lookup.clamp(timestamp) + 1, 1)]
        if track:
            flow, frame, data = await find(await services.remuxed.open(flow_id, track), [[]])
        else:
            since = exchange.scope.get("arrived") if match in (None, "exact") else None
            flow, frame, data = await services.flows.read(flow_id, find, along, look_up_since=since)
        await send_content(exchange, frame, _etag(frame), _headers(flow.head, frame), data)
    finally:
        budget.give(held)


def _etag(frame: Frame) -> bytes:
    return b'"%s.%x"' % (frame.object.name.encode(), frame.offset)


def _headers(head: rows.Head, frame: Frame) -> Headers:
    container = head.container
    is_file = container != MEDIA_TYPE and frame.size == frame.object.size
    headers = [
        (b"content-type", content_type(container if is_file else None)),
        (b"frame-timestamp", format_ns(frame.timestamp).encode()),
        (b"frame-duration", format_ns(frame.duration).encode()),
        (b"frame-keyframe", b"true" if frame.flags & KEYFRAME else b"false"),
    ]
    if frame.flags & HAS_DTS:
        headers.append((b"frame-dts", format_ns(frame.dts).encode()))
    if frame.flags & HAS_CRC:
        headers.append((b"repr-digest", digest_header(frame.crc).encode()))
    return headers


PATH = "/flows/{flow_id}/frames/{timestamp}"
_MATCH = {"match": parsing.MATCH_SCHEMA}
_TIMING = {"duration": {"type": "string"}, "dts": {"type": "string"}, "keyframe": {"type": "boolean"}}

routes = [
    RawRoute("GET", PATH, get_frame, "Read the frame that covers a timestamp", _MATCH),
    RawRoute("HEAD", PATH, get_frame, "Describe the frame that covers a timestamp", _MATCH),
    RawRoute("PUT", PATH, put_frame, "Write a frame", _TIMING, takes_bytes()),
]
