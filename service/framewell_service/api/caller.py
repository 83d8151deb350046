"""Who the request's token stands for, so that a page can offer only what would be allowed."""

import msgspec
from fastapi import APIRouter, Request, Response

from framewell_service.access.principal import WRITE, Principal
from framewell_service.api.body import json_response
from framewell_service.api.context import TheServices
from framewell_service.api.openapi import gives_json

router = APIRouter(tags=["Health"])


class Caller(msgspec.Struct):
    name: str | None
    may_write: bool
    max_link_lifetime: int


@router.get("/caller", summary="The token's name, and what it may do", responses=gives_json(Caller))
async def get_caller(request: Request, services: TheServices) -> Response:
    caller: Principal | None = request.state.caller
    may_write = not services.root.is_copy and (caller is None or caller.may(WRITE))
    shown = Caller(caller.name if caller else None, may_write, services.settings.max_link_lifetime)
    return json_response(shown, headers={"cache-control": "no-store"})
