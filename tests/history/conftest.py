import pytest

from tests.cli.conftest import framewell
from tests.sdk.conftest import client, relay
from tests.servers import Service

__all__ = ["client", "framewell", "relay"]


@pytest.fixture(scope="package")
def service():
    """It applies no retention by itself, and answers an undo after one commit, as it would a long one."""
    with Service(env={"FRAMEWELL_UPKEEP_INTERVAL": 0, "FRAMEWELL_DELETE_TIMEOUT": 0}) as running:
        yield running
