"""PUT, GET and HEAD of one frame."""

from framewell.model.crc import crc32c, digest_header
from framewell.model.stream_format import HAS_CRC, HAS_DTS, HAS_DURATION, KEYFRAME, MEDIA_TYPE
from framewell.model.time import format_ns
from framewell_service.api import parsing
from framewell_service.api.content import content_type, send_content, wants_all_bytes
from framewell_service.api.digests import claimed_digests, verified
from framewell_service.api.exchange import Exchange, Headers, RawRoute
from framewell_service.api.frames.description import describe
from framewell_service.api.openapi import takes_bytes
from framewell_service.errors import FrameNotFound
from framewell_service.index.rows import Pair
from framewell_service.objects.record import Frame
from framewell_service.objects.writing import BUFFERED_BYTES, wrong_crc
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.timeline import lookup, rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.placing import place_new
from framewell_service.timeline.segment import Window
from framewell_service.timeline.timing import timing_at

_LOADED_WHOLE = 1 << 20


async def put_frame(exchange: Exchange, flow_id: str, time: str) -> None:
    services, query = exchange.services, exchange.query
    flow_id, timestamp = parsing.flow_id(flow_id), parsing.timestamp("timestamp", time)
    flags = KEYFRAME * parsing.boolean("keyframe", query.get("keyframe", "true"))
    flags |= HAS_DURATION * ("duration" in query) | HAS_DTS * ("dts" in query)
    duration, dts = (
        parsing.timestamp(name, query[name]) if name in query else 0 for name in ("duration", "dts")
    )
    digests = claimed_digests(exchange.scope)
    claimed = int.from_bytes(digests.pop("crc32c")) if "crc32c" in digests else None

    flow = await services.flows.open(flow_id)
    container = flow.writable_container()
    timing = timing_at(flow.head.rate, timestamp, duration, dts, flags)
    with exchange.context.streams.holding():
        async with exchange.body().measured(services.settings.max_frame_size) as (size, chunks):
            if digests:
                chunks = verified(chunks, digests)
            if size > BUFFERED_BYTES:
                stored = await services.writer.store_large_frame(
                    flow.incarnation, container, timing, chunks, size, claimed
                )
            else:
                data = b"".join([chunk async for chunk in chunks])
                crc = crc32c(data)
                if claimed is not None and claimed != crc:
                    raise wrong_crc(timing.timestamp, claimed, crc)
                stored = await services.writer.store_frames(
                    flow.incarnation, container, [(timing, crc, data)]
                )
        placed = await place_new(flow, stored, whole=True).finish(services.mender)
    if placed.written:
        (frame,) = Window.onto(stored, stored.start, stored.end).frames()
    else:
        frame = placed.repeats[0]
    await exchange.reply_json(201 if placed.written else 200, describe(frame))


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
            is_lookup = match in (None, "exact")
            flow, frame, data = await services.flows.read(flow_id, find, along, is_lookup=is_lookup)
        etag = b'"%s.%x"' % (frame.object.name.encode(), frame.offset)
        await send_content(exchange, frame, etag, _headers(flow, frame), data)
    finally:
        budget.give(held)


def _headers(flow: Flow, frame: Frame) -> Headers:
    container = flow.head.container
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


_PATH = "/flows/{flow_id}/frames/{timestamp}"
_MATCH = {"match": parsing.MATCH_SCHEMA}
_TIMING = {"duration": {"type": "string"}, "dts": {"type": "string"}, "keyframe": {"type": "boolean"}}

routes = [
    RawRoute("GET", _PATH, get_frame, "Read the frame that covers a timestamp", _MATCH),
    RawRoute("HEAD", _PATH, get_frame, "Describe the frame that covers a timestamp", _MATCH),
    RawRoute("PUT", _PATH, put_frame, "Write a frame", _TIMING, takes_bytes()),
]
