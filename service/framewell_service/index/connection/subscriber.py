"""Every subscription of a process, on one redis-py PubSub. What is published while it reconnects is lost."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable

from redis.asyncio import ConnectionPool
from redis.asyncio.client import PubSub

from framewell_service.beat import next_beat
from framewell_service.index.connection.topology import CLIENT_ERRORS, TIMEOUT_SECONDS, Topology, Unreachable
from framewell_service.index.connection.url import Address, RedisUrl

_PING_SECONDS = 2.0
_RECONNECT_SECONDS = 0.5


class Subscriber:
    def __init__(self, url: RedisUrl, topology: Topology) -> None:
        self._url = url
        self._topology = topology
        self._listeners: dict[bytes, dict[object, Callable[[bytes], None]]] = {}
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False

    def subscribe(self, channel: bytes, on_message: Callable[[bytes], None]) -> Callable[[], None]:
        token = object()
        listeners = self._listeners.setdefault(channel, {})
        listeners[token] = on_message
        self._changed.set()
        if self._task is None:
            # An empty context, or the task would keep the first caller's trace alive.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())

        def unsubscribe() -> None:
            if listeners.pop(token, None) and not listeners:
                del self._listeners[channel]
                self._changed.set()

        return unsubscribe

    async def close(self) -> None:
        # Cancelling is not enough: a TaskGroup drops a cancellation that comes together with a failure.
        self._is_closed = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while not self._is_closed:
            # Any primary will do: a cluster passes each message to all of its nodes.
            with contextlib.suppress(Unreachable):
                await self._listen(await self._topology.primary(None))
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _listen(self, address: Address) -> None:
        """Returns when the connection fails, or a ping gets no answer."""
        try:
            async with PubSub(ConnectionPool(**self._url.options(address))) as pubsub:
                async with asyncio.timeout(_PING_SECONDS + TIMEOUT_SECONDS):
                    await pubsub.connect()  # type: ignore[no-untyped-call]
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._subscribe_and_ping(pubsub))
                    await self._deliver(pubsub)
        except* CLIENT_ERRORS:
            self._topology.mark_stale(address)

    async def _subscribe_and_ping(self, pubsub: PubSub) -> None:
        subscribed: set[bytes] = set()
        while True:
            self._changed.clear()
            wanted = set(self._listeners)
            if added := wanted - subscribed:
                await pubsub.subscribe(*added)
            if removed := subscribed - wanted:
                await pubsub.unsubscribe(*removed)
            if wanted == subscribed:
                await pubsub.ping()
            subscribed = wanted
            await next_beat(_PING_SECONDS, or_when=self._changed)

    async def _deliver(self, pubsub: PubSub) -> None:
        while message := await pubsub.get_message(timeout=_PING_SECONDS + TIMEOUT_SECONDS):
            if message["type"] == "message":
                for listener in self._listeners.get(message["channel"], {}).values():
                    # Called by the loop, so that a listener that raises cannot end the connection.
                    asyncio.get_running_loop().call_soon(listener, message["data"])
        raise TimeoutError
