"""The state of the whole store."""

from fastapi import APIRouter, Request, Response

from framewell_service.api.body import json_response
from framewell_service.api.context import context_of
from framewell_service.api.openapi import gives_json
from framewell_service.status import Status

router = APIRouter(tags=["Health"])


@router.get(
    "/status", summary="Totals, gc, scrub, damage, the mirror and Redis", responses=gives_json(Status)
)
async def get_status(request: Request) -> Response:
    context = context_of(request.scope)
    return json_response(await context.read_status(context.services))
