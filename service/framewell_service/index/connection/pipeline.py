"""One redis-py connection, shared by every caller in the process, with their commands pipelined.

redis-py's own client takes a connection from a pool for each command. With it, the benchmark row
`folder-get-100kb` is 17% slower, and the service spends 29% more processor time on a request.

Redis replies in the order of the commands, so each reply goes to the oldest future in a queue. A cancelled
caller's future stays in the queue, and its reply is dropped instead of reaching the next caller.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.exceptions import ResponseError

from framewell_service.index.connection.topology import CLIENT_ERRORS, TIMEOUT_SECONDS, Unreachable
from framewell_service.index.connection.url import Address, RedisUrl

_TICK_SECONDS = 0.25
_SLOWEST_BYTES_PER_SECOND = 2_000_000
_QUIET_TURNS, _ENOUGH_COMMANDS, _LONGEST_GATHERING = 6, 16, 0.01
"""A batch leaves once so many turns of the event loop have added nothing, or at this size, or this age."""


class Disconnected(Unreachable):
    """A connection that had worked was closed, so a new one is worth trying at once."""


class Pipeline:
    def __init__(self, url: RedisUrl, address: Address, on_close: Callable[[Address], None]) -> None:
        self._address = address
        self._on_close = on_close
        self._connection = ConnectionPool(**url.options(address)).make_connection()  # type: ignore[no-untyped-call]
        self._unsent: list[bytes] = []
        self._has_unsent = asyncio.Event()
        self._was_called = asyncio.Event()
        self._waiting: deque[tuple[asyncio.Future[Any], int]] = deque()
        """The future and the size in bytes of each command that has no reply yet."""
        self._replies = 0
        self.is_open = True
        # An empty context, or the task would keep the first caller's trace alive.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    def call(self, *command: bytes | str | int) -> asyncio.Future[Any]:
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        reply = self.task.get_loop().create_future()
        self._waiting.append((reply, len(packed)))
        self._unsent.append(packed)
        self._has_unsent.set()
        self._was_called.set()
        return reply

    def close(self, failure: Unreachable | None = None) -> None:
        if self.is_open:
            self._fail(failure or Disconnected(self._address, "the connection was closed"))
            self.task.cancel()

    def _fail(self, failure: Unreachable) -> None:
        """Takes no more commands, and fails those that have no reply yet."""
        if self.is_open:
            self.is_open = False
            self._on_close(self._address)
            for reply, _ in self._waiting:
                if not reply.done():
                    reply.set_exception(failure)
            self._waiting.clear()
            self._unsent.clear()

    async def _run(self) -> None:
        watchdog = asyncio.create_task(self._close_when_silent())
        try:
            await self._connection.connect()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._send())
                await self._receive()
        except* CLIENT_ERRORS as errors:
            lost = Disconnected(self._address, "the connection was lost")
            self._fail(lost if self._replies else Unreachable(self._address, errors.exceptions[0]))
        finally:
            watchdog.cancel()
            self._fail(Disconnected(self._address, "the connection was closed"))
            await self._connection.disconnect(nowait=True)

    async def _send(self) -> None:
        was_shared = False
        while await self._has_unsent.wait():
            if was_shared or len(self._waiting) > 1:
                await self._let_others_join()
            # If the socket has closed, redis-py would open another, whose replies would not match the queue.
            if not self._connection.is_connected:
                return
            self._has_unsent.clear()
            batch, self._unsent = self._unsent, []
            was_shared = len(batch) > 1
            await self._connection.send_packed_command(batch, check_health=False)
            batch.clear()

    async def _let_others_join(self) -> None:
        """Each write wakes Redis, which costs more than a command does."""
        count, quiet, deadline = len(self._unsent), 0, time.monotonic() + _LONGEST_GATHERING
        while quiet < _QUIET_TURNS and count < _ENOUGH_COMMANDS and time.monotonic() < deadline:
            await asyncio.sleep(0)
            count, quiet = len(self._unsent), quiet + 1 if len(self._unsent) == count else 0

    async def _receive(self) -> None:
        while True:
            try:
                result = await self._connection.read_response()
            except ResponseError as error:
                result = error
            self._replies += 1
            reply, _ = self._waiting.popleft()
            if reply.done():
                continue
            if isinstance(result, ResponseError):
                reply.set_exception(result)
            else:
                reply.set_result(result)

    async def _close_when_silent(self) -> None:
        """Counts ticks, not clock time, so that a stall of this process is not blamed on Redis."""
        replies, silent_seconds = self._replies, 0.0
        while True:
            if not self._waiting:
                self._was_called.clear()
                await self._was_called.wait()
                replies = self._replies
            was_waiting = bool(self._waiting)
            await asyncio.sleep(_TICK_SECONDS)
            if not (was_waiting and self._waiting) or replies != self._replies:
                replies, silent_seconds = self._replies, 0.0
                continue
            silent_seconds += _TICK_SECONDS
            # A large command takes a while to send, and Redis says nothing until it has all of it.
            if silent_seconds >= max(TIMEOUT_SECONDS, self._waiting[0][1] / _SLOWEST_BYTES_PER_SECOND):
                return self.close(Unreachable(self._address, "no answer"))
