"""POST /flow-batches: new flows and their first segments, in one request.

A short clip takes a third of the store requests this way. The service stores the objects itself, so it need
not look for them, and a log that it has just made needs no proof that it is current.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import chain
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Request, Response

from framewell.model.buffers import Chunk
from framewell.model.segment_header import stated_crc
from framewell_service.access import may_delete
from framewell_service.api.body import check_frame_size, json_response, parse_json, read_whole
from framewell_service.api.context import TheServices, caller_of
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.api.tams.flows import spelled_out
from framewell_service.api.tams.properties import check_size
from framewell_service.catalogue import Document
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.errors import BadRequest, Conflict
from framewell_service.objects.multipart import MultipartUploads
from framewell_service.services import Services
from framewell_service.store.protocol import OCTETS
from framewell_service.tams import shapes
from framewell_service.tams.frame_table import FrameRow
from framewell_service.tams.posted_objects import PostedObjects
from framewell_service.tams.posting import Posting, SegmentPost

router = APIRouter(tags=["Frames"])
T = TypeVar("T")


class BatchSegment(msgspec.Struct, forbid_unknown_fields=True):
    frames: list[FrameRow]
    data: bytes | msgspec.UnsetType = msgspec.UNSET
    size: Annotated[int, msgspec.Meta(ge=0)] | msgspec.UnsetType = msgspec.UNSET
    """In place of `data`, for an object whose bytes follow the JSON."""
    timerange: shapes.Timerange | msgspec.UnsetType = msgspec.UNSET
    ts_offset: shapes.Timestamp | msgspec.UnsetType = msgspec.UNSET


class BatchFlow(msgspec.Struct, forbid_unknown_fields=True):
    flow: dict[str, Any]
    segments: Annotated[list[BatchSegment], msgspec.Meta(max_length=64)] = []


class FilledFlow(msgspec.Struct):
    flow: dict[str, Any]
    frames: int
    timerange: str


_Batch = Annotated[list[BatchFlow], msgspec.Meta(max_length=32)]


@router.post(
    "/flow-batches",
    summary="Create flows with their first segments",
    status_code=201,
    openapi_extra=takes_json(_Batch),
    responses=gives_json(list[FilledFlow], 201),
)
async def post_batch(request: Request, services: TheServices) -> Response:
    batch, objects = await _read(request)
    documents = services.flow_documents
    given = [spelled_out(check_size(shapes.with_integers(one.flow))) for one in batch]
    if len({document["id"] for document in given}) < len(given):
        raise BadRequest("Two flows of the batch have one id. Give each its own.")
    for data in chain.from_iterable(objects):
        check_frame_size(len(data), services.settings.max_frame_size)

    view = await services.catalogue.table.view()
    given = [await documents.checked(document, may_echo_profile=True, view=view) for document in given]
    for record in filter(None, await FLOWS.get_many(view, [document["id"] for document in given])):
        raise _taken(record.document)

    created = await documents.create_all(
        given, caller_of(request.scope), may_delete=may_delete(request.scope)
    )
    for document in (document for document, made in zip(given, created, strict=True) if made is None):
        raise _taken(document)
    filling = zip(created, batch, objects, strict=True)
    work = (_fill(services, made, one.segments, data) for made, one, data in filling if made)
    return json_response(await _all(work), 201)


async def _read(request: Request) -> tuple[list[BatchFlow], list[list[Chunk]]]:
    """The flows, and the bytes of each one's segments."""
    body, rest = await read_whole(request), memoryview(b"")
    if request.headers.get("content-type") == OCTETS and (end := body.find(b"\n")) >= 0:
        body, rest = body[:end], memoryview(body)[end + 1 :]
    batch: list[BatchFlow] = parse_json(request, body, _Batch)
    segments = [segment for one in batch for segment in one.segments]
    if any((segment.data is msgspec.UNSET) == (segment.size is msgspec.UNSET) for segment in segments):
        raise BadRequest("Give each segment either `data` or `size`.")
    if (stated := sum(segment.size or 0 for segment in segments)) != len(rest):
        raise BadRequest(
            f"The sizes add up to {stated} bytes, and {len(rest)} follow the JSON. "
            f"Send one line of JSON, a newline and the objects, as {OCTETS}."
        )

    def take(segment: BatchSegment) -> Chunk:
        nonlocal rest
        taken, rest = rest[: segment.size or 0], rest[segment.size or 0 :]
        return segment.data or taken

    return batch, [list(map(take, one.segments)) for one in batch]


async def _fill(
    services: Services, document: Document, segments: list[BatchSegment], data: list[Chunk]
) -> FilledFlow:
    if not segments:
        return FilledFlow(document, 0, "()")
    flow = await services.flows.open_new(document["id"])
    container = flow.writable_container()
    stored = await _all(services.writer.store(flow.incarnation, container, one) for one in data)
    uploads = MultipartUploads(services.store, services.urls, {})
    objects = PostedObjects(
        flow, services.references, services.object_directory, uploads, services.root.generation
    )
    posts = []
    for segment, one, (name, stat, crc) in zip(segments, data, stored, strict=True):
        objects.add_upload(name, stat)
        header_crc = stated_crc(one)
        posts.append(SegmentPost(name, segment.timerange, segment.ts_offset, segment.frames, crc, header_crc))
    posting = Posting(flow, services.registrar, objects, services.settings.max_batch)
    for failure in filter(None, await posting.store(posts)):
        raise failure
    return FilledFlow(document, (await flow.timeline.totals()).frames, str(await flow.timeline.extent()))


async def _all(work: Iterable[Awaitable[T]]) -> list[T]:
    """A failure is raised once the rest has ended, so that no write goes on after the reply."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


def _taken(document: Document) -> Conflict:
    return Conflict(f"Flow {document['id']} exists. Write to it by its own routes.")
