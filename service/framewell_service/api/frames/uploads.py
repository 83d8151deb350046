"""Signed URLs with which a client uploads an object straight to the store."""

from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from framewell_service.api import parsing
from framewell_service.api.body import check_frame_size, json_response, read_json
from framewell_service.api.context import TheServices, base_url
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.errors import BadRequest, NotFound
from framewell_service.keys import new_object_name, object_key, origin_of
from framewell_service.services import Services
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.multipart import MOST_PARTS, Etags, Multipart
from framewell_service.timeline.urls import header_safe
from framewell_service.timeline.writing import check_deadline, upload_lifetime

router = APIRouter(tags=["Frames"])

# S3's own limits.
_SMALLEST_PART, _LARGEST_PART = 5 << 20, 5 << 30


class UploadRequest(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=0)]
    part_size: Annotated[int, msgspec.Meta(ge=1)] | None = None
    content_type: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+/[!-~]+$", max_length=200)] | None = None


class Part(msgspec.Struct):
    offset: int
    size: int
    url: str
    headers: dict[str, str]


class Upload(msgspec.Struct):
    id: str
    object_id: str
    expires_in: int
    parts: list[Part]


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
    start = partial(_start, services, asked, base_url(request.scope), proxy)
    return json_response(await services.flows.beside_proof(flow_id, start, by_head_alone=True), 201)


async def _start(services: Services, asked: UploadRequest, base: str, proxy: bool, flow: Flow) -> Upload:
    size, signer, urls = asked.size, services.store.signer, services.urls
    container = flow.writable_container()
    media_type = asked.content_type or container
    name = new_object_name(flow.incarnation, urls.lifetime + upload_lifetime(0))
    wish = asked.part_size or services.settings.part_size
    part_size = min(max(wish, _SMALLEST_PART, -(-size // MOST_PARTS)), _LARGEST_PART)
    if signer is None or proxy or size <= part_size:
        signed = await urls.for_put(base, name, media_type, size, exclusive=True, proxy=proxy)
        return Upload(name, name, signed.expires_in, [Part(0, size, signed.url, signed.headers)])

    key = object_key(name)
    upload_id = await signer.start_parts(key, header_safe(media_type))
    parts = []
    for number, offset in enumerate(range(0, size, part_size), 1):
        length = min(part_size, size - offset)
        signed = await signer.sign_part(key, upload_id, number, length, urls.lifetime)
        parts.append(Part(offset, length, signed.url, signed.headers))
    return Upload(Multipart(name, size, len(parts), upload_id).id(urls), name, signed.expires_in, parts)


@router.post(
    "/flows/{flow_id}/uploads/{upload_id}/complete",
    summary="Join the parts of a direct upload",
    openapi_extra=takes_json(Completion, required=False),
    responses=gives_json(Completed),
)
async def complete_upload(request: Request, flow_id: str, services: TheServices, upload_id: str) -> Response:
    parsing.flow_id(flow_id)
    complete = partial(
        _complete, services, upload_id, (await read_json(request, Completion, empty=b"{}")).etags
    )
    return json_response(await services.flows.beside_proof(flow_id, complete, by_head_alone=True))


async def _complete(services: Services, upload_id: str, etags: list[str], flow: Flow) -> Completed:
    flow.writable_container()
    name, _, handle = upload_id.partition(".")
    unknown = NotFound(
        f"Flow {flow.id} has no upload {upload_id[:80]!r}. Use the id that POST /uploads gave."
    )
    if (origin := origin_of(name)) is None or origin.incarnation != flow.incarnation:
        raise unknown
    check_deadline(name)
    if handle and services.store.signer:
        if (multipart := Multipart.parse(upload_id, services.urls)) is None:
            raise unknown
        await multipart.join(services.store.signer, etags)
    elif await services.store.stat(object_key(name)) is None:
        raise BadRequest(f"Object {name} has not been uploaded. PUT its part first.")
    return Completed(name)
