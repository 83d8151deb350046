"""Scripts and pub/sub on Redis, whether it is one server, a Sentinel group or a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

__all__ = ["Connection", "connect"]


class Connection(Protocol):
    """`client.RedisConnection` has the details."""

    async def run(self, script: str, keys: Sequence[str], args: Sequence[bytes | str | int]) -> Any: ...

    async def memory(self) -> list[tuple[int, int]]: ...

    def subscribe(self, channel: str, on_message: Callable[[bytes], None]) -> Callable[[], None]: ...

    async def close(self) -> None: ...


async def connect(url: str) -> Connection:
    # redis-py is slow to import, and `copy`, `gc` and `scrub` mostly run without it.
    from framewell_service.index.connection import client

    return await client.connect(url)
