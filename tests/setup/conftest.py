from functools import partial

import pytest

from tests.servers.service import SERVE


@pytest.fixture
def start_service(start_service):
    """These tests are about the processes themselves, so they start them as a user would."""
    return partial(start_service, command=SERVE)
