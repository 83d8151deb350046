"""The service's own description, its storage back end and its profiles."""

from importlib.metadata import version
from typing import Annotated

import msgspec
from fastapi import Query, Request, Response
from msgspec import UNSET, UnsetType

from framewell_service.api import paging, parsing
from framewell_service.api.body import DOCUMENT_BYTES, json_response, read_json
from framewell_service.api.context import TheServices, caller_of
from framewell_service.api.openapi import takes_json
from framewell_service.api.tams.properties import read_document
from framewell_service.api.tams.routing import Router
from framewell_service.catalogue import Document, Record, Selection
from framewell_service.catalogue.shelf import PROFILES
from framewell_service.dates import date_time
from framewell_service.errors import BadRequest, NotFound, unknown_page
from framewell_service.index import Reader, Transaction
from framewell_service.tams import shapes

router = Router(tags=["Service"])

_ABOUT = b"service"
_VERSION = version("framewell")
_SHORTEST_OBJECT_TIMEOUT = 300
_SAFE_URL_SECONDS = 600
"""Temporary AWS credentials end a URL early, but are renewed while they have at least this long left."""


class ServicePost(msgspec.Struct):
    name: str | UnsetType = UNSET
    description: str | UnsetType = UNSET


async def _about(rows: Reader) -> Document:
    return msgspec.json.decode(await rows.get(_ABOUT) or b'{"name": "Framewell"}', type=Document)


@router.read("/", summary="List the API's root paths")
async def get_root() -> Response:
    return json_response(["service", "flows", "sources", "objects", "flow-delete-requests"])


@router.read("/service", summary="Describe the service")
async def get_service(services: TheServices) -> Response:
    lifetime = services.settings.url_lifetime
    fixed = {
        "type": "urn:x-tams:service.framewell",
        "api_version": "8.2",
        "service_version": _VERSION,
        "event_stream_mechanisms": [{"name": "webhooks"}],
        "min_object_timeout": f"{max(lifetime, _SHORTEST_OBJECT_TIMEOUT)}:0",
        "min_presigned_url_timeout": f"{min(lifetime, _SAFE_URL_SECONDS)}:0",
    }
    return json_response(await services.catalogue.table.read(_about) | fixed)


@router.post("/service", summary="Name and describe the service", openapi_extra=takes_json(ServicePost))
async def post_service(request: Request, services: TheServices) -> Response:
    given = msgspec.to_builtins(await read_json(request, ServicePost, limit=DOCUMENT_BYTES))

    async def change(rows: Transaction) -> None:
        rows.put(_ABOUT, msgspec.json.encode(await _about(rows) | given))

    await services.catalogue.table.commit(change)
    return Response()


@router.read("/service/storage-backends", summary="List the storage back ends")
async def list_backends(
    request: Request,
    services: TheServices,
    reverse_order: bool = False,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    if page is not None:  # The list has one page.
        raise unknown_page()
    backend = services.backend.document
    shown = [backend] if paging.tag_filter(request).admits(backend) else []
    limit = paging.limit_for(request, limit)
    return json_response(
        shown, headers=paging.paging_headers(request, limit, len(shown), reverse_order, None)
    )


@router.read("/service/profiles", summary="List profiles")
async def list_profiles(
    request: Request,
    services: TheServices,
    format: shapes.Format | None = None,
    codec: Annotated[str | None, Query(pattern=shapes.MIME_PATTERN)] = None,
    label: str | None = None,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    equal = {"label": label, "flow_metadata.format": format, "flow_metadata.codec": codec}
    view = await services.catalogue.table.view()
    return await paging.page_of(
        request, PROFILES.select(view, Selection(equal, after=paging.place(page))), limit, by_class=False
    )


@router.read("/service/profiles/{profile_id}", summary="Get a profile")
async def get_profile(profile_id: str, services: TheServices) -> Response:
    parsing.uuid("profile", profile_id)
    profile = await services.catalogue.table.read(lambda view: PROFILES.get(view, profile_id))
    if profile is None:
        raise NotFound(f"There is no profile {profile_id}. GET /service/profiles lists them.")
    return json_response(profile.document)


@router.post(
    "/service/profiles/{profile_id}",
    summary="Create a profile",
    status_code=201,
    openapi_extra=takes_json(shapes.Profile),
)
async def post_profile(request: Request, profile_id: str, services: TheServices) -> Response:
    parsing.uuid("profile", profile_id)
    given = await read_document(request)
    parsing.check_same_id(shapes.check(given, shapes.Profile, "profile").id, profile_id)
    author = {"created_by": caller} if (caller := caller_of(request.scope)) else {}
    profile = Record(author | given | {"created": date_time()})

    async def change(rows: Transaction) -> None:
        if await PROFILES.get(rows, profile_id):
            raise BadRequest(f"Profile {profile_id} exists, and a profile never changes. Give a new id.")
        PROFILES.replace(rows, None, profile)

    await services.catalogue.table.commit(change)
    return json_response(profile.document, 201)
