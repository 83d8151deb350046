"""Registering, listing and deleting a flow's segments."""

from typing import Literal

from fastapi import Request, Response

from framewell.model.time import format_ns
from framewell_service.api import paging, parsing
from framewell_service.api.body import check_batch, json_response, read_json
from framewell_service.api.context import TheFlow, TheServices, base_url, caller_of, open_track
from framewell_service.api.frames.history import undo_headers
from framewell_service.api.memory import ITEM_BYTES, reserve
from framewell_service.api.openapi import takes_json
from framewell_service.api.tams.routing import Router
from framewell_service.api.tams.wanted import TheWanted
from framewell_service.catalogue import Document, Selection
from framewell_service.catalogue.shelf import DELETIONS
from framewell_service.errors import FlowNotFound, NotFound, error_body
from framewell_service.objects.multipart import MultipartUploads
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.tams.posted_objects import PostedObjects
from framewell_service.tams.posting import Posting, SegmentPost
from framewell_service.tams.showing import extent_of
from framewell_service.timeline.deleting import Deletion
from framewell_service.timeline.flow import Flow, check_writable
from framewell_service.timeline.pack_delay import pack_delay_header
from framewell_service.timeline.removals import new_removal_id
from framewell_service.timeline.segment import Segment

router = Router(tags=["Segments"])
_SEGMENT_BYTES = 4 * ITEM_BYTES
"""A listed segment has two URLs, and as many again for its init object."""
_Posts = SegmentPost | list[SegmentPost]


@router.post(
    "/flows/{flow_id}/segments",
    summary="Register segments",
    status_code=201,
    responses={200: {"description": "Some of the list failed"}},
    openapi_extra=takes_json(_Posts),
)
async def post_segments(request: Request, flow_id: str, services: TheServices) -> Response:
    parsing.flow_id(flow_id)
    body: _Posts = await read_json(request, _Posts)  # type: ignore[arg-type]
    posts, most = body if isinstance(body, list) else [body], services.settings.max_batch
    check_batch("The list of segments", len(posts), most)
    uploads = MultipartUploads(
        services.store, services.urls, {post.object_id: post.upload for post in posts if post.upload}
    )

    async def prepare(flow: Flow) -> tuple[Flow, Posting]:
        flow.writable_container()
        objects = PostedObjects(
            flow, services.references, services.object_directory, uploads, services.root.generation
        )
        posting = Posting(flow, services.registrar, objects, most)
        await posting.look_up(posts)
        return flow, posting

    flow, posting = await services.flows.beside_proof(flow_id, prepare)
    failures = await posting.store(posts)
    failed = []
    for post, error in zip(posts, failures, strict=True):
        if error:
            if not isinstance(body, list) or error.status not in (400, 413):
                raise error
            extent = {"timerange": post.timerange} if post.timerange else {}
            failed.append({"object_id": post.object_id, **extent, "error": error_body(error)})
    headers = pack_delay_header(flow, services.store)
    if failed:
        return json_response({"failed_segments": failed}, headers=headers)
    return Response(status_code=201, headers=headers)


@router.read("/flows/{flow_id}/segments", summary="List segments")
async def list_segments(
    request: Request,
    flow_id: str,
    services: TheServices,
    wanted: TheWanted,
    object_id: str | None = None,
    timerange: str = "_",
    reverse_order: bool = False,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    parsing.flow_id(split_track_id(flow_id)[0])
    start, end = parsing.resumed(parsing.bounds(timerange), page, reverse_order)
    limit = paging.limit_for(request, limit)
    found: list[Segment] = []
    shown: list[Document] = []
    try:
        flow = await open_track(services, flow_id)
    except FlowNotFound:
        # TAMS gives an empty list for a flow that does not exist, and 404 for one that is out of reach.
        if services.reach.is_limited:
            raise
    else:
        await reserve(request, limit * _SEGMENT_BYTES)
        timeline = flow.timeline
        if object_id is None:
            found = await anext(timeline.segments(start, end, reverse=reverse_order, page=limit + 1), [])
        elif name := (await services.object_directory.names_of([object_id])).get(object_id):
            found = await timeline.segments_on(name, start, end, limit + 1, reverse=reverse_order)
        presenter = services.presenter(base_url(request.scope), flow.id, flow.head.container, wanted)
        shown = await presenter.segments(timeline, found[:limit])
    next_key = None
    if len(found) > limit:
        next_key = format_ns(found[limit - 1].start if reverse_order else found[limit - 1].end)
    in_order = sorted(found[:limit], key=lambda segment: segment.start)
    extent = extent_of(in_order[0], in_order[-1]) if found else "()"
    headers = paging.paging_headers(request, limit, len(shown), reverse_order, next_key)
    return json_response(shown, headers=headers | {"x-paging-timerange": extent})


@router.delete(
    "/flows/{flow_id}/segments",
    summary="Delete the segments wholly inside a timerange",
    status_code=204,
    responses={202: {"description": "It goes on as a deletion request"}},
)
async def delete_segments(
    request: Request, flow: TheFlow, services: TheServices, timerange: str = "_", object_id: str | None = None
) -> Response:
    (start, end), name = parsing.bounds(timerange), None
    check_writable(flow.head)
    if object_id is not None:
        name = (await services.object_directory.names_of([object_id])).get(object_id)
        if name is None:
            return Response(status_code=204)
    deletion = Deletion(
        start, end, start, split=False, only=name, removal_id=new_removal_id(), by=caller_of(request.scope)
    )
    headers = undo_headers(request)
    rest = await deletion.run(flow, services.settings.delete_timeout)
    await services.flows.release_original(flow, deletion.removal_id)
    if rest is None:
        return Response(status_code=204, headers=headers)
    document = await services.deletion_requests.add(flow, timerange, rest, caller_of(request.scope))
    location = f"{base_url(request.scope)}/flow-delete-requests/{document['id']}"
    return json_response(document, 202, headers | {"location": location})


@router.read("/flow-delete-requests", summary="List deletion requests")
async def list_deletion_requests(
    request: Request,
    services: TheServices,
    sort_by: Literal["created", "expiry"] = "created",
    reverse_order: bool = False,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    selection = Selection(sort_by=sort_by, reverse=reverse_order, after=paging.place(page))
    view = await services.catalogue.table.view()
    return await paging.page_of(request, DELETIONS.select(view, selection), limit, reverse_order)


@router.read("/flow-delete-requests/{request_id}", summary="Get a deletion request")
async def get_deletion_request(request_id: str, services: TheServices) -> Response:
    parsing.uuid("deletion request", request_id)
    record = await services.catalogue.table.read(lambda view: DELETIONS.get(view, request_id))
    if record is None or not await services.flows.reaches(record.incarnation):
        raise NotFound(f"There is no deletion request {request_id}. One is kept for a day after it ends.")
    return json_response(record.document)
