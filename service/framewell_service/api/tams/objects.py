"""Allocating objects, and asking who uses one and where its instances are."""

import msgspec
from fastapi import Request, Response
from msgspec import UNSET, UnsetType

from framewell_service.api import paging
from framewell_service.api.body import DOCUMENT_BYTES, check_batch, json_response, read_json
from framewell_service.api.context import TheFlow, TheServices, base_url
from framewell_service.api.memory import ITEM_BYTES, reserve
from framewell_service.api.openapi import schema_of, takes_json, takes_schema
from framewell_service.api.tams.routing import Router
from framewell_service.api.tams.wanted import TheWanted
from framewell_service.catalogue import Document
from framewell_service.errors import BadRequest, NotFound
from framewell_service.keys import is_flow_log, origin_of
from framewell_service.objects import allocation
from framewell_service.objects.record import StoredObject
from framewell_service.objects.urls import header_safe
from framewell_service.services import Services
from framewell_service.tams import shapes
from framewell_service.tams.backend import LABEL
from framewell_service.tams.posting import AddedUrl, ObjectId, by_label
from framewell_service.tams.showing import unsigned_url
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.timeline import Timeline

router = Router(tags=["Objects"])


class StoragePost(msgspec.Struct):
    limit: shapes.Positive | UnsetType = UNSET
    object_ids: list[ObjectId] | UnsetType = UNSET
    storage_id: shapes.Uuid | UnsetType = UNSET
    content_type: shapes.MimeType | UnsetType = UNSET
    presigned: bool = True

    def __post_init__(self) -> None:
        if self.limit is not UNSET and self.object_ids is not UNSET:
            raise ValueError("Give `limit` or `object_ids`, not both")
        if self.object_ids and len(set(self.object_ids)) < len(self.object_ids):
            raise ValueError("`object_ids` has an id twice")


class ControlledInstance(msgspec.Struct):
    storage_id: shapes.Uuid


def _check_backend(services: Services, storage_id: str) -> None:
    if storage_id != services.backend.id:
        raise BadRequest(f"storage_id: this service has one storage back end, {services.backend.id}.")


@router.post(
    "/flows/{flow_id}/storage",
    summary="Allocate objects to upload",
    status_code=201,
    openapi_extra=takes_json(StoragePost, required=False),
)
async def allocate(request: Request, flow: TheFlow, services: TheServices) -> Response:
    asked = await read_json(request, StoragePost, empty=b"{}")
    container, urls, base = flow.writable_container(), services.urls, base_url(request.scope)
    media_type = header_safe(asked.content_type or container)
    _check_backend(services, asked.storage_id or services.backend.id)

    def new_name() -> str:
        return allocation.allocate(flow.incarnation, url_lifetime=urls.lifetime)

    if asked.object_ids is UNSET:
        count = paging.limit_for(request, asked.limit or paging.DEFAULT_LIMIT)
        await reserve(request, count * ITEM_BYTES)
        names = {name: name for name in (new_name() for _ in range(count))}
    else:
        check_batch("object_ids", len(asked.object_ids), services.settings.max_batch)
        await reserve(request, len(asked.object_ids) * ITEM_BYTES)
        names = {object_id: new_name() for object_id in asked.object_ids}
        await services.object_directory.assign_ids(names)
    allocated, proxy = [], asked.presigned and await urls.proxies_bare_puts()
    for object_id, name in names.items():
        url = unsigned_url(base, flow.id, name)
        if asked.presigned:
            url = (await urls.for_put(base, name, media_type, None, exclusive=False, proxy=proxy)).url
        put_url = {"url": url, "content-type": media_type}
        allocated.append({"object_id": object_id, "put_url": put_url, "presigned": asked.presigned})
    return json_response({"media_objects": allocated}, 201)


async def _users(
    services: Services, object_id: str, most: int | None = None
) -> tuple[StoredObject, list[Flow]]:
    """An object, and the flows that use it."""
    stored, flows = None, []
    if name := (await services.object_directory.names_of([object_id])).get(object_id):
        async for record, found_in in services.references.to(name):
            if not is_flow_log(found_in):
                stored = record
                flows.append(await services.flows.open(found_in))
            else:
                table = services.tables.open(found_in)
                view = await table.view()
                if head := await Timeline(view).head():
                    stored = record
                    flows.append(Flow(found_in, table, view, head))
            if len(flows) == most:
                break
    if stored is None:
        raise NotFound(
            f"No segment uses an object {object_id[:80]!r}. An object appears once it is registered."
        )
    return stored, flows


@router.read("/objects/{object_id:text}", summary="Describe an object and the flows that use it")
async def get_object(
    request: Request,
    object_id: str,
    services: TheServices,
    wanted: TheWanted,
    page: str | None = None,
    limit: paging.Limit = 1000,
) -> Response:
    tags, after, limit = (
        paging.tag_filter(request, "flow_tag"),
        paging.place(page, shapes.UUID_PATTERN),
        paging.limit_for(request, limit),
    )
    stored, flows = await _users(services, object_id)
    ids = sorted(
        [f.id for f in flows if f.id > (after or "") and (not tags or tags.admits(await f.document()))]
    )
    presenter = services.presenter(base_url(request.scope), flows[0].id, flows[0].head.container, wanted)
    document = await presenter.object(flows[0].timeline, stored) | {"referenced_by_flows": ids[:limit]}
    origin = origin_of(stored.name)
    owner = await services.catalogue.incarnation(origin.incarnation) if origin else None
    if owner and await services.flows.reaches(owner.id):
        document["first_referenced_by_flow"] = owner.flow_id
    next_key = ids[limit - 1] if len(ids) > limit else None
    return json_response(
        document, headers=paging.paging_headers(request, limit, len(ids[:limit]), False, next_key)
    )


@router.post(
    "/objects/{object_id:text}/instances",
    summary="Add a URL at which an object can also be had",
    status_code=201,
    openapi_extra=takes_schema({"oneOf": [schema_of(AddedUrl), schema_of(ControlledInstance)]}),
)
async def add_instance(request: Request, object_id: str, services: TheServices) -> Response:
    given = await read_json(request, Document, limit=DOCUMENT_BYTES)
    stored, _ = await _users(services, object_id, 1)
    if ("storage_id" in given) == ("url" in given and "label" in given):
        raise BadRequest("Give either storage_id, or url and label.")
    if "storage_id" not in given:
        await services.object_directory.add_urls(
            stored.name, by_label([shapes.check(given, AddedUrl, "instance")])
        )
    else:
        _check_backend(services, shapes.check(given, ControlledInstance, "instance").storage_id)
        if stored.tams.elsewhere:
            raise BadRequest("storage_id: the service never fetches a URL. Upload the bytes as a new object.")
    return Response(status_code=201)


@router.delete("/objects/{object_id:text}/instances", summary="Remove an object's URL", status_code=204)
async def delete_instance(
    object_id: str, services: TheServices, storage_id: str | None = None, label: str | None = None
) -> None:
    if (storage_id is None) == (label is None):
        raise BadRequest("Give either storage_id or label.")
    stored, _ = await _users(services, object_id, 1)
    if label is None or label == LABEL:
        _check_backend(services, storage_id or services.backend.id)
        raise BadRequest(
            "The store's own instance stays while a segment uses it. Delete the segments instead."
        )
    await services.object_directory.remove_url(stored.name, label, keep_one=stored.tams.elsewhere)
