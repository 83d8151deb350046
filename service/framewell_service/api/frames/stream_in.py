"""POST /flows/{id}/stream: many frames in one body."""

from collections.abc import AsyncIterator

from framewell.model import stream_format
from framewell.model.crc import crc32c
from framewell.model.stream_format import FRAME_FIELDS, HAS_CRC, PREAMBLE, RECORD
from framewell.model.time import format_ns
from framewell_service.api import parsing
from framewell_service.api.body import check_frame_size
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.openapi import takes_bytes
from framewell_service.errors import BadRequest, DigestMismatch, ServiceError, error_body
from framewell_service.store import Bytes
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.packer import Packer
from framewell_service.timeline.writing import BUFFERED_BYTES, timing_on, wrong_crc


class _Input:
    """A body, taken in pieces of the sizes that its records give."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    async def take(self, size: int) -> Bytes:
        if size <= len(self._rest):
            taken, self._rest = self._rest[:size], self._rest[size:]
            return taken
        return b"".join([piece async for piece in self.pieces(size)])

    async def pieces(self, size: int) -> AsyncIterator[memoryview]:
        while size:
            if not self._rest:
                if (chunk := await anext(self._chunks, None)) is None:
                    raise BadRequest("The stream stops before its end record. Send it again, whole.")
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield piece

    async def skip(self, size: int) -> None:
        async for _ in self.pieces(size):
            pass

    async def is_spent(self) -> bool:
        return not self._rest and await anext(self._chunks, None) is None


async def write_stream(exchange: Exchange, flow_id: str) -> None:
    services = exchange.services
    flow = await services.flows.open(parsing.flow_id(flow_id))
    packer = Packer(flow, services.writer, services.reader, services.transfer, services.settings)
    try:
        with exchange.context.streams.holding():
            async with packer:
                await _read_records(_Input(exchange.body()), flow, packer, services.settings.max_frame_size)
                await packer.finish()
    except BadRequest as error:
        raise BadRequest(f"{error} Of its frames, {packer.written} were already stored.") from None
    failed = [
        {"timestamp": format_ns(timestamp), "status": error.status, **error_body(error)}
        for timestamp, error in packer.failed
    ]
    await exchange.reply_json(200, {"written": packer.written, "repeated": packer.repeated, "failed": failed})


async def _read_records(source: _Input, flow: Flow, packer: Packer, largest: int) -> None:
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


async def _read_frame(source: _Input, flow: Flow, packer: Packer, size: int) -> None:
    flags, timestamp, duration, dts, claimed = FRAME_FIELDS.unpack(await source.take(FRAME_FIELDS.size))
    try:
        timing = timing_on(flow, timestamp, duration, dts, flags)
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
