"""Whole objects through the service: by a signed URL, or by a token for clients that want no signed URLs."""

from contextlib import aclosing

from framewell.model.crc import RunningCrc
from framewell_service.api import parsing
from framewell_service.api.content import content_type, send_content
from framewell_service.api.digests import claimed_digests, verified
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.openapi import takes_bytes
from framewell_service.errors import AlreadyUploaded, BadRequest, NotFound
from framewell_service.keys import object_key, origin_of
from framewell_service.store import Exists
from framewell_service.timeline.frame import Frame, StoredObject
from framewell_service.timeline.reading import same_bytes
from framewell_service.timeline.urls import Grant, header_safe
from framewell_service.timeline.writing import check_deadline


def _whole(name: str, size: int) -> Frame:
    return Frame(0, 0, 0, 0, 0, 0, size, StoredObject(name, size, "", 0, 1))


async def get_media(exchange: Exchange, token: str) -> None:
    grant = exchange.services.urls.check(token, exchange.scope["method"])
    await _send(exchange, _whole(grant.name, grant.size or 0), grant.content_type)


async def put_media(exchange: Exchange, token: str) -> None:
    await _receive(exchange, exchange.services.urls.check(token, "PUT"))


async def get_object(exchange: Exchange, flow_id: str, name: str) -> None:
    flow = await exchange.services.flows.open(parsing.flow_id(flow_id))
    if not origin_of(name) or (stored := await flow.timeline.held(name)) is None:
        raise _no_object(flow_id, name)
    await _send(exchange, Frame(0, 0, 0, 0, 0, 0, stored.size, stored), flow.head.container)


async def put_object(exchange: Exchange, flow_id: str, name: str) -> None:
    flow = await exchange.services.flows.open(parsing.flow_id(flow_id))
    if (origin := origin_of(name)) is None or origin.incarnation != flow.incarnation:
        raise _no_object(flow_id, name)
    check_deadline(name)
    await _receive(exchange, Grant("PUT", name, 0, header_safe(flow.writable_container()), None))


def _no_object(flow_id: str, name: str) -> NotFound:
    return NotFound(f"Flow {flow_id} has no object {name[:80]!r}. Use a URL as the service gave it.")


async def _send(exchange: Exchange, whole: Frame, media_type: str | None) -> None:
    headers = [(b"content-type", content_type(media_type))]
    await send_content(exchange, whole, b'"%s"' % whole.object.name.encode(), headers, None)


async def _receive(exchange: Exchange, grant: Grant) -> None:
    services, digests = exchange.services, claimed_digests(exchange.scope)
    key = object_key(grant.name)
    # Race: the URL is used again after registration. Objects here are never replaced.
    taken = AlreadyUploaded("This object is already uploaded, and cannot be replaced. Allocate a new one.")
    with exchange.context.streams.holding():
        async with exchange.body().measured(services.settings.max_frame_size) as (size, chunks):
            if grant.size not in (None, size):
                raise BadRequest(f"This URL is for {grant.size} bytes, and the body has {size}.")
            if earlier := await services.store.stat(key):
                async with aclosing(services.reader.chunks(_whole(grant.name, earlier.size))) as stored:
                    if not await same_bytes(verified(chunks, digests), stored):
                        raise taken
                await services.store.settle(key)
            else:
                chunks = verified(chunks, digests, crc := RunningCrc())
                try:
                    await services.transfer.upload(
                        key, chunks, size, grant.content_type, exclusive=True, crc=crc
                    )
                except Exists:
                    raise taken from None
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
