"""One object going up: gathered into parts, which are sent while the next ones arrive."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from typing import Any, cast

from framewell.model.crc import RunningCrc, combine
from framewell_service.errors import BadRequest, ServiceError, Unavailable
from framewell_service.settings import MIB, Settings
from framewell_service.store import Body, Bytes, InflowSource, Stat, Store, Upload
from framewell_service.transfer.budget import Budget, Lease
from framewell_service.transfer.stall import StallAlarm

logger = logging.getLogger(__name__)

_SMALLEST_PART = 5 * MIB
_MOST_PARTS = 10_000
_SMALLEST_INFLOW, _LONGEST_INFLOW = MIB, 64 * MIB
"""A request that is cancelled has to wait for the end of one."""
_MOST_INFLOWS = 16
"""Each holds one of a folder's threads, and log entries need some too."""
_PARTS_BETWEEN_TRIES = 4
"""After a sender has proved too slow for an inflow."""

# The event loop holds tasks only weakly.
_cleanups: set[asyncio.Task[None]] = set()
_inflowing: set["Uploader"] = set()


def inflow_source(chunks: AsyncIterator[Bytes]) -> InflowSource | None:
    """For a request's body as it arrives. Whatever wraps one has to see every byte."""
    return cast(InflowSource, chunks) if hasattr(chunks, "has_inflow") else None


def part_size(size: int, settings: Settings) -> int:
    """Small enough that every connection has a part to carry, and within S3's limits."""
    if size <= settings.part_size:
        return settings.part_size
    shared = min(settings.part_size, -(-size // settings.concurrency))
    return max(shared, _SMALLEST_PART, -(-size // _MOST_PARTS))


def bulk_part_size(size: int, settings: Settings) -> int:
    """As few equal parts as leave room in the budget for the other uploads."""
    count = -(-size // max(settings.max_bytes_in_flight // 7, settings.part_size))
    return max(-(-size // count), part_size(size, settings))


class Uploader:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        budget: Budget,
        key: str,
        size: int,
        part_size: int,
        content_type: str,
        exclusive: bool,
        crc: RunningCrc,
    ) -> None:
        self._crc = crc
        self._crc_before_part = 0
        self._store = store
        self._key = key
        self._size = size
        self._content_type = content_type
        self._exclusive = exclusive
        self._part_size = part_size
        self._concurrency = settings.concurrency if store.traits.remote else 2
        self._lease = Lease(budget)
        self._alarm = StallAlarm(self._unload)
        self._upload: asyncio.Task[Upload] | None = None
        self._part = Body()
        self._number = 1
        self._received = 0
        self._resident = 0
        self._next_inflow = 0
        """None is tried until this much has been received."""
        self._jobs: set[asyncio.Task[None]] = set()
        self._spooling: list[asyncio.Task[None]] = []
        self._failure: BaseException | None = None
        self._stat: Stat | None = None

    async def run(self, chunks: AsyncIterator[Bytes], source: InflowSource | None = None) -> Stat:
        try:
            if self._size > self._part_size:
                self._begin()
            await self._receive(chunks, source if self._upload and self._store.traits.takes_inflows else None)
            self._start(self._finish() if self._upload else self._put_whole())
            await self._wait_for_jobs(0)
            assert self._stat is not None
        except BaseException:
            # In a task, so that a second cancellation cannot leave the parts behind.
            cleanup = asyncio.create_task(self._clean_up())
            _cleanups.add(cleanup)
            cleanup.add_done_callback(_cleanups.discard)
            await asyncio.shield(cleanup)
            raise
        self._release()
        return self._stat

    async def _receive(self, chunks: AsyncIterator[Bytes], source: InflowSource | None) -> None:
        try:
            async for chunk in chunks:
                self._alarm.moved()
                if self._received + len(chunk) > self._size:
                    raise BadRequest(f"The body is longer than the {self._size} bytes announced.")
                while len(chunk) > (room := self._part_size - self._received % self._part_size):
                    view = memoryview(chunk)
                    await self._take(view[:room])
                    chunk = view[room:]
                if len(chunk):
                    await self._take(chunk)
                is_due = self._next_inflow <= self._received < self._size - _SMALLEST_INFLOW
                if source and is_due and source.has_inflow:
                    await self._wait_for_jobs(0)
                    self._start(self._put_inflow(source))
                    await self._wait_for_jobs(0)
                if self._received < self._size:
                    self._alarm.waiting()
        finally:
            self._alarm.stop()
        if self._received < self._size:
            raise BadRequest(f"The body ended after {self._received} of {self._size} bytes. Send it again.")
        if self._upload:
            if self._part.size:
                await self._wait_for_jobs(self._concurrency - 1)
                self._send_part()
            await self._wait_for_jobs(0)

    async def _take(self, chunk: Bytes) -> None:
        self._part.append(chunk)
        self._crc.update(chunk)
        self._received += len(chunk)
        self._resident += len(chunk)
        while not self._lease.cover(self._resident):
            if not self._jobs:
                self._unload()
            await self._wait_for_jobs(max(0, len(self._jobs) - 1))
        if self._received % self._part_size == 0 and self._part.size and self._upload:
            await self._wait_for_jobs(self._concurrency - 1)
            self._send_part()

    def _unload(self) -> None:
        """Get the part being gathered out of memory: to the store if it takes short parts, else to disk."""
        if not self._part.resident:
            return
        if self._store.traits.stripe:
            self._send_part()
            return
        resident = self._part.resident
        try:
            self._spooling.append(self._start(self._spool(self._part.spool(), resident)))
        except OSError as error:
            self._failure = _cannot_spool(error)

    async def _spool(self, writing: "asyncio.Future[None]", resident: int) -> None:
        try:
            await writing
        except OSError as error:
            raise _cannot_spool(error) from error
        finally:
            self._forget(resident)

    def _begin(self) -> "asyncio.Task[Upload]":
        if self._upload is None:
            begin = self._store.begin(self._key, self._size, self._content_type, exclusive=self._exclusive)
            self._upload = asyncio.create_task(begin)
        return self._upload

    def _send_part(self) -> None:
        part, self._part = self._part, Body()
        part.crc32c = combine(self._crc_before_part, self._crc.value, part.size)
        self._crc_before_part = self._crc.value
        spooling, self._spooling = self._spooling, []
        self._start(self._put_part(self._begin(), self._number, self._received - part.size, part, spooling))
        self._number += 1

    async def _put_part(
        self,
        upload: "asyncio.Task[Upload]",
        number: int,
        offset: int,
        part: Body,
        spooling: list[asyncio.Task[None]],
    ) -> None:
        try:
            if spooling:
                await asyncio.wait(spooling)
            if self._failure is None:
                await (await upload).put_part(number, offset, part)
        finally:
            self._forget(part.resident)
            part.close()

    async def _put_inflow(self, source: InflowSource) -> None:
        """The part being gathered, and as much more as the store's thread gets from the sender's socket."""
        upload, part = await self._begin(), self._part
        if len(_inflowing) >= _MOST_INFLOWS:
            self._next_inflow = self._received + self._part_size
            return
        offset = self._received - part.size
        with source.inflow(_LONGEST_INFLOW - self._received % self._part_size, self._crc.update) as inflow:
            if inflow is None:
                return
            self._part, part.inflow = Body(), inflow
            _inflowing.add(self)
            try:
                await upload.put_part(self._number, offset, part)
            finally:
                _inflowing.remove(self)
                self._forget(part.resident)
            self._number += 1
            self._received += inflow.taken
            self._crc_before_part = self._crc.value
            if inflow.left:
                self._next_inflow = self._received + _PARTS_BETWEEN_TRIES * self._part_size

    async def _put_whole(self) -> None:
        if self._spooling:
            await asyncio.wait(self._spooling)
        if self._failure is None:
            self._part.crc32c = self._crc.value
            self._stat = await self._store.put_body(
                self._key, self._part, self._content_type, exclusive=self._exclusive
            )

    async def _finish(self) -> None:
        self._stat = await (await self._begin()).finish()

    def _start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._note_failure(job))
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    async def _note_failure(self, job: Coroutine[Any, Any, None]) -> None:
        try:
            await job
        except BaseException as error:
            self._failure = self._failure or error
            if not isinstance(error, Exception):
                raise

    async def _wait_for_jobs(self, at_most: int) -> None:
        while len(self._jobs) > at_most and self._failure is None:
            await asyncio.wait(self._jobs, return_when=asyncio.FIRST_COMPLETED)
        if self._failure is not None:
            raise self._failure

    def _forget(self, resident: int) -> None:
        self._resident -= resident
        self._lease.cover(self._resident)

    def _release(self) -> None:
        self._part.close()
        self._lease.cover(0)
        # The alarm refers back to us, and a cycle would keep the buffers until the next collection.
        del self._alarm

    async def _clean_up(self) -> None:
        # Jobs are awaited, not cancelled: a part that landed after the abort would be left behind.
        if self._jobs:
            await asyncio.wait(self._jobs)
        self._release()
        upload = None
        if self._upload is not None:
            with suppress(Exception):  # It never began.
                upload = await self._upload
        if upload is not None and self._stat is None:
            try:
                await upload.abort()
            except ServiceError as error:
                logger.warning("Could not abort the upload of %s; gc will reclaim it. %s", self._key, error)


def _cannot_spool(error: OSError) -> Unavailable:
    return Unavailable(
        f"The service has no spare memory, and cannot use its temporary folder ({error.strerror}). "
        "Retry later, or point TMPDIR at a writable disk."
    )
