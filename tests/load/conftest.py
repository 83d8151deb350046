import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.forked import Forked, can_fork


@pytest.fixture(autouse=True)
def _restore_sigterm():
    """`framewell bench` takes it over, and runs inside this process."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def forked_services(monkeypatch):
    """A rig's services start as the tests' own do, without waiting for their imports."""

    class Popen(subprocess.Popen):
        def __new__(cls, args, *_, **options):
            if list(args[:4]) != [sys.executable, "-m", "framewell", "serve"] or not can_fork(options["env"]):
                return super().__new__(cls)
            log = Path(options["stdout"].name)
            return Forked(args, options["env"], options["cwd"], log, log)

    monkeypatch.setattr(subprocess, "Popen", Popen)
