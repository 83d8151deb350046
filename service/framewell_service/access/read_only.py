"""Refuses every request that would change a copy of a store, before any of its bytes are taken."""

from starlette.types import ASGIApp, Receive, Scope, Send

from framewell_service.access.principal import READ
from framewell_service.access.rules import Need, need_of
from framewell_service.error_reply import error_response
from framewell_service.errors import store_is_copy

_READING = Need((READ,))


class ReadOnlyCopy:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope.get("method", "GET")
        only_reads = method in ("GET", "HEAD", "OPTIONS") or need_of(method, scope["path"]) == _READING
        app = self._app if only_reads else error_response(store_is_copy())
        await app(scope, receive, send)
