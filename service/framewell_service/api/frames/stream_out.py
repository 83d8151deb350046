"""GET /flows/{id}/stream: many frames in one reply."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import msgspec

from framewell.model import stream_format
from framewell.model.elsewhere import HeldElsewhere
from framewell.model.stream_format import record
from framewell_service.api import parsing
from framewell_service.api.content import INERT
from framewell_service.api.context import open_track
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.errors import BadRequest, Conflict, ServiceError, Unavailable, error_body
from framewell_service.objects.reading import FrameReader, Run
from framewell_service.objects.record import Frame
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.services import Services
from framewell_service.store import Bytes
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.flow import Flow, read_head
from framewell_service.timeline.following import Cursor

_logger = logging.getLogger(__name__)
_HEADERS = [
    (b"content-type", stream_format.MEDIA_TYPE.encode()),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
    *INERT,
]

_Parts = AsyncGenerator[Run[Any] | bytes]
"""Runs of frames, and records that are ready to send."""


async def read_stream(exchange: Exchange, flow_id: str) -> None:
    services, query = exchange.services, exchange.query
    start, end = parsing.bounds(query.get("timerange", "_"))
    follow, decodable = (parsing.boolean(name, query.get(name, "false")) for name in ("follow", "decodable"))
    if follow and decodable:
        raise BadRequest("follow goes in commit order and decodable in decode order. Choose one.")
    if "cursor" in query and not follow:
        raise BadRequest("cursor resumes a follow. Add follow=true.")
    if follow and split_track_id(flow_id)[1]:
        raise BadRequest("A remuxed track cannot be followed. Follow its flow, and read each new range.")
    flow = await open_track(services, flow_id)
    parts: _Parts
    if follow:
        now = flow.view.position
        cursor = Cursor(0 if "timerange" in query else now, now)
        if "cursor" in query:
            cursor = Cursor.parse(query["cursor"], flow)
        parts = _follow(services, flow, cursor, start, end)
    else:
        frames = decode_order(flow.timeline, start, end) if decodable else flow.timeline.frames(start, end)
        parts = _read(services.reader, flow, frames)
    await exchange.stream(200, _HEADERS, _encode(services.reader, parts))


async def _read(reader: FrameReader, flow: Flow, batches: AsyncIterator[list[Frame]]) -> _Parts:
    elsewhere = HeldElsewhere()
    async with aclosing(reader.runs(_untagged(flow, batches, elsewhere))) as runs:
        async for run in runs:
            yield run
    if elsewhere.count:
        raise Conflict(str(elsewhere))


async def _untagged(
    flow: Flow, batches: AsyncIterator[list[Frame]], elsewhere: HeldElsewhere
) -> AsyncIterator[tuple[None, list[Frame]]]:
    async for frames in batches:
        absent = [frame for frame in frames if not frame.size and frame.object.tams.elsewhere]
        for frame in absent:
            elsewhere.add(frame.object.id, frame.timestamp)
        yield None, [frame for frame in frames if not frame.object.tams.elsewhere] if absent else frames
    # A flow that is deleted meanwhile runs out of frames, which must not pass for its end.
    await read_head(flow.view, flow.id)


async def _follow(services: Services, flow: Flow, cursor: Cursor, start: int, end: int) -> _Parts:
    yield _cursor_record(flow, cursor)
    async with aclosing(services.follower.follow(flow, cursor, start, end)) as events:
        async for event in events:
            # A follow has no end, so it must not outlast the class that let it in.
            if services.reach.is_limited and not flow.is_in_snapshot:
                position = (event if isinstance(event, Cursor) else event.tag).doing
                await services.flows.check_reach(flow.table.view_from(position), flow.id)
            if isinstance(event, Cursor):
                yield record(stream_format.HEARTBEAT) + _cursor_record(flow, event)
            else:
                yield Run(_cursor_record(flow, event.tag), event.frames, event.data)
            if services.draining:
                raise Unavailable("This instance is stopping. Resume from the last cursor.")


def _cursor_record(flow: Flow, cursor: Cursor) -> bytes:
    return record(stream_format.CURSOR, cursor.text(flow).encode())


def _headers(frames: list[Frame]) -> list[bytes]:
    """`frame_header` for each, without a call each, which counts when frames are small."""
    pack, kind, fields, has_dts = (
        stream_format.FRAME_RECORD.pack,
        stream_format.FRAME,
        stream_format.FRAME_FIELDS.size,
        stream_format.HAS_DTS,
    )
    return [
        pack(
            kind, fields + f.size, f.flags, f.timestamp, f.duration, f.dts if f.flags & has_dts else 0, f.crc
        )
        for f in frames
    ]


async def _encode(reader: FrameReader, parts: _Parts) -> AsyncGenerator[Bytes]:
    """The stream's bytes. A run's tag, if it has one, is the record that follows it."""
    yield stream_format.OPENING
    async with aclosing(parts):
        while True:
            try:
                part = await anext(parts, None)
            except ServiceError as error:
                if error.status == 500:
                    _logger.error("%s", error)
                yield record(
                    stream_format.ERROR, msgspec.json.encode({"status": error.status, **error_body(error)})
                )
                return
            if part is None:
                break
            if isinstance(part, bytes):
                yield part
                continue
            headers = _headers(part.frames)
            if part.data is not None:
                pieces: list[Bytes] = [part.tag or b""] * (2 * len(headers) + 1)
                pieces[:-1:2], pieces[1::2] = headers, part.data
                yield b"".join(pieces)
                continue
            # Inside a frame there is no room for an error record, so a failure here cuts the connection.
            yield headers[0]
            async with aclosing(reader.chunks(part.frames[0])) as chunks:
                async for chunk in chunks:
                    yield chunk
            if part.tag:
                yield part.tag
    yield stream_format.CLOSING


_QUERY = {
    "timerange": {"type": "string"},
    "decodable": {"type": "boolean"},
    "follow": {"type": "boolean"},
    "cursor": {"type": "string"},
}

routes = [RawRoute("GET", "/flows/{flow_id}/stream", read_stream, "Read or follow many frames", _QUERY)]
