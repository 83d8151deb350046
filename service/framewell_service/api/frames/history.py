"""A flow's removals, undoing them, and the flows that can come back."""

import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Header, Query, Request, Response

from framewell.model.moments import LONGEST_GRACE
from framewell.model.original import original_of
from framewell.model.time import TimeRange
from framewell_service.access import may_delete
from framewell_service.api import paging, parsing
from framewell_service.api.body import json_response
from framewell_service.api.context import TheServices, caller_of, context_of
from framewell_service.api.openapi import gives_json
from framewell_service.catalogue import Document, Record, Selection
from framewell_service.dates import date_time
from framewell_service.history.clipping import open_past
from framewell_service.history.lineage import deleted_flows, open_with_tracks
from framewell_service.history.listing import list_removals
from framewell_service.history.undoing import Undoing
from framewell_service.timeline.flow import read_document, read_head
from framewell_service.timeline.removals import Cause
from framewell_service.timeline.timeline import Timeline

router = APIRouter(tags=["History"])

RemovalId = Annotated[
    str | None,
    Query(pattern="^[0-9A-Za-z_-]{1,64}$", description="Removals with the same id are undone together"),
]


class Removal(msgspec.Struct):
    id: str
    time: str
    kind: Literal["frames", "flow", "replacement"]
    by: str | None
    flow_ids: list[str]
    frames: int
    bytes: int
    timerange: str
    undone: bool
    undo_until: str


class History(msgspec.Struct):
    grace: float
    removals: list[Removal]


class RestoredFlow(msgspec.Struct):
    id: str
    revived: bool
    restored: int
    superseded: int
    lost: int
    expired: int
    withdrawn: int


class Undone(msgspec.Struct):
    removal: str
    done: bool
    flows: list[RestoredFlow]
    original: bool


class PastFlow(msgspec.Struct):
    flow: dict[str, Any]
    rate: str | None
    has_frames: bool


def cause_of(request: Request, removal: str | None) -> Cause:
    return Cause(removal or "", caller_of(request.scope))


def undo_headers(request: Request) -> dict[str, str]:
    """For the reply to a removal. Call it before removing, so that the time is never too late."""
    return {"undo-until": _until(time.time(), context_of(request.scope).services.settings.gc_grace)}


def _until(removed: float, grace: float) -> str:
    return date_time(removed + min(grace, LONGEST_GRACE))


@router.get("/flows/{flow_id}/history", summary="List a flow's removals", responses=gives_json(History))
async def get_history(
    request: Request, flow_id: str, services: TheServices, limit: paging.Limit = paging.DEFAULT_LIMIT
) -> Response:
    lineages = await open_with_tracks(services.flows, parsing.flow_id(flow_id))
    grace = min(services.settings.gc_grace, LONGEST_GRACE)
    removals = [
        Removal(
            one.last.id,
            date_time(one.last.time),
            "flow" if one.is_flow else "replacement" if one.last.replacements else "frames",
            one.last.by,
            one.flow_ids,
            one.frames,
            one.size,
            str(TimeRange.from_ns(*(one.stretch or (0, 0)))),
            one.is_undone,
            _until(one.first_time, grace),
        )
        for one in await list_removals(lineages, paging.limit_for(request, limit))
    ]
    return json_response(History(grace, removals))


@router.post(
    "/flows/{flow_id}/undo",
    summary="Put back what a removal took",
    responses=gives_json(Undone) | {202: {"description": "There is more to do: send the same request again"}},
)
async def undo(
    request: Request,
    flow_id: str,
    services: TheServices,
    removal: RemovalId = None,
    drop_retention: bool = False,
    idempotency_key: Annotated[str, Header(max_length=128)] = "",
) -> Response:
    undoing = Undoing(
        services.flows,
        services.flow_documents,
        services.references,
        caller_of(request.scope),
        idempotency_key,
        drop_retention,
        may_delete(request.scope),
    )
    undone = await undoing.run(parsing.flow_id(flow_id), removal, services.settings.delete_timeout)
    flows = [
        RestoredFlow(id_, one.is_revived, one.restored, one.superseded, one.lost, one.expired, one.withdrawn)
        for id_, one in undone.flows.items()
    ]
    return json_response(
        Undone(undone.removal_id, undone.is_done, flows, undone.has_original), 200 if undone.is_done else 202
    )


@router.get("/flows/{flow_id}/past", summary="Get a flow as it was at a time", responses=gives_json(PastFlow))
async def get_past(flow_id: str, services: TheServices, as_of: str, timerange: str = "_") -> Response:
    start, end = parsing.bounds(timerange)
    past = await open_past(services.flows, parsing.flow_id(flow_id), parsing.past_time("as_of", as_of))
    has_frames = bool(await Timeline(past.rows).first_frames(start, end, 1))
    head, document = await read_head(past.rows, flow_id), await read_document(past.rows, flow_id)
    return json_response(PastFlow(document, head.rate_text, has_frames))


@router.get("/deleted-flows", summary="List the deleted flows that can come back")
async def list_deleted_flows(
    request: Request,
    services: TheServices,
    id: str | None = None,
    label: str | None = None,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    labelled = Selection({"label": label})

    async def shown(record: Record) -> Document | None:
        if id is None and original_of(record.document):
            return None
        if not labelled.admits(record.document) or await services.catalogue.flow(record.id):
            return None
        deleted = await deleted_flows(services.flows, record.id)
        if not deleted or deleted[0].record.incarnation != record.incarnation:
            return None
        removal = deleted[0].removal
        return record.document | {
            "deleted": date_time(removal.time),
            "undo_until": _until(removal.time, services.settings.gc_grace),
            "frames": removal.frames,
            "bytes": removal.size,
            "timerange": str(TimeRange.from_ns(removal.start, removal.end)),
        }

    async def show(records: list[Record]) -> list[Document | None]:
        return [await shown(record) for record in records]

    flow_id = None if id is None else parsing.flow_id(id)
    after = paging.place(page, "deleted/[0-9a-f-]{36}/[0-9a-f]{16}")
    records: AsyncIterator[list[tuple[str, Record]]] = services.catalogue.deleted(flow_id, after)
    return await paging.page_of(request, records, limit, show=show)
