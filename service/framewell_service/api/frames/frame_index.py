"""The frame index of many flows, and URLs for the objects that it names."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from framewell.media import index_format
from framewell.media.index_format import MOST_FLOWS, MOST_URLS, Parts, Urls, WantedUrl
from framewell.media.muxing import wire
from framewell_service.api import parsing
from framewell_service.api.body import json_response, read_json
from framewell_service.api.content import is_rereading
from framewell_service.api.context import TheServices, base_url
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.memory import ITEM_BYTES, reserve
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.api.snapshots import snapshot_record
from framewell_service.api.wire_failure import failure_message
from framewell_service.catalogue.snapshots import count_parts, pins_of_part
from framewell_service.datasets.listing import index_of
from framewell_service.datasets.snapshot_parts import check_reaches_all, part_of_index
from framewell_service.datasets.urls import sign_urls
from framewell_service.errors import BadRequest, FlowNotFound, ServiceError
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.store import Bytes
from framewell_service.timeline.flow import Flow

router = APIRouter(tags=["Frames"])

_Wanted = Annotated[list[WantedUrl], msgspec.Meta(max_length=MOST_URLS)]


async def get_index(exchange: Exchange) -> None:
    ids = parsing.uuid_list("flows", exchange.query.get("flows")) or []
    if not 0 < len(ids) <= MOST_FLOWS:
        raise BadRequest(f"flows takes 1 to {MOST_FLOWS} ids, separated by commas.")

    async def opened(flow_id: str) -> Flow | None:
        with suppress(FlowNotFound):
            return await exchange.services.flows.open(flow_id)
        return None

    async def messages() -> AsyncGenerator[Bytes]:
        async with aclosing(index_of(exchange.services, [partial(opened, one) for one in ids])) as index:
            async for message in index:
                yield message
        yield wire.encode(None)

    await _send(exchange, Parts(1), messages())


async def get_snapshot_index(exchange: Exchange, snapshot_id: str) -> None:
    services, text = exchange.services, exchange.query.get("part", "0")
    await snapshot_record(services, snapshot_id)
    view = await services.catalogue.table.view()
    count = await count_parts(view, snapshot_id)
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) < count):
        raise BadRequest(f"part: this snapshot's index has the parts 0 to {count - 1}.")
    pins = await pins_of_part(view, snapshot_id, int(text))
    await check_reaches_all(services, view, pins)
    part = part_of_index(services, snapshot_id, int(text), pins, anew=is_rereading(exchange))
    await _send(exchange, Parts(count), part)


async def _send(exchange: Exchange, opening: Parts, chunks: AsyncGenerator[Bytes]) -> None:
    headers = [(b"content-type", index_format.MEDIA_TYPE.encode())]
    await exchange.stream(200, headers, _ending_in_any_failure(wire.encode(opening), chunks))


async def _ending_in_any_failure(opening: bytes, chunks: AsyncGenerator[Bytes]) -> AsyncGenerator[Bytes]:
    yield opening
    async with aclosing(chunks):
        try:
            async for chunk in chunks:
                yield chunk
        except ServiceError as error:
            yield failure_message(error)


@router.post(
    "/frame-index/urls",
    summary="Sign URLs for objects that a frame index names",
    openapi_extra=takes_json(_Wanted),
    responses=gives_json(Urls),
)
async def post_urls(request: Request, services: TheServices, proxy: bool = False) -> Response:
    wanted: list[WantedUrl] = await read_json(request, _Wanted)
    for flow_id in {one.flow_id for one in wanted}:
        parsing.flow_id(split_track_id(flow_id)[0])
    await reserve(request, len(wanted) * ITEM_BYTES)
    return json_response(await sign_urls(services, base_url(request.scope), wanted, proxy))


routes = [
    RawRoute(
        "GET", "/frame-index", get_index, "Index the frames of many flows", {"flows": {"type": "string"}}
    ),
    RawRoute(
        "GET",
        "/snapshots/{snapshot_id}/frame-index",
        get_snapshot_index,
        "Index the frames of a snapshot",
        {"part": {"type": "integer", "minimum": 0}},
    ),
]
