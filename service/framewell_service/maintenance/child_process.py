"""Upkeep that gets a process of its own. The child ends when its input is closed, and so with its parent."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from framewell_service.settings import Settings

_SET_BY_FLAGS = ("store", "mirror", "part_size", "concurrency", "gc_grace", "upkeep_interval")


@asynccontextmanager
async def child_process(module: str, settings: Settings) -> AsyncIterator[asyncio.subprocess.Process]:
    """It takes its settings from the environment, and its output is a pipe."""
    assert settings.redis
    passed = {f"FRAMEWELL_{name.upper()}": getattr(settings, name) for name in _SET_BY_FLAGS}
    passed["FRAMEWELL_REDIS"] = settings.redis.get_secret_value()
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module),
        env={**os.environ, **{name: str(value) for name, value in passed.items() if value is not None}},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    assert child.stdin
    try:
        yield child
    finally:
        child.stdin.close()
        await child.wait()


def end_with_parent() -> None:
    """Called by the child."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
