"""Flows, as TAMS documents."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Query, Request, Response

from framewell.model.original import ORIGINAL_OF, original_of
from framewell.model.rate import parse_rate
from framewell.model.stream_format import MEDIA_TYPE
from framewell_service.access import check_retention_change, may_delete
from framewell_service.access.principal import DELETE
from framewell_service.api import paging, parsing
from framewell_service.api.body import DOCUMENT_BYTES, json_response, read_json
from framewell_service.api.context import TheFlow, TheServices, caller_of, context_of
from framewell_service.api.frames.history import RemovalId, cause_of, undo_headers
from framewell_service.api.openapi import schema_of, takes_json, takes_schema
from framewell_service.api.tams.properties import Properties, check_size, read_document
from framewell_service.api.tams.routing import Router
from framewell_service.catalogue import Document, Record, Selection
from framewell_service.catalogue.collections import collectors_of, is_among
from framewell_service.catalogue.search import Search
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.errors import BadRequest, Conflict, FlowNotFound, Forbidden, IdTaken, Unavailable
from framewell_service.tams import shapes
from framewell_service.tams.by_timecode import with_timecode
from framewell_service.timeline.flow import check_writable
from framewell_service.timeline.flows import RATE_TAG

router = Router(tags=["Flows"])

_UuidQuery = Annotated[str | None, Query(pattern=shapes.UUID_PATTERN)]
_VIDEO, _IMAGE, _DATA = "urn:x-nmos:format:video", "urn:x-tam:format:image", "urn:x-nmos:format:data"


class NewFlow(msgspec.Struct):
    """Any other field of a TAMS flow may be given too."""

    id: shapes.Uuid | None = None
    label: str | None = None
    tags: shapes.Tags = {}
    rate: str | int | float | None = None
    format: shapes.Format | None = None
    codec: shapes.MediaType | None = None
    width: shapes.Positive | None = None
    height: shapes.Positive | None = None
    essence_parameters: dict[str, Any] = {}


def spelled_out(given: Document) -> Document:
    """The TAMS flow that a short description means."""
    document = {name: value for name, value in given.items() if value is not None}
    short = shapes.check(document, NewFlow, "flow")
    try:
        rate = None if short.rate is None else parse_rate(short.rate)
    except ValueError as error:
        raise BadRequest(f"rate: {error}") from None
    for name in ("width", "height", "rate"):
        document.pop(name, None)
    flow_id = document.setdefault("id", str(uuid.uuid4()))
    document.setdefault("source_id", str(uuid.uuid5(uuid.UUID(flow_id), "source")))
    kind = None
    if not document.get("profile_id"):
        kind = document.setdefault(
            "format", _VIDEO if short.width and short.height and short.codec else _DATA
        )
    if kind and not kind.endswith("multi"):
        document.setdefault("container", MEDIA_TYPE)
        document.setdefault("codec", "application/octet-stream")
        essence = document.setdefault("essence_parameters", {})
        if kind in (_VIDEO, _IMAGE) and short.width and short.height:
            essence.update(frame_width=short.width, frame_height=short.height)
        if kind == _VIDEO and rate:
            essence["frame_rate"] = {"numerator": rate.numerator, "denominator": rate.denominator}
        elif kind == _VIDEO and "frame_rate" not in essence:
            essence["vfr"] = True
    if rate and kind != _VIDEO:
        document["tags"] = short.tags | {RATE_TAG: str(rate)}
    return document


@router.post(
    "/flows", summary="Create a flow", status_code=201, openapi_extra=takes_json(NewFlow, required=False)
)
async def post_flow(request: Request, services: TheServices) -> Response:
    given = spelled_out(await read_document(request, empty=b"{}"))
    documents = services.flow_documents
    given = await documents.checked(given, may_echo_profile=True)
    for _ in range(3):
        if created := await documents.create(
            given, caller_of(request.scope), may_delete=may_delete(request.scope)
        ):
            return json_response(created, 201)
        try:
            existing = await documents.shown(await services.flows.open(given["id"]))
        except FlowNotFound:
            continue
        if not documents.is_repeat(given, existing):
            raise Conflict(f"Flow {given['id']} exists, with other fields. PUT it, or give another id.")
        return json_response(existing)
    raise _contended(given["id"])


def _contended(flow_id: str) -> Unavailable:
    return Unavailable(f"Flow {flow_id} keeps being created and deleted. Try again.")


@router.read("/flows", summary="List flows")
async def list_flows(
    request: Request,
    services: TheServices,
    source_id: _UuidQuery = None,
    profile_id: _UuidQuery = None,
    label: str | None = None,
    format: shapes.Format | None = None,
    codec: Annotated[str | None, Query(pattern=shapes.MIME_PATTERN)] = None,
    status: shapes.Status | None = None,
    frame_width: int | None = None,
    frame_height: int | None = None,
    init_segments: bool | None = None,
    timerange: str | None = None,
    collected_by_ids: str | None = None,
    search: Annotated[
        str | None, Query(max_length=256, description="Words to find, best match first")
    ] = None,
    reel: Annotated[str | None, Query(max_length=256)] = None,
    timecode: Annotated[str | None, Query(description="FIRST-LAST, FIRST- or one timecode")] = None,
    sort_by: Literal["created", "metadata_updated", "label"] = "created",
    reverse_order: bool = False,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    equal = {
        "source_id": source_id,
        "profile_id": profile_id,
        "label": label,
        "format": format,
        "codec": codec,
        "status": status,
        "essence_parameters.frame_width": frame_width,
        "essence_parameters.frame_height": frame_height,
        "essence_parameters.init_segments": init_segments,
    }
    selection = Selection(
        equal, paging.tag_filter(request), sort_by, reverse_order, paging.place(page), services.reach
    )
    stretch = None if timerange is None else parsing.timerange(timerange)
    wanted_collectors = parsing.uuid_list("collected_by_ids", collected_by_ids)
    timecodes = None if timecode is None else parsing.timecodes(timecode)
    view = await services.catalogue.table.view()

    wants_originals = ORIGINAL_OF in selection.tags.one_of or ORIGINAL_OF in selection.tags.exists

    async def show(records: list[Record]) -> list[Document | None]:
        collectors = await collectors_of(view, [record.id for record in records])
        kept = [
            record
            if is_among(ids, wanted_collectors) and (wants_originals or not original_of(record.document))
            else None
            for record, ids in zip(records, collectors, strict=True)
        ]
        if timecodes:
            kept = await with_timecode(services.flows, view, kept, timecodes)
        return await services.flow_documents.listed(view, kept, collectors, stretch)

    if search is None and reel is None:
        batches = FLOWS.select(view, selection)
    elif sort_by == "created" and not reverse_order:
        batches = Search(search, reel).select(view, selection, paging.limit_for(request, limit) + 1)
    else:
        raise BadRequest("search and reel have an order of their own. Leave out sort_by and reverse_order.")
    return await paging.page_of(request, batches, limit, reverse_order, show)


@router.read("/flows/{flow_id}", summary="Get a flow")
async def get_flow(
    flow: TheFlow, services: TheServices, include_timerange: bool = False, timerange: str = "_"
) -> Response:
    start, end = parsing.bounds(timerange)
    document = await services.flow_documents.shown(flow)
    if include_timerange:
        document["timerange"] = await services.flow_documents.timerange(flow, start, end)
    return json_response(document)


@router.put(
    "/flows/{flow_id}",
    summary="Create or replace a flow",
    status_code=201,
    responses={204: {"description": "Replaced"}},
    openapi_extra=takes_schema({"allOf": [schema_of(shapes.FlowCommon), schema_of(shapes.Technical)]}),
)
async def put_flow(request: Request, flow_id: str, services: TheServices) -> Response:
    parsing.flow_id(flow_id)
    given, documents = await read_document(request), services.flow_documents
    parsing.check_same_id(shapes.check(given, shapes.FlowCommon, "flow").id, flow_id)
    for _ in range(3):
        try:
            check_writable((await services.flows.open(flow_id)).head)
            replacement = await documents.checked(given, may_echo_profile=True)
            await _edit(request, flow_id, partial(services.reach.for_replacement, new=replacement))
            return Response(status_code=204)
        except FlowNotFound:
            document = await documents.checked(given, may_echo_profile=False)
            try:
                created = await documents.create(
                    document, caller_of(request.scope), may_delete=may_delete(request.scope)
                )
            except IdTaken as taken:
                raise FlowNotFound(flow_id, str(taken)) from None
            if created:
                return json_response(await _read(request, flow_id), 201)
    raise _contended(flow_id)


@router.delete("/flows/{flow_id}", summary="Delete a flow", status_code=204)
async def delete_flow(
    request: Request, flow: TheFlow, services: TheServices, removal: RemovalId = None
) -> Response:
    headers = undo_headers(request)
    await services.flows.delete(flow, cause=cause_of(request, removal))
    return Response(status_code=204, headers=headers)


@router.read("/flows/{flow_id}/read_only", summary="Ask whether a flow is read-only")
async def get_read_only(flow: TheFlow) -> Response:
    return json_response(flow.head.read_only)


@router.put(
    "/flows/{flow_id}/read_only",
    summary="Lock or unlock a flow",
    status_code=204,
    openapi_extra=takes_json(bool),
)
async def put_read_only(request: Request, flow: TheFlow, services: TheServices) -> None:
    value = shapes.check(await read_json(request, object, limit=DOCUMENT_BYTES), bool, "read_only")
    may_unlock = may_delete(request.scope) or not services.settings.unlock_needs_delete

    def change(old: Document) -> Document:
        if old.get("read_only") and not (value or may_unlock):
            raise Forbidden(
                f"Unlocking a flow needs the scope {DELETE} here (FRAMEWELL_UNLOCK_NEEDS_DELETE)."
            )
        return old | {"read_only": value}

    await services.flow_documents.edit(flow, caller_of(request.scope), change, unlocking=True)


async def _read(request: Request, flow_id: str) -> Document:
    services = context_of(request.scope).services
    return await services.flow_documents.shown(await services.flows.open(parsing.flow_id(flow_id)))


async def _edit(request: Request, flow_id: str, edit: Callable[[Document], Document]) -> None:
    def allowed(old: Document) -> Document:
        new = check_size(edit(old))
        check_retention_change(request.scope, old.get("tags"), new.get("tags"))
        return new

    services = context_of(request.scope).services
    flow = await services.flows.open(parsing.flow_id(flow_id))
    await services.flow_documents.edit(
        flow,
        caller_of(request.scope),
        allowed,
        may_delete=may_delete(request.scope),
        named_tag=request.path_params.get("name"),
    )


_properties = Properties(router, "flow", _read, _edit)
_properties.add_common()
_properties.add("flow_collection", shapes.Collection, unset=[])
_properties.add("max_bit_rate", shapes.Count)
_properties.add("avg_bit_rate", shapes.Count)
