"""The ASGI application."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from framewell_service.access import Guard, ReadOnlyCopy, add_docs
from framewell_service.access.links import Links
from framewell_service.access.sign_in import SignIn
from framewell_service.api import caller, health, snapshots, status, viewer
from framewell_service.api.context import Context
from framewell_service.api.errors import install_error_handlers
from framewell_service.api.exchange import RawRouter, described
from framewell_service.api.files import hls, link_page, links, movie, original, pictures, tables
from framewell_service.api.frames import (
    batch,
    bulk,
    frame,
    frame_index,
    history,
    media,
    replacements,
    stream_in,
    stream_out,
    uploads,
)
from framewell_service.api.memory import BoundedJson, reserve_for_a_document
from framewell_service.api.openapi import complete_document
from framewell_service.api.tams import flows, objects, segments, service, sources, webhooks
from framewell_service.errors import CannotStart
from framewell_service.maintenance.copy.promotion import promote
from framewell_service.maintenance.status.reading import read_status
from framewell_service.maintenance.upkeep import upkeep
from framewell_service.services import Services, open_services
from framewell_service.settings import Settings
from framewell_service.telemetry import FASTAPI_TELEMETRY_OFF, Observed, add_metrics, announce

RAW_ROUTES = [
    *frame.routes,
    *stream_in.routes,
    *stream_out.routes,
    *media.routes,
    *original.routes,
    *pictures.routes,
    *movie.routes,
    *hls.routes,
    *tables.routes,
    *frame_index.routes,
    *link_page.routes,
]
DOCUMENT_ROUTERS = [flows.router, sources.router, objects.router, service.router, webhooks.router]
ROUTERS = [
    batch.router,
    bulk.router,
    frame_index.router,
    history.router,
    links.router,
    uploads.router,
    replacements.router,
    segments.router,
    snapshots.router,
    *DOCUMENT_ROUTERS,
    caller.router,
    health.router,
    status.router,
    viewer.router,
]


class Application:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._services: Services | None = None
        self.api = FastAPI(
            title="Framewell",
            version=version("framewell"),
            lifespan=self._lifespan,
            redirect_slashes=False,
            docs_url=None,
            redoc_url=None,
            telemetry=FASTAPI_TELEMETRY_OFF,
        )
        for router in [*ROUTERS, described(RAW_ROUTES)]:
            reserving = [Depends(reserve_for_a_document)] if router in DOCUMENT_ROUTERS else []
            self.api.include_router(router, dependencies=reserving)
        add_metrics(self.api)
        add_docs(self.api)
        install_error_handlers(self.api)
        complete_document(self.api)
        self._routes: ASGIApp = RawRouter(RAW_ROUTES, BoundedJson(self.api))
        self.guard = Guard(self._routes, settings)
        self.observed = Observed(self.guard)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.observed(scope, receive, send)

    def begin_drain(self) -> None:
        """Fail readiness and send followers elsewhere. Other work in flight runs to its end."""
        if self._services:
            self._services.begin_drain()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[dict[str, Any]]:
        # A worker that is replaced while the disk is away must not make a new store in its place.
        async with open_services(self._settings, create=False) as services, upkeep(services):
            self._services = services
            if services.root.is_copy:
                self.guard = Guard(ReadOnlyCopy(self._routes), self._settings)
                self.observed = Observed(self.guard)
            yield {
                "context": Context(services, read_status),
                "links": Links(services.catalogue),
                "sign_in": SignIn(self._settings),
            }


def create_app(settings: Settings) -> Application:
    return Application(settings)


async def preflight(settings: Settings) -> None:
    """Raise `CannotStart` now, once, for what would otherwise stop every worker."""
    if settings.promote:
        await promote(settings)
    async with open_services(settings) as services:
        if settings.mirror and services.root.is_copy:
            raise CannotStart(
                "A copy that is read-only takes no --mirror. Add --promote, or run `framewell copy`."
            )
        if settings.mirror == settings.store:
            raise CannotStart("--mirror names the store itself. Give it a second place.")
        if services.root.is_copy:
            announce(settings, f"{services.store.url} is a copy, and is served read-only until --promote.")
