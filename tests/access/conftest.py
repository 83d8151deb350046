import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from framewell_service.app import RAW_ROUTES, create_app
from framewell_service.settings import Settings
from tests.access.projects import Projects
from tests.access.tokens import ABSENT, GUARDED
from tests.servers import Service


@pytest.fixture(scope="session")
def guarded():
    with Service(env=GUARDED) as service:
        yield service


@pytest.fixture
def http(guarded):
    with httpx.Client(base_url=guarded.url, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def routes():
    """Each as its method, its name and a path that reaches it."""
    with pytest.MonkeyPatch.context() as patch:
        # Or this process would get the service's global providers.
        patch.setattr("framewell_service.telemetry.observed.start_providers", lambda: None)
        api = create_app(Settings()).api
    found = {(route.method, route.path) for route in RAW_ROUTES}
    for route in iter_route_contexts(api.routes):
        # A mount has no methods of its own.
        found |= {
            (method, route.path)
            for method in getattr(route, "methods", None) or ("GET", "POST", "PUT", "DELETE")
        }
    assert {("POST", "/flows"), ("GET", "/docs"), ("GET", "/metrics"), ("PUT", "/media/{token}")} <= found
    return [(method, f"{method} {path}", re.sub(r"\{.*?\}", ABSENT, path)) for method, path in sorted(found)]


@pytest.fixture(scope="session")
def projects():
    with Projects() as running:
        yield running
