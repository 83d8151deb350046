"""The logs that requests have found damaged. Each log's floor has the truth, but floors have no index."""

from contextlib import suppress
from typing import Any

from framewell_service.errors import Unavailable
from framewell_service.index.connection import Connection

_MOST_LISTED = 1000


class DamageReports:
    """A set in Redis. If it is lost, the next request that meets the damage reports it again."""

    def __init__(self, redis: Connection | None, namespace: str) -> None:
        self._redis = redis
        self._key = f"framewell:{{{namespace}}}:damaged"

    async def add(self, log: str) -> None:
        await self._call("SADD", log)

    async def remove(self, log: str) -> None:
        await self._call("SREM", log)

    async def logs(self) -> list[str]:
        return [log.decode() for log in await self._call("SRANDMEMBER", _MOST_LISTED) or ()]

    async def _call(self, command: str, argument: str | int) -> Any:
        with suppress(Unavailable):
            if self._redis:
                return await self._redis.run(
                    f"return redis.call('{command}', KEYS[1], ARGV[1])", [self._key], [argument]
                )
        return None
