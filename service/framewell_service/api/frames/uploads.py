"""Signed URLs with which a client uploads an object straight to the store."""

import msgspec
from fastapi import APIRouter, Request, Response

from framewell_service.api import parsing
from framewell_service.api.body import check_frame_size, json_response, read_json
from framewell_service.api.context import TheServices, base_url
from framewell_service.api.memory import ITEM_BYTES, reserve
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.objects.multipart import MOST_PARTS, SMALLEST_PART, Etags
from framewell_service.objects.uploads import Upload, UploadRequest
from framewell_service.timeline.flow import Flow

router = APIRouter(tags=["Frames"])


class Completion(msgspec.Struct):
    etags: Etags = []


class Completed(msgspec.Struct):
    object_id: str


@router.post(
    "/flows/{flow_id}/uploads",
    summary="Start a direct upload",
    status_code=201,
    openapi_extra=takes_json(UploadRequest),
    responses=gives_json(Upload, 201),
)
async def start_upload(
    request: Request, flow_id: str, services: TheServices, proxy: bool = False
) -> Response:
    parsing.flow_id(flow_id)
    asked = await read_json(request, UploadRequest)
    check_frame_size(asked.size, services.settings.max_frame_size)
    await reserve(request, min(asked.size // SMALLEST_PART, MOST_PARTS) * ITEM_BYTES)
    base = base_url(request.scope)

    async def start(flow: Flow) -> Upload:
        return await services.uploads.start(
            flow.incarnation, flow.writable_container(), asked, base, proxy=proxy
        )

    return json_response(await services.flows.beside_proof(flow_id, start, by_head_alone=True), 201)


@router.post(
    "/flows/{flow_id}/uploads/{upload_id}/complete",
    summary="Join the parts of a direct upload",
    openapi_extra=takes_json(Completion, required=False),
    responses=gives_json(Completed),
)
async def complete_upload(request: Request, flow_id: str, services: TheServices, upload_id: str) -> Response:
    parsing.flow_id(flow_id)
    etags = (await read_json(request, Completion, empty=b"{}")).etags

    async def complete(flow: Flow) -> Completed:
        flow.writable_container()
        return Completed(await services.uploads.complete(flow.incarnation, upload_id, etags))

    return json_response(await services.flows.beside_proof(flow_id, complete, by_head_alone=True))
