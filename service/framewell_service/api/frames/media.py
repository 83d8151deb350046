"""Whole objects through the service: by a signed URL, or by a token for clients that want no signed URLs."""

from framewell.model.crc import RunningCrc
from framewell_service.api import parsing
from framewell_service.api.content import content_type, is_rereading, send_content
from framewell_service.api.context import open_track
from framewell_service.api.digests import claimed_digests, verified
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.openapi import takes_bytes
from framewell_service.errors import BadRequest, NotFound
from framewell_service.objects.allocation import check_deadline, owner_of
from framewell_service.objects.record import StoredObject
from framewell_service.objects.remux_names import is_remuxed
from framewell_service.objects.urls import Grant, header_safe
from framewell_service.remuxing.tracks import RemuxedFlow, object_of
from framewell_service.transfer.upload import inflow_source


async def get_media(exchange: Exchange, token: str) -> None:
    grant = exchange.services.urls.check(token, exchange.scope["method"])
    await _send(exchange, StoredObject(grant.name, grant.size or 0, "", 0, 0), grant.content_type)


async def put_media(exchange: Exchange, token: str) -> None:
    await _receive(exchange, exchange.services.urls.check(token, "PUT"))


async def get_object(exchange: Exchange, flow_id: str, name: str) -> None:
    flow = await open_track(exchange.services, flow_id)
    if not (isinstance(flow, RemuxedFlow) and is_remuxed(name)):
        name = (await exchange.services.object_directory.names_of([name])).get(name, name)
    if (stored := await object_of(flow, name)) is None:
        raise _no_object(flow_id, name)
    await _send(exchange, stored, flow.head.container)


async def put_object(exchange: Exchange, flow_id: str, name: str) -> None:
    flow = await exchange.services.flows.open(parsing.flow_id(flow_id))
    if owner_of(name) != flow.incarnation:
        raise _no_object(flow_id, name)
    check_deadline(name)
    await _receive(exchange, Grant("PUT", name, 0, header_safe(flow.writable_container()), None))


def _no_object(flow_id: str, name: str) -> NotFound:
    return NotFound(f"Flow {flow_id} has no object {name[:80]!r}. Use a URL as the service gave it.")


async def _send(exchange: Exchange, stored: StoredObject, media_type: str | None) -> None:
    headers = [(b"content-type", content_type(media_type))]
    # A range of an object has no CRC here, so it is the client that finds the damage.
    reader = await exchange.services.reader.for_suspect(stored) if is_rereading(exchange) else None
    await send_content(exchange, stored.whole(), b'"%s"' % stored.name.encode(), headers, None, reader)


async def _receive(exchange: Exchange, grant: Grant) -> None:
    services, digests = exchange.services, claimed_digests(exchange.scope)
    with exchange.context.streams.holding():
        async with exchange.body().measured(services.settings.max_frame_size) as (size, chunks):
            if grant.size not in (None, size):
                raise BadRequest(f"This URL is for {grant.size} bytes, and the body has {size}.")
            # Any other digest has to see each chunk.
            source = inflow_source(chunks) if digests.keys() <= {"crc32c"} else None
            chunks = verified(chunks, digests, crc := RunningCrc())
            await services.uploads.receive(grant.name, chunks, size, grant.content_type, crc, source)
    await exchange.reply(200, [(b"etag", b'"%s"' % grant.name.encode()), (b"content-length", b"0")])


_OBJECT = "/flows/{flow_id}/objects/{name}"
routes = [
    RawRoute("GET", "/media/{token}", get_media, "Read an object by a signed URL"),
    RawRoute("HEAD", "/media/{token}", get_media, "Describe an object by a signed URL"),
    RawRoute("PUT", "/media/{token}", put_media, "Upload an object by a signed URL", {}, takes_bytes()),
    RawRoute("GET", _OBJECT, get_object, "Read an object"),
    RawRoute("HEAD", _OBJECT, get_object, "Describe an object's bytes"),
    RawRoute("PUT", _OBJECT, put_object, "Upload an allocated object", {}, takes_bytes()),
]
