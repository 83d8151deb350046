"""POST /flows/{id}/stream: many frames in one body."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from framewell.model import stream_format
from framewell.model.crc import crc32c
from framewell.model.stream_format import FRAME_FIELDS, HAS_CRC, PREAMBLE, RECORD
from framewell.model.time import format_ns
from framewell_service.api import parsing
from framewell_service.api.body import check_frame_size, spooled
from framewell_service.api.digests import claimed_digests, verified
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.openapi import takes_bytes
from framewell_service.errors import BadRequest, DigestMismatch, ServiceError, error_body
from framewell_service.objects.writing import BUFFERED_BYTES, wrong_crc
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.pack_delay import pack_delay_header
from framewell_service.timeline.packer import Packer
from framewell_service.timeline.timing import timing_at
from framewell_service.transfer.chunks import ChunkReader

_HELD_IN_MEMORY = 16 << 20


@asynccontextmanager
async def _checked_body(exchange: Exchange) -> AsyncIterator[AsyncIterator[bytes]]:
    """A frame's CRC does not cover its timestamp. So a body must pass its digest before any is stored."""
    body, services = exchange.body(), exchange.services
    if not (digests := claimed_digests(exchange.scope, required=False)):
        yield body
    elif (
        body.size is not None
        and body.size <= _HELD_IN_MEMORY
        and services.transfer.budget.try_take(body.size)
    ):
        try:
            yield _given_up([chunk async for chunk in verified(body, digests)])
        finally:
            services.transfer.budget.give(body.size)
    else:
        async with spooled(verified(body, digests), services.settings.max_frame_size) as (_, chunks):
            yield chunks


async def _given_up(chunks: list[bytes]) -> AsyncIterator[bytes]:
    chunks.reverse()
    while chunks:
        yield chunks.pop()


async def write_stream(exchange: Exchange, flow_id: str) -> None:
    services = exchange.services
    flow = await services.flows.open(parsing.flow_id(flow_id))
    packer = Packer(
        flow, services.store, services.writer, services.mender, services.transfer, services.settings
    )
    try:
        with exchange.context.streams.holding():
            async with _checked_body(exchange) as chunks, packer:
                try:
                    await _read_records(ChunkReader(chunks), flow, packer, services.settings.max_frame_size)
                except EOFError:
                    raise BadRequest(
                        "The stream stops before its end record. Send it again, whole."
                    ) from None
                await packer.finish()
    except BadRequest as error:
        kind = DigestMismatch if isinstance(error, DigestMismatch) else BadRequest
        raise kind(f"{error} Of its frames, {packer.written} were already stored.") from None
    failed = [
        {"timestamp": format_ns(timestamp), "status": error.status, **error_body(error)}
        for timestamp, error in packer.failed
    ]
    counts = {"written": packer.written, "repeated": packer.repeated, "failed": failed}
    await exchange.reply_json(200, counts, pack_delay_header(flow, services.store))


async def _read_records(source: ChunkReader, flow: Flow, packer: Packer, largest: int) -> None:
    try:
        stream_format.check_preamble(await source.take(PREAMBLE.size))
    except ValueError as error:
        raise BadRequest(str(error)) from None
    while True:
        kind, length = RECORD.unpack(await source.take(RECORD.size))
        check_frame_size(length - FRAME_FIELDS.size, largest)
        if kind == stream_format.FRAME:
            if length < FRAME_FIELDS.size:
                raise BadRequest(f"A frame record of {length} bytes is too short to hold its own fields.")
            await _read_frame(source, flow, packer, length - FRAME_FIELDS.size)
            continue
        await source.skip(length)
        if kind == stream_format.ERROR:
            raise BadRequest("The stream ends in an error record, so it is incomplete.")
        if kind == stream_format.END:
            if not await source.is_spent():
                raise BadRequest("Bytes follow the stream's end record. Send one stream in each request.")
            return


async def _read_frame(source: ChunkReader, flow: Flow, packer: Packer, size: int) -> None:
    flags, timestamp, duration, dts, claimed = FRAME_FIELDS.unpack(await source.take(FRAME_FIELDS.size))
    try:
        timing = timing_at(flow.head.rate, timestamp, duration, dts, flags)
    except ServiceError as error:
        await source.skip(size)
        return packer.refuse(timestamp, error)
    if size > BUFFERED_BYTES:
        try:
            await packer.add_large(timing, source.pieces(size), size, claimed if flags & HAS_CRC else None)
        except DigestMismatch as error:
            packer.refuse(timestamp, error)
        return None
    data = await source.take(size)
    crc = crc32c(data)
    if flags & HAS_CRC and crc != claimed:
        return packer.refuse(timestamp, wrong_crc(timestamp, claimed, crc))
    return await packer.add(timing, crc, data)


routes = [
    RawRoute(
        "POST",
        "/flows/{flow_id}/stream",
        write_stream,
        "Write many frames",
        {},
        takes_bytes(stream_format.MEDIA_TYPE),
    )
]
