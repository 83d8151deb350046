"""Snapshots. Their flows are read by the routes of any other flow."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import Header, Query, Request, Response

from framewell.model.snapshot import id_in_snapshot
from framewell_service.api import paging, parsing
from framewell_service.api.body import json_response, read_json
from framewell_service.api.context import TheServices, caller_of
from framewell_service.api.openapi import takes_json
from framewell_service.api.tams.routing import Router
from framewell_service.catalogue import Document, Record, Selection
from framewell_service.catalogue.shelf import SNAPSHOTS
from framewell_service.catalogue.snapshots import pins_of_snapshot
from framewell_service.errors import BadRequest, FlowNotFound
from framewell_service.services import Services
from framewell_service.tams.shapes import Uuid
from framewell_service.timeline.snapshots import Wish, no_snapshot

router = Router(tags=["Snapshots"])

_PATIENCE = 15.0
"""Well within the time after which clients and proxies give up on a silent request."""


class NewSnapshot(msgspec.Struct, forbid_unknown_fields=True):
    label: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    tags: dict[str, str | list[str] | None] = {}
    flows: list[Uuid] | None = None


@router.post(
    "/snapshots",
    summary="Take a snapshot of many flows",
    status_code=201,
    responses={200: {"description": "It exists"}, 202: {"description": "It goes on. Send the request again"}},
    openapi_extra=takes_json(NewSnapshot),
)
async def post_snapshot(
    request: Request, services: TheServices, idempotency_key: Annotated[str, Header(max_length=128)] = ""
) -> Response:
    asked = await read_json(request, NewSnapshot)
    if asked.tags and asked.flows is not None:
        raise BadRequest('Give either "tags" or "flows". With neither, the snapshot has every flow.')
    tags = {name: [value] if isinstance(value, str) else value for name, value in asked.tags.items()}
    wish = Wish(asked.label, tags, asked.flows, idempotency_key)
    if outcome := await services.snapshots.take(wish, caller_of(request.scope), _PATIENCE):
        return json_response(outcome.record.document, 201 if outcome.is_new else 200)
    return Response(status_code=202)


@router.read("/snapshots", summary="List snapshots")
async def list_snapshots(
    request: Request,
    services: TheServices,
    label: str | None = None,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    selection = Selection({"label": label}, after=paging.place(page), reach=services.reach)
    view = await services.catalogue.table.view()
    return await paging.page_of(request, SNAPSHOTS.select(view, selection), limit)


async def snapshot_record(services: Services, snapshot_id: str) -> Record:
    parsing.uuid("snapshot", snapshot_id)
    record = await services.catalogue.table.read(lambda view: SNAPSHOTS.get(view, snapshot_id))
    if record and services.reach.admits(record.document):
        return record
    raise no_snapshot(snapshot_id)


@router.read("/snapshots/{snapshot_id}", summary="Get a snapshot")
async def get_snapshot(snapshot_id: str, services: TheServices) -> Response:
    return json_response((await snapshot_record(services, snapshot_id)).document)


@router.delete("/snapshots/{snapshot_id}", summary="Remove a snapshot", status_code=204)
async def delete_snapshot(snapshot_id: str, services: TheServices) -> None:
    await services.snapshots.remove(parsing.uuid("snapshot", snapshot_id))


async def _shown(services: Services, id_: str) -> Document:
    return await services.flow_documents.shown(await services.flows.open(id_))


@router.read("/snapshots/{snapshot_id}/flows", summary="List the flows that were chosen for a snapshot")
async def list_snapshot_flows(
    request: Request,
    snapshot_id: str,
    services: TheServices,
    page: Annotated[int, Query(ge=0, lt=2**31)] | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    await snapshot_record(services, snapshot_id)

    async def batches() -> AsyncIterator[list[tuple[str, Record]]]:
        view = await services.catalogue.table.view()
        async for pins in pins_of_snapshot(view, snapshot_id, 0 if page is None else page + 1):
            yield [(str(pin.number), Record({"id": pin.id})) for pin in pins if not pin.is_track]
            if pins[-1].is_track:
                return

    async def shown(record: Record) -> Document | None:
        return await _shown(services, record.id) if await services.flows.reaches(record.id) else None

    async def show(records: list[Record]) -> list[Document | None]:
        return await asyncio.gather(*map(shown, records))

    return await paging.page_of(request, batches(), limit, show=show, by_class=False)


@router.read("/snapshots/{snapshot_id}/flows/{flow_id}", summary="Get a flow as a snapshot has it")
async def get_snapshot_flow(snapshot_id: str, flow_id: str, services: TheServices) -> Response:
    label = (await snapshot_record(services, snapshot_id)).document["label"]
    try:
        return json_response(await _shown(services, id_in_snapshot(snapshot_id, parsing.flow_id(flow_id))))
    except FlowNotFound as error:
        error.args = (f"The snapshot {label!r} has no flow {flow_id}. GET its flows to list them.",)
        raise
