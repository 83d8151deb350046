"""PUT, GET and HEAD of one frame."""

from collections.abc import AsyncIterator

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
from framewell_service.objects.record import Frame, StoredObject, Timing
from framewell_service.objects.writing import BUFFERED_BYTES, wrong_crc
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.timeline import lookup, rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.placing import place_one
from framewell_service.timeline.timing import timing_at

_LOADED_WHOLE = 1 << 20


class _Upload:
    """The frame that a PUT brings."""

    def __init__(self, exchange: Exchange, time: str) -> None:
        self._services, query = exchange.services, exchange.query
        timestamp = parsing.timestamp("timestamp", time)
        flags = KEYFRAME * parsing.boolean("keyframe", query.get("keyframe", "true"))
        flags |= HAS_DURATION * ("duration" in query) | HAS_DTS * ("dts" in query)
        duration = parsing.timestamp("duration", query["duration"]) if flags & HAS_DURATION else 0
        dts = parsing.timestamp("dts", query["dts"]) if flags & HAS_DTS else 0
        self._asked = Timing(timestamp, duration, dts, flags)
        digests = claimed_digests(exchange.scope)
        self._claimed = int.from_bytes(digests.pop("crc32c")) if "crc32c" in digests else None
        self._digests = digests
        self._body = exchange.body()
        self._held: tuple[int, bytes] | None = None
        size = self._body.size
        self.is_small = size is not None and size <= min(
            BUFFERED_BYTES, self._services.settings.max_frame_size
        )

    async def hold(self) -> None:
        """Read a small frame whole. `store` can then be called more than once."""
        self._held = await self._read(self._body)

    async def store(self, flow: Flow) -> tuple[Flow, Timing, StoredObject]:
        services, owner, container = self._services, flow.incarnation, flow.writable_container()
        timing = timing_at(flow.head.rate, *self._asked)
        if self.is_small:
            whole = self._held or await self._read(self._body)
        else:
            async with self._body.measured(services.settings.max_frame_size) as (size, chunks):
                if size > BUFFERED_BYTES:
                    stored = await services.writer.store_large_frame(
                        owner, container, timing, self._verified(chunks), size, self._claimed
                    )
                    return flow, timing, stored
                whole = await self._read(chunks)
        return flow, timing, await services.gatherer.store(owner, container, (timing, *whole))

    def _verified(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        return verified(chunks, self._digests) if self._digests else chunks

    async def _read(self, chunks: AsyncIterator[bytes]) -> tuple[int, bytes]:
        data = b"".join([chunk async for chunk in self._verified(chunks)])
        crc = crc32c(data)
        if self._claimed not in (None, crc):
            raise wrong_crc(self._asked.timestamp, self._claimed or 0, crc)
        return crc, data


async def put_frame(exchange: Exchange, flow_id: str, time: str) -> None:
    services, flow_id, arrived = exchange.services, parsing.flow_id(flow_id), exchange.scope.get("arrived")
    upload = _Upload(exchange, time)
    with exchange.context.streams.holding():
        if upload.is_small and services.store.traits.remote and b"expect" not in exchange.headers:
            await upload.hold()
            flow, timing, stored = await services.flows.beside_proof(
                flow_id, upload.store, by_head_alone=True, look_up_since=arrived
            )
        else:
            flow, timing, stored = await upload.store(
                await services.flows.open(flow_id, look_up_since=arrived)
            )
        window, placement = place_one(flow, stored, timing)
        placed = await placement.finish(services.mender)
    frame = window.frames()[0] if placed.written else placed.repeats[0]
    await exchange.reply_small_json(201 if placed.written else 200, describe(frame))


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
