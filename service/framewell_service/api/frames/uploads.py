"""Signed URLs with which a client uploads an object straight to the store."""

from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from framewell.model.crc import combine
from framewell_service.api import parsing
from framewell_service.api.body import check_frame_size, json_response, read_json
from framewell_service.api.context import TheServices, base_url
from framewell_service.api.memory import ITEM_BYTES, reserve
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.errors import BadRequest, NotFound
from framewell_service.keys import new_object_name, object_key, origin_of
from framewell_service.services import Services
from framewell_service.store import PartCrcs
from framewell_service.tams.frame_table import Crc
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
    crc32c: Annotated[list[Crc], msgspec.Meta(min_length=1, max_length=MOST_PARTS)] | None = None
    """Of each `part_size` bytes."""


class Part(msgspec.Struct):
    offset: int
    size: int
    url: str
    headers: dict[str, str]


class Upload(msgspec.Struct, omit_defaults=True):
    id: str
    object_id: str
    expires_in: int
    parts: list[Part]
    md5: bool = False
    """The store checks no CRC, so each part needs a Content-MD5 header."""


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
    await reserve(request, min(asked.size // _SMALLEST_PART, MOST_PARTS) * ITEM_BYTES)
    start = partial(_start, services, asked, base_url(request.scope), proxy)
    return json_response(await services.flows.beside_proof(flow_id, start, by_head_alone=True), 201)


def _part_size(asked: UploadRequest, default: int) -> int:
    """A wish is bent to S3's limits, but parts that come with CRCs cannot be cut elsewhere."""
    if asked.crc32c is None:
        return min(
            max(asked.part_size or default, _SMALLEST_PART, -(-asked.size // MOST_PARTS)), _LARGEST_PART
        )
    part_size = asked.part_size or asked.size or 1
    count = max(1, -(-asked.size // part_size))
    if len(asked.crc32c) != count:
        raise BadRequest(f"crc32c has {len(asked.crc32c)} items, for {count} parts. Give one for each.")
    if min(part_size, asked.size) > _LARGEST_PART or (count > 1 and part_size < _SMALLEST_PART):
        raise BadRequest("part_size: with crc32c, give parts of 5 MiB to 5 GiB.")
    return part_size


async def _start(services: Services, asked: UploadRequest, base: str, proxy: bool, flow: Flow) -> Upload:
    size, signer, urls = asked.size, None if proxy else services.store.signer, services.urls
    container = flow.writable_container()
    media_type = asked.content_type or container
    name = new_object_name(flow.incarnation, urls.lifetime + upload_lifetime(0))
    part_size = _part_size(asked, services.settings.part_size)
    sizes = [min(part_size, size - offset) for offset in range(0, size or 1, part_size)]
    md5 = bool(asked.crc32c and signer and not await signer.checks_crcs())
    crcs = None
    if asked.crc32c and not md5:
        whole = 0
        for crc, length in zip(asked.crc32c, sizes, strict=True):
            whole = combine(whole, crc, length)
        crcs = PartCrcs(whole, asked.crc32c)
    if signer is None or len(sizes) == 1:
        signed = await urls.for_put(
            base, name, media_type, size, exclusive=True, proxy=proxy, crc=crcs.whole if crcs else None
        )
        return Upload(name, name, signed.expires_in, [Part(0, size, signed.url, signed.headers)], md5)

    key = object_key(name)
    id_in_store = await signer.start_parts(key, header_safe(media_type), with_crcs=crcs is not None)
    parts = []
    for at, length in enumerate(sizes):
        signed = await signer.sign_part(
            key, id_in_store, at + 1, length, urls.lifetime, crcs.parts[at] if crcs else None
        )
        parts.append(Part(at * part_size, length, signed.url, signed.headers))
    return Upload(
        Multipart(name, size, len(parts), id_in_store, crcs).id(urls), name, signed.expires_in, parts, md5
    )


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
