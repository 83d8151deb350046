"""What handlers share within a process: the services, and the limits on what is open at once."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, Request
from starlette.types import Scope

from framewell_service.access.principal import Principal
from framewell_service.api import parsing
from framewell_service.api.reservations import Reservations
from framewell_service.catalogue.reach import Reach
from framewell_service.errors import Unavailable
from framewell_service.files.movie import Movies
from framewell_service.files.plans import Plans
from framewell_service.remuxing.tracks import split_track_id
from framewell_service.services import Services
from framewell_service.status import Status
from framewell_service.timeline.flow import Flow


class ConcurrencyLimit:
    def __init__(self, most: int, what: str) -> None:
        self._left = most
        self._refusal = f"This instance is at its limit of {most} {what}. Try again in a moment."

    @contextmanager
    def holding(self) -> Iterator[None]:
        if not self._left:
            raise Unavailable(self._refusal)
        self._left -= 1
        try:
            yield
        finally:
            self._left += 1


class Context:
    def __init__(self, services: Services, read_status: Callable[[Services], Awaitable[Status]]) -> None:
        self.services = services
        self.read_status = read_status
        self.streams = ConcurrencyLimit(services.settings.max_streams, "open streams (FRAMEWELL_MAX_STREAMS)")
        self.reservations = Reservations(services.transfer.budget)
        self.plans = Plans(services.settings.max_file_frames)
        self.movies = Movies(self.plans, services.reader)
        self._limited = lru_cache(1024)(self._of_classes)

    def of_caller(self, caller: Principal | None) -> "Context":
        """Every route gets its services here, so a token with classes keeps to them in every route."""
        return self if caller is None or caller.classes is None else self._limited(caller.classes)

    def _of_classes(self, classes: frozenset[str]) -> "Context":
        limited = copy.copy(self)
        limited.services = self.services.limited_to(Reach(classes))
        return limited


def context_of(scope: Scope) -> Context:
    state = scope["state"]
    context: Context = state["context"]
    return context.of_caller(state.get("caller"))


def base_url(scope: Scope) -> str:
    """How the client reaches this service, for the URLs that it is given."""
    if public := context_of(scope).services.settings.public_url:
        return public.rstrip("/")
    host = next((value for name, value in scope["headers"] if name == b"host"), b"localhost")
    return f"{scope['scheme']}://{host.decode('latin-1')}{scope.get('root_path', '')}"


def caller_of(scope: Scope) -> str | None:
    """The name on the request's token. None where there is no authentication."""
    caller = scope["state"].get("caller")
    return caller.name if caller else None


async def _services(request: Request) -> Services:
    return context_of(request.scope).services


async def _flow(request: Request, flow_id: str) -> Flow:
    return await context_of(request.scope).services.flows.open(parsing.flow_id(flow_id))


async def open_track(services: Services, text: str) -> Flow:
    """A flow, or a remuxed track of one. Only for the routes that read frames."""
    flow_id, name = split_track_id(text)
    if name:
        return await services.remuxed.open(parsing.flow_id(flow_id), name)
    return await services.flows.open(parsing.flow_id(flow_id))


async def _track(request: Request, flow_id: str) -> Flow:
    return await open_track(context_of(request.scope).services, flow_id)


TheServices = Annotated[Services, Depends(_services)]
TheFlow = Annotated[Flow, Depends(_flow)]
TheTrack = Annotated[Flow, Depends(_track)]
