"""A bounded pool of child processes. Each does one call at a time, so its death fails only that one."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple, TypeVar

import msgspec

from framewell_service.errors import Unavailable, Undecodable
from framewell_service.pool.messages import LENGTH, Bug, Call, Refusal, Reply, Result

T = TypeVar("T")
Chunks = AsyncGenerator[bytes | bytearray | memoryview]

_START_SECONDS = 60
_IDLE_SECONDS = 300
_INHERITED = ("PYTHON", "LD_", "DYLD_", "LANG", "LC_", "TMPDIR")
"""A child needs none of the service's credentials."""
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # Each of its threads would take 32 MB of the limit.
    # Or glibc hands each picture's memory back to the kernel, and faults the next one's in afresh.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_ARENA_MAX": "1",
}
_logger = logging.getLogger(__name__)


class Limits(NamedTuple):
    children: int
    queue: int
    """How many calls may wait for a child."""
    memory: int
    seconds: float
    """For a call, and also for its wait."""


class _Died(Exception):
    pass


class _TookTooLong(Exception):
    pass


class _Child:
    def __init__(self, limits: Limits) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        command = ["-P", "-m", "framewell_service.pool.child", str(limits.memory), str(limits.seconds)]
        with theirs:
            # Not by the event loop, since uvloop would leave clients' connections open in the child.
            self.process = subprocess.Popen(
                [sys.executable, *command],
                env=inherited | _ENVIRONMENT,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self.imported: set[str] = set()

    async def ask(self, call: Call, data: Chunks | None, seconds: float) -> Reply:
        """The time that `data` takes to come does not count."""
        await self._send(msgspec.msgpack.encode(call), seconds)
        if data:
            async for chunk in data:
                if chunk:
                    await self._send(chunk, seconds)
        await self._send(b"", seconds)
        try:
            async with asyncio.timeout(seconds):
                message = await self._receive(*LENGTH.unpack(await self._receive(LENGTH.size)))
        except TimeoutError:
            raise _TookTooLong from None
        except ConnectionError:
            raise _Died from None
        reply: Reply = msgspec.msgpack.decode(message, type=Reply)
        return reply

    async def _send(self, message: bytes | bytearray | memoryview, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                for part in filter(None, (LENGTH.pack(len(message)), message)):
                    await asyncio.get_running_loop().sock_sendall(self._socket, part)
        except TimeoutError:
            raise _TookTooLong from None
        except ConnectionError:
            raise _Died from None

    async def _receive(self, size: int) -> bytearray:
        message = bytearray(size)
        left = memoryview(message)
        while left:
            if not (count := await asyncio.get_running_loop().sock_recv_into(self._socket, left)):
                raise _Died
            left = left[count:]
        return message

    def kill(self) -> None:
        self.process.kill()
        self._socket.close()
        asyncio.get_running_loop().run_in_executor(None, self.process.wait)


class Pool:
    """Children start when they are first needed, and end when they have been idle for a while."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._turns = asyncio.Semaphore(limits.children)
        self._admitted = 0
        self._idle: dict[_Child, asyncio.TimerHandle] = {}

    async def run(self, function: str, *arguments: object, data: Chunks, returns: type[T], what: str) -> T:
        """Call `module:name` in a child, with a view of all of `data` and then the arguments.

        `data` is read only once a child is free, and is never whole in this process. The arguments and the
        result travel as MessagePack. `what` begins the message of `Undecodable`.
        """
        async with aclosing(data):
            if self._admitted >= self._limits.children + self._limits.queue:
                raise self._busy()
            self._admitted += 1
            try:
                await self._wait_for_turn()
                try:
                    result = await self._call(Call(function, list(arguments)), data, what)
                finally:
                    self._turns.release()
            finally:
                self._admitted -= 1
        return msgspec.msgpack.decode(result.value, type=returns)

    def close(self) -> None:
        for child in list(self._idle):
            self._retire(child)

    async def _wait_for_turn(self) -> None:
        try:
            async with asyncio.timeout(self._limits.seconds):
                await self._turns.acquire()
        except TimeoutError:
            raise self._busy() from None

    def _busy(self) -> Unavailable:
        return Unavailable(
            "This instance's decoders are all busy (FRAMEWELL_DECODERS, FRAMEWELL_DECODER_QUEUE). "
            "Try again in a moment."
        )

    async def _call(self, call: Call, data: Chunks, what: str) -> Result:
        child, reply = self._take_child(), None
        too_large = f"needs more than {self._limits.memory >> 20} MiB (FRAMEWELL_DECODER_MEMORY)"
        try:
            if call.function not in child.imported:
                await self._import(child, call.function)
            reply = await child.ask(call, data, self._limits.seconds)
        except _Died:
            cause = f"it crashes the decoder, or {too_large}"
        except _TookTooLong:
            cause = f"it takes more than {self._limits.seconds:g} s (FRAMEWELL_DECODER_TIMEOUT)"
        else:
            if isinstance(reply, Result):
                return reply
            if isinstance(reply, Refusal):
                raise Undecodable(f"{what} cannot be decoded: {reply.cause.rstrip('.')}.")
            cause = f"it {too_large}"
            if isinstance(reply, Bug):
                _logger.error("%s failed:\n%s", call.function, reply.traceback)
                cause = "the decoder failed on it"
        finally:
            if isinstance(reply, Result | Refusal):
                self._idle[child] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, child)
            else:
                child.kill()
        _logger.warning("%s cannot be decoded: %s.", what, cause)
        raise Undecodable(f"{what} cannot be decoded: {cause}. Its frames can still be read as bytes.")

    async def _import(self, child: _Child, function: str) -> None:
        """Apart from the call, so that a slow start is not blamed on the data."""
        try:
            reply: Reply | None = await child.ask(Call(function, None), None, _START_SECONDS)
        except (_Died, _TookTooLong):
            reply = None
        if not isinstance(reply, Result):
            _logger.error("A decoder did not start.\n%s", reply.traceback if isinstance(reply, Bug) else "")
            raise Unavailable("A decoder did not start. See the log, and check FRAMEWELL_DECODER_MEMORY.")
        child.imported.add(function)

    def _take_child(self) -> _Child:
        """The one that was last used, so that the others can fall idle."""
        while self._idle:
            child, retirement = self._idle.popitem()
            retirement.cancel()
            if child.process.poll() is None:
                return child
            child.kill()
        try:
            return _Child(self._limits)
        except OSError as error:
            raise Unavailable(f"A decoder did not start ({error.strerror}). Try again in a moment.") from None

    def _retire(self, child: _Child) -> None:
        self._idle.pop(child).cancel()
        child.kill()
