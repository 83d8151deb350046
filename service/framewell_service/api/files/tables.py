"""A track's frame tables, from which the Python SDK lays out a file and reads it straight from the store."""

from collections.abc import AsyncGenerator

from framewell.media.muxing import wire
from framewell_service.api import parsing
from framewell_service.api.context import base_url, open_track
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.wire_failure import failure_message
from framewell_service.errors import ServiceError
from framewell_service.files.tables import Headers, Listed, frame_tables
from framewell_service.objects.record import StoredObject
from framewell_service.timeline.flow import Flow


async def get_tables(exchange: Exchange, flow_id: str) -> None:
    flow = await open_track(exchange.services, flow_id)
    start, end = parsing.bounds(exchange.query.get("timerange", "_"))
    decodable, proxy = (
        parsing.boolean(name, exchange.query.get(name, "false")) for name in ("decodable", "proxy")
    )
    messages = _messages(exchange, flow, frame_tables(flow.timeline, start, end, decodable=decodable), proxy)
    await exchange.stream(200, [(b"content-type", wire.MEDIA_TYPE.encode())], messages)


async def _messages(
    exchange: Exchange, flow: Flow, tables: AsyncGenerator[Listed], proxy: bool
) -> AsyncGenerator[bytes]:
    services, base, headers = (
        exchange.services,
        base_url(exchange.scope),
        Headers(exchange.services.reader, await flow.document()),
    )

    async def described(stored: StoredObject, header: int) -> wire.ListedObject:
        signed = await services.urls.for_get(
            base, stored.name, flow.head.container or "", stored.size, proxy=proxy
        )
        etag = services.reader.etag_of(stored)
        return wire.ListedObject(stored.id, signed.url, "" if proxy else etag, header)

    try:
        async for rows, objects in tables:
            own = await headers.of(objects)
            numbers = {header: number for number, header in enumerate(dict.fromkeys(own))}
            listed = [
                await described(stored, numbers[header]) for stored, header in zip(objects, own, strict=True)
            ]
            yield wire.encode(wire.Listed(rows.tobytes(), listed, list(numbers)))
    except ServiceError as error:
        yield failure_message(error)
    else:
        yield wire.encode(None)


_QUERY = {"timerange": {"type": "string"}, "decodable": {"type": "boolean"}, "proxy": {"type": "boolean"}}
routes = [
    RawRoute("GET", "/flows/{flow_id}/tables", get_tables, "List frames in the Python SDK's own form", _QUERY)
]
