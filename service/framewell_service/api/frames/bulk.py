"""Listing, looking up, reusing and deleting many frames."""

import re
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from framewell.model.compact_lookup import CompactReply
from framewell.model.time import TimeRange, format_ns
from framewell_service.api import parsing
from framewell_service.api.body import check_batch, json_response, read_json
from framewell_service.api.context import TheFlow, TheServices, TheTrack
from framewell_service.api.frames.compact import compact_reply
from framewell_service.api.frames.description import Describer, FrameDescription
from framewell_service.api.frames.history import RemovalId, cause_of, undo_headers
from framewell_service.api.memory import DOCUMENT_BYTES, ITEM_BYTES, reservation_of, reserve
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.api.paging import paging_headers
from framewell_service.errors import BadRequest, TooLarge
from framewell_service.files.selection import open_with_tracks
from framewell_service.history.clipping import add_past_clip, open_past
from framewell_service.objects.record import Frame
from framewell_service.remuxing.clipping import add_exact_clip
from framewell_service.tams.shapes import Uuid
from framewell_service.timeline import lookup
from framewell_service.timeline.clipping import Origin, add_clip
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.deleting import delete_frames
from framewell_service.timeline.following import Cursor
from framewell_service.timeline.removals import new_removal_id

router = APIRouter(tags=["Frames"])
_DESCRIPTIONS_PER_BATCH_ITEM = 10
_USUAL_GOP = 64
_split_page_key = re.compile(r"(.+)_([0-9]{1,15})").fullmatch


class Summary(msgspec.Struct):
    frames: int
    bytes: int
    timerange: str
    rate: str | None
    direct: bool


class Lookup(msgspec.Struct, forbid_unknown_fields=True):
    timestamps: list[str] | None = None
    indexes: list[int] | None = None
    match: lookup.Match | None = None
    decodable: bool = False
    presigned: bool = False


class Reference(msgspec.Struct, forbid_unknown_fields=True):
    flow_id: Uuid
    timerange: str = "_"
    ts_offset: str = "0:0"
    as_of: str | None = None
    trim: bool = False
    exact: bool = False


class Referenced(msgspec.Struct):
    frames: int
    timerange: str


@router.get("/flows/{flow_id}/summary", summary="Count a flow's frames", responses=gives_json(Summary))
async def get_summary(flow: TheTrack, services: TheServices, following: bool = False) -> Response:
    if following:
        await flow.table.watch.mark_followed()
    totals, extent = await flow.timeline.totals(), await flow.timeline.extent()
    direct = services.store.signer is not None
    summary = Summary(totals.frames, totals.size, str(extent), flow.head.rate_text, direct)
    now = Cursor(flow.view.position, flow.view.position)
    return json_response(summary, headers={"flow-cursor": now.text(flow)})


@router.get("/flows/{flow_id}/tracks", summary="List the tracks that a flow is played from")
async def list_tracks(request: Request, flow_id: str, services: TheServices) -> Response:
    await reserve(request, DOCUMENT_BYTES)
    opened = await open_with_tracks(services.flows, services.remuxed, parsing.flow_id(flow_id))
    return json_response([document for _, document in await services.remuxed.tracks(opened)])


@router.get("/flows/{flow_id}/frames", summary="List frames", responses=gives_json(list[FrameDescription]))
async def list_frames(
    request: Request,
    flow: TheTrack,
    services: TheServices,
    timerange: str = "_",
    limit: Annotated[int, Query(ge=1)] = 1000,
    page: str | None = None,
    reverse_order: bool = False,
    presigned: bool = False,
    proxy: bool = False,
) -> Response:
    if page and (key := _split_page_key(page)):
        # The pages of one list are all from before a replacement, or all from after it.
        page, flow.view.steady_at = key[1], int(key[2])
    start, end = parsing.resumed(parsing.bounds(timerange), page, reverse_order)
    limit = min(limit, services.settings.max_page)
    await reserve(request, limit * ITEM_BYTES)
    # One more than a page shows whether there is a next one.
    frames = await flow.timeline.first_frames(start, end, limit + 1, reverse=reverse_order)
    describer = Describer(request.scope, flow, presigned=presigned, proxy=proxy)
    shown = await describer.describe(frames[:limit])
    next_key = None
    if len(frames) > limit:
        resume = frames[limit - 1].timestamp if reverse_order else frames[limit - 1].end
        next_key = f"{format_ns(resume)}_{flow.view.steady_at}"
    headers = paging_headers(request, limit, len(shown), reverse_order, next_key)
    return json_response(shown, headers=describer.headers | headers)


@router.post(
    "/flows/{flow_id}/frames/lookup",
    summary="Describe the frames at many timestamps or indexes",
    openapi_extra=takes_json(Lookup),
    responses=gives_json(list[FrameDescription | list[FrameDescription] | None] | CompactReply),
)
async def look_up_frames(
    request: Request,
    flow: TheTrack,
    services: TheServices,
    presigned: bool = False,
    proxy: bool = False,
    compact: bool = False,
) -> Response:
    asked, most = await read_json(request, Lookup), services.settings.max_batch
    if (asked.timestamps is None) == (asked.indexes is None):
        raise BadRequest('Give either "timestamps" or "indexes".')
    each = ITEM_BYTES * (_USUAL_GOP if asked.decodable else 1)
    if asked.timestamps is not None:
        check_batch("timestamps", len(asked.timestamps), most)
        times = [parsing.timestamp("timestamps", text) for text in asked.timestamps]
        await reserve(request, len(times) * each)
        found = await lookup.find(flow, times, asked.match)
    else:
        check_batch("indexes", len(asked.indexes or ()), most)
        await reserve(request, len(asked.indexes or ()) * each)
        found = await lookup.nth(flow, asked.indexes or ())

    describer = Describer(request.scope, flow, presigned=presigned or asked.presigned, proxy=proxy)
    count = 0

    async def needed_for(frame: Frame) -> list[Frame]:
        nonlocal count
        needed: list[Frame] = []
        async for frames in decode_order(flow.timeline, frame.timestamp, frame.timestamp + 1):
            if (count := count + len(frames)) > most * _DESCRIPTIONS_PER_BATCH_ITEM:
                raise TooLarge(
                    "Decoding these frames needs too many others for one reply. Ask for fewer at a time."
                )
            reservation_of(request).grow_to(count * ITEM_BYTES)
            needed += frames
        return needed

    if compact:
        reply = await compact_reply(describer, found, needed_for if asked.decodable else None)
        return json_response(reply, headers=describer.headers)
    if not asked.decodable:
        described = iter(await describer.describe(filter(None, found)))
        return json_response([frame and next(described) for frame in found], headers=describer.headers)
    groups = [(frame and await describer.describe(await needed_for(frame))) or None for frame in found]
    return json_response(groups, headers=describer.headers)


@router.delete(
    "/flows/{flow_id}/frames", summary="Delete the frames wholly inside a timerange", status_code=204
)
async def remove_frames(
    request: Request,
    flow: TheFlow,
    services: TheServices,
    timerange: str,
    cursor: str | None = None,
    removal: RemovalId = None,
) -> Response:
    if not timerange:
        raise BadRequest("timerange is empty. Give the range to delete, or _ for every frame.")
    position = None if cursor is None else Cursor.parse(cursor, flow).done
    headers = undo_headers(request)
    cause = cause_of(request, removal or new_removal_id())
    await delete_frames(flow, *parsing.bounds(timerange), position, cause)
    await services.flows.release_original(flow, cause.id)
    return Response(status_code=204, headers=headers)


@router.post(
    "/flows/{flow_id}/references",
    summary="Show another flow's frames in this one, copying no media",
    status_code=201,
    openapi_extra=takes_json(Reference),
    responses=gives_json(Referenced, 201),
)
async def add_references(request: Request, flow: TheFlow, services: TheServices) -> Response:
    asked = await read_json(request, Reference)
    (start, end), shift = parsing.bounds(asked.timerange), parsing.timestamp("ts_offset", asked.ts_offset)

    async def add(origin: Origin) -> tuple[int, TimeRange]:
        clip = services.registrar, flow, origin, start, end, shift, asked.trim
        return await (add_exact_clip(services.remuxed.results, *clip) if asked.exact else add_clip(*clip))

    if asked.as_of is None:
        frames, extent = await add(Origin.now(await services.flows.open(asked.flow_id)))
    elif asked.trim:
        raise BadRequest("A clip of a flow's past has whole frames. Leave out trim or as_of.")
    else:
        past = await open_past(services.flows, asked.flow_id, parsing.past_time("as_of", asked.as_of))
        frames, extent = await add_past_clip(add, asked.flow_id, past)
    return json_response(Referenced(frames, str(extent)), 201)
