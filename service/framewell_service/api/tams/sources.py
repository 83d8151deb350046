"""Sources."""

from collections.abc import Callable
from typing import Literal

from fastapi import Request, Response

from framewell.model.original import original_of
from framewell_service.api import paging, parsing
from framewell_service.api.body import json_response
from framewell_service.api.context import TheServices, caller_of, context_of
from framewell_service.api.tams.properties import Properties, check_size
from framewell_service.api.tams.routing import Router
from framewell_service.catalogue import Document, Record, Selection
from framewell_service.catalogue.collections import is_among
from framewell_service.catalogue.reach import Reach
from framewell_service.catalogue.shelf import FLOWS, SOURCES
from framewell_service.catalogue.sources import shown_sources, write_source
from framewell_service.dates import date_time
from framewell_service.errors import NotFound
from framewell_service.index import Reader, Transaction
from framewell_service.tams import shapes

router = Router(tags=["Sources"])


@router.read("/sources", summary="List sources")
async def list_sources(
    request: Request,
    services: TheServices,
    label: str | None = None,
    format: shapes.Format | None = None,
    collected_by_ids: str | None = None,
    sort_by: Literal["created", "updated", "label"] = "created",
    reverse_order: bool = False,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    equal, collectors = (
        {"label": label, "format": format},
        parsing.uuid_list("collected_by_ids", collected_by_ids),
    )
    selection = Selection(
        equal, paging.tag_filter(request), sort_by, reverse_order, paging.place(page), services.reach
    )
    view = await services.catalogue.table.view()

    async def show(records: list[Record]) -> list[Document | None]:
        shown = await shown_sources(view, records)
        # An original's source has the id of its flow.
        flows = await FLOWS.get_many(view, [record.id for record in records])
        hidden = {flow.id for flow in flows if flow and original_of(flow.document)}
        return [
            one if one["id"] not in hidden and is_among(one.get("collected_by", ()), collectors) else None
            for one in shown
        ]

    return await paging.page_of(request, SOURCES.select(view, selection), limit, reverse_order, show)


async def _record(rows: Reader, reach: Reach, source_id: str) -> Record:
    source = await SOURCES.get(rows, parsing.uuid("source", source_id))
    if source is None or not reach.admits(source.document):
        raise NotFound(f"There is no source {source_id}. A source exists for as long as a flow names it.")
    return source


async def _read(request: Request, source_id: str) -> Document:
    services = context_of(request.scope).services
    view = await services.catalogue.table.view()
    return (await shown_sources(view, [await _record(view, services.reach, source_id)]))[0]


async def _edit(request: Request, source_id: str, edit: Callable[[Document], Document]) -> None:
    author = {"updated_by": caller} if (caller := caller_of(request.scope)) else {}
    services = context_of(request.scope).services

    async def change(rows: Transaction) -> None:
        old = await _record(rows, services.reach, source_id)
        services.reach.check_change(old.document, new := check_size(edit(old.document)))
        await write_source(rows, old, new | author | {"updated": date_time()})

    await services.catalogue.table.commit(change)


@router.read("/sources/{source_id}", summary="Get a source")
async def get_source(request: Request, source_id: str) -> Response:
    return json_response(await _read(request, source_id))


Properties(router, "source", _read, _edit).add_common()
