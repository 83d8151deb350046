"""Which primary holds a key: the URL's only server, or the one that the sentinels or the cluster name."""

import asyncio
import random
from typing import Any

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.cluster import ClusterNode, NodesManager
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from framewell_service.index.connection.url import Address, Login, RedisUrl

TIMEOUT_SECONDS = 1.5
"""A server that is silent for this long counts as down."""

CLIENT_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException, OSError, UnicodeError)
"""What redis-py raises. UnicodeError comes from a host name that DNS cannot hold."""


class Unreachable(Exception):
    def __init__(self, address: Address, cause: BaseException | str) -> None:
        if isinstance(cause, exceptions.TimeoutError):
            cause = "no answer"
        super().__init__(f"{address}: {' '.join(str(cause).split()).rstrip('.')}")
        self.address = address


class Topology:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._is_fixed = not (url.cluster or url.master_name)
        self._primaries = list(url.addresses) if self._is_fixed else []
        """One address; on a cluster, one for each hash slot. Empty until the first lookup."""
        self._stale: set[Address] = set()
        self._lookup: asyncio.Task[None] | None = None

    async def primary(self, key: str | None) -> Address:
        """The primary that holds `key`; with no key, any primary."""
        index = 0
        if self._url.cluster:
            index = key_slot(key.encode()) if key else random.randrange(REDIS_CLUSTER_HASH_SLOTS)
        if not self._primaries or self._primaries[index] in self._stale:
            if self._lookup is None or self._lookup.done():
                self._lookup = asyncio.create_task(self._look_up())
                # Reads the exception, which asyncio would log if every caller had been cancelled.
                self._lookup.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._lookup)
        return self._primaries[index]

    async def key_for_each_primary(self) -> list[str]:
        await self.primary(None)
        primaries, keys, number = self._primaries, dict[Address, str](), 0
        wanted = len(set(primaries))
        while len(keys) < wanted:
            key, number = f"framewell:{{{number}}}", number + 1
            keys[primaries[key_slot(key.encode()) % len(primaries)]] = key
        return list(keys.values())

    def mark_stale(self, address: Address) -> None:
        """The server failed or redirected us, so the next call for one of its keys looks the primary up."""
        if not self._is_fixed:
            self._stale.add(address)

    async def close(self) -> None:
        if self._lookup:
            self._lookup.cancel()
            await asyncio.wait([self._lookup])

    async def _look_up(self) -> None:
        """Asks every node at once. redis-py asks in turn, and would wait out each one that hangs."""
        nodes = {*self._url.addresses, *(self._primaries if self._url.cluster else ())}
        ask = self._ask_cluster if self._url.cluster else self._ask_sentinel
        tasks = [asyncio.create_task(ask(node)) for node in nodes]
        failures: list[Unreachable] = []
        try:
            for answer in asyncio.as_completed(tasks):
                try:
                    self._primaries, self._stale = await answer, set()
                    return
                except Unreachable as failure:
                    failures.append(failure)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self._url.cluster or not self._primaries or any(each.address not in nodes for each in failures):
            raise failures[-1]
        # No sentinel answers, but the last primary may still be one. If it is replaced, it says READONLY.
        await self._check_role(self._primaries[0])
        self._stale = set()

    async def _ask_sentinel(self, sentinel: Address) -> list[Address]:
        # Not Sentinel.discover_master, which trusts a sentinel that was cut off and names the old primary.
        name = self._url.master_name or ""
        command = "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name
        found = await self._ask(sentinel, self._url.sentinel_login, *command)
        if not found:
            raise Unreachable(sentinel, f"this sentinel knows no master named {name!r}")
        primary = Address(found[0].decode(), int(found[1]))
        await self._check_role(primary)
        return [primary]

    async def _check_role(self, primary: Address) -> None:
        if (await self._ask(primary, self._url.login, "ROLE"))[0] != b"master":
            raise Unreachable(primary, "a failover is under way")

    async def _ask(self, address: Address, login: Login, *command: str) -> Any:
        pool = ConnectionPool(**self._url.options(address, login, TIMEOUT_SECONDS))
        try:
            async with Redis.from_pool(pool) as server:
                return await server.execute_command(*command)  # type: ignore[no-untyped-call]
        except CLIENT_ERRORS as error:
            raise Unreachable(address, error) from None

    async def _ask_cluster(self, address: Address) -> list[Address]:
        options = self._url.options(address, timeout=TIMEOUT_SECONDS)
        cluster = NodesManager([ClusterNode(**options)], True, {}, dynamic_startup_nodes=False)
        try:
            await cluster.initialize()
        except CLIENT_ERRORS as error:
            raise Unreachable(address, _first_cause(error)) from None
        finally:
            await cluster.aclose("startup_nodes")
        addresses = {name: Address(node.host, int(node.port)) for name, node in cluster.nodes_cache.items()}
        return [addresses[cluster.slots_cache[slot][0].name] for slot in range(REDIS_CLUSTER_HASH_SLOTS)]


def _first_cause(error: BaseException) -> BaseException:
    """redis-py reports any refusal by a node as "Cluster mode is not enabled", even a missing permission."""
    cause = error.__cause__ or error.__context__
    return _first_cause(cause) if cause and isinstance(error, exceptions.RedisClusterException) else error
