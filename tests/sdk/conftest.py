import contextlib

import pytest

from framewell import Client
from tests.servers.relay import Relay

ROUTES = ["folder-auto", "folder-direct", "folder-proxy", "s3-auto", "s3-direct", "s3-proxy"]


@pytest.fixture(params=ROUTES)
def routed(request):
    """A client for each way that bytes can travel."""
    kind, transfer = request.param.split("-")
    service = request.getfixturevalue("service" if kind == "folder" else "s3_service")
    with Client(service.url, transfer=transfer) as client:
        yield client


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


@pytest.fixture
def flow(client):
    return client.create_flow(rate=25)


@pytest.fixture
def relay(service):
    """In front of the folder service."""
    with contextlib.closing(Relay(service.url)) as relay:
        yield relay
