"""Replacing frames with new uploads."""

import msgspec
from fastapi import APIRouter, Request, Response

from framewell_service.api.body import check_batch, json_response, read_json
from framewell_service.api.context import TheFlow, TheServices
from framewell_service.api.frames.history import RemovalId, cause_of, undo_headers
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.errors import BadRequest
from framewell_service.objects.multipart import MultipartUploads
from framewell_service.tams.posted_objects import PostedObjects
from framewell_service.tams.posting import Posting, SegmentPost
from framewell_service.timeline.removals import new_removal_id
from framewell_service.timeline.replacing import earlier_try, replace_frames

router = APIRouter(tags=["Frames"])


class Replaced(msgspec.Struct):
    removal: str
    replaced: int


@router.post(
    "/flows/{flow_id}/replacements",
    summary="Swap frames for new uploads, all at once",
    status_code=201,
    openapi_extra=takes_json(list[SegmentPost]),
    responses=gives_json(Replaced, 201),
)
async def post_replacements(
    request: Request, flow: TheFlow, services: TheServices, removal: RemovalId = None
) -> Response:
    posts, most = await read_json(request, list[SegmentPost]), services.settings.max_batch
    check_batch("The list of segments", len(posts), most)
    if not posts or any(not post.frames or post.get_urls for post in posts):
        raise BadRequest("Give a list of at least one segment, each with a frames table and no get_urls.")
    flow.writable_container()
    cause, headers = cause_of(request, removal or new_removal_id()), undo_headers(request)
    if not (done := await earlier_try(flow.view, cause.id)):
        uploads = MultipartUploads(
            services.store, services.urls, {post.object_id: post.upload for post in posts if post.upload}
        )
        objects = PostedObjects(
            flow, services.references, services.object_directory, uploads, services.root.generation
        )
        posting = Posting(flow, services.registrar, objects, most)
        await posting.look_up(posts)
        done = await replace_frames(services.references, flow, list(map(posting.prepare, posts)), cause)
    if done.frames:
        # Opened again, since this request's view stops short of the replacement.
        await services.flows.release_original(await services.flows.open(flow.id), cause.id)
    return json_response(Replaced(done.id, done.frames), 201, headers)
