"""Runs scripts wherever their keys live, and turns every failure of Redis into Unavailable."""

import asyncio
import functools
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry import trace
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    MovedError,
    NoScriptError,
    ReadOnlyError,
    ResponseError,
)

from framewell_service.errors import CannotStart, Unavailable
from framewell_service.index.connection.pipeline import Disconnected, Pipeline
from framewell_service.index.connection.subscriber import Subscriber
from framewell_service.index.connection.topology import Topology, Unreachable
from framewell_service.index.connection.url import Address, RedisUrl, parse_url

_MEMORY = """
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then return false end
return {string.match(info, 'used_memory:(%d+)') or '0', string.match(info, 'maxmemory:(%d+)') or '0'}
"""
_TRIES = 4
_WARNING_SECONDS = 10
_log = logging.getLogger("framewell.redis")
_tracer = trace.get_tracer("framewell.redis")


@functools.lru_cache(maxsize=256)
def _digest(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


class RedisConnection:
    """Holds one socket to each primary that it uses, and one more for all subscriptions."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._topology = Topology(url)
        self._pipelines: dict[Address, Pipeline] = {}
        self._subscriber = Subscriber(url, self._topology)
        self._next_warning = 0.0

    async def run(self, script: str, keys: Sequence[str], args: Sequence[bytes | str | int]) -> Any:
        """The script's reply. After a lost connection it runs again, so it must be safe to repeat.

        `keys` names every key that it touches, and they share a hash tag: clusters and proxies route by them.
        """
        try:
            if not trace.get_current_span().is_recording():
                return await self._evaluate(script, keys, args)
            attributes = {"db.system.name": "redis", "db.operation.name": "EVALSHA"}
            with _tracer.start_as_current_span("redis EVALSHA", None, trace.SpanKind.CLIENT, attributes):
                return await self._evaluate(script, keys, args)
        except (Unreachable, ResponseError) as failure:
            raise self._unavailable(failure) from None

    async def memory(self) -> list[tuple[int, int]]:
        """The bytes that each primary uses, and its limit or 0. Empty if this user may not run INFO."""
        try:
            keys = await self._topology.key_for_each_primary()
        except Unreachable as failure:
            raise self._unavailable(failure) from None
        replies = [await self.run(_MEMORY, [key], []) for key in keys]
        return [(int(used), int(limit)) for used, limit in filter(None, replies)]

    def subscribe(self, channel: str, on_message: Callable[[bytes], None]) -> Callable[[], None]:
        """Starts listening soon, and returns the function that stops it. Messages may be lost."""
        return self._subscriber.subscribe(channel.encode(), on_message)

    async def close(self) -> None:
        await self._subscriber.close()
        await self._topology.close()
        for pipeline in list(self._pipelines.values()):
            pipeline.close()
            await asyncio.wait([pipeline.task])

    async def _evaluate(self, script: str, keys: Sequence[str], args: Sequence[bytes | str | int]) -> Any:
        verb, body = "EVALSHA", _digest(script)
        importing: Address | None = None
        tries = _TRIES
        while True:
            tries -= 1
            address = importing or await self._topology.primary(keys[0] if keys else None)
            pipeline = self._pipeline(address)
            if importing:
                # A node serves a slot that is still moving to it only after ASKING. Its reply is dropped.
                pipeline.call("ASKING").cancel()
            try:
                return await pipeline.call(verb, body, len(keys), *keys, *args)
            except (ResponseError, Disconnected) as failure:
                if not tries:
                    raise
                if isinstance(failure, NoScriptError):
                    verb, body = "EVAL", script
                    continue
                importing = None
                if isinstance(failure, MovedError):
                    self._topology.mark_stale(address)
                elif isinstance(failure, AskError):
                    importing = Address(failure.host or address.host, failure.port)
                elif _is_read_only(failure):
                    # The primary has become a replica. Reconnecting also follows a DNS name that has moved.
                    pipeline.close()
                elif not isinstance(failure, Disconnected):
                    raise

    def _unavailable(self, failure: Exception) -> Unavailable:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _WARNING_SECONDS
            _log.warning("Redis is unavailable (%s).", failure)
        return Unavailable(f"Redis is unavailable ({failure}). Try again shortly.")

    def _pipeline(self, address: Address) -> Pipeline:
        pipeline = self._pipelines.get(address)
        if pipeline is None or not pipeline.is_open:
            self._pipelines = {known: other for known, other in self._pipelines.items() if other.is_open}
            pipeline = self._pipelines[address] = Pipeline(self._url, address, self._topology.mark_stale)
        return pipeline


def _is_read_only(failure: Exception) -> bool:
    """Redis 6 wraps the error: "ERR Error running script (...): -READONLY You can't write against..."."""
    return isinstance(failure, ReadOnlyError) or "-READONLY " in str(failure)


def _cure(failure: Exception) -> str:
    text = str(failure).lower()
    if "certificate" in text:
        return "Name its CA file with ?ssl_ca_certs=FILE, and use a host name that its certificate holds."
    if "password" in text or "auth" in text:
        return "Check the user and password in the URL (for the sentinels, ?sentinel_password=)."
    if "permission" in text:
        return "Allow this user the commands and keys that docs/redis.md lists."
    return "Check --redis, that Redis is running, and whether it needs TLS (rediss://)."


async def connect(url: str) -> RedisConnection:
    """Runs a script on every primary first, so that a wrong URL or a missing permission stops the start."""
    parsed = parse_url(url)
    connection = RedisConnection(parsed)
    try:
        for key in await connection._topology.key_for_each_primary():
            # Keys of two slots reveal a cluster's node, which as a single server would fail some flows.
            await connection._evaluate("return 1", [key] if parsed.cluster else [key, "framewell:{a}"], [])
    except BaseException as failure:
        await connection.close()
        if isinstance(failure, ClusterCrossSlotError):
            message = f"Redis at {parsed.addresses[0]} is part of a cluster. Use a redis+cluster:// URL."
            raise CannotStart(message) from None
        if isinstance(failure, Unreachable | ResponseError):
            raise CannotStart(f"Cannot use Redis ({failure}). {_cure(failure)}") from None
        raise
    return connection
