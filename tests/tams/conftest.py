import pytest

from tests.servers import Service
from tests.tams import client
from tests.tams.receiver import Receiver
from tests.tams.spec import Spec

SETTINGS = {"FRAMEWELL_DELETE_TIMEOUT": 0}


@pytest.fixture(scope="session")
def spec(shared_dir):
    return Spec(shared_dir / "tams-8.2")


@pytest.fixture(scope="session")
def tams_service():
    """Apart from the shared one, which must not have webhooks."""
    with Service(workers=2, env=SETTINGS) as running:
        yield running


@pytest.fixture
def tams(tams_service, spec):
    return client.Tams(tams_service, spec)


@pytest.fixture
def own_tams(start_service, own_redis, spec):
    """On an instance and a Redis that the test may kill or empty."""
    return client.Tams(start_service(redis=own_redis, env=SETTINGS), spec)


@pytest.fixture
def flow(tams):
    return tams.create(client.video())


@pytest.fixture
def new_receiver(spec):
    """Starts a receiver, and registers it with the given fields."""
    started = []

    def start(tams, **fields):
        started.append(receiver := Receiver(spec))
        receiver.register(tams, **fields)
        return receiver

    yield start
    for receiver in started:
        receiver.close()
