"""Writes a stream of frames: small ones share an object, bounded by size and by delay."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from framewell.model.stream_format import MEDIA_TYPE
from framewell_service.errors import BadRequest, ServiceError, Unavailable
from framewell_service.objects.mending import Mender
from framewell_service.objects.record import StoredObject, Timing
from framewell_service.objects.writing import ObjectWriter
from framewell_service.settings import Settings
from framewell_service.store import Bytes, Store
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.pack_delay import SHORT_DELAY, long_delay
from framewell_service.timeline.placing import conflict_between, place_new
from framewell_service.transfer import Transfer
from framewell_service.transfer.budget import Lease

_PACK_FRAMES = 4096
_LEAN_PACK_BYTES = 128 << 10
"""The size of a pack when the byte budget is spent."""
_PACKS_IN_FLIGHT = 8
_FAILURE_BYTES = 1 << 10
"""About what a refused frame takes, until the reply lists it."""


class Packer:
    """Use it as a context manager, and call `finish` to make the frames durable."""

    def __init__(
        self,
        flow: Flow,
        store: Store,
        writer: ObjectWriter,
        mender: Mender,
        transfer: Transfer,
        settings: Settings,
    ) -> None:
        self._flow = flow
        self._store = store
        self._writer = writer
        self._mender = mender
        self._budget = transfer.budget
        self._settings = settings
        self._container = flow.writable_container()
        self._pack_frames = _PACK_FRAMES if self._container == MEDIA_TYPE else 1
        self._pack: list[tuple[Timing, int, Bytes]] = []
        self._extents: list[tuple[int, int]] = []
        self._size = self._held = 0
        self._opened_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._queued: asyncio.Event | None = None
        self._failure: BaseException | None = None
        self.written = self.repeated = 0
        self.failed: list[tuple[int, ServiceError]] = []
        self._failures = Lease(self._budget)

    async def __aenter__(self) -> "Packer":
        return self

    async def __aexit__(self, *_: object) -> None:
        """Drop what is not yet on its way, and let the rest land, so that the counts are true."""
        self._budget.give(self._take_pack()[1])
        try:
            if self._tasks:
                await asyncio.wait(self._tasks)
        finally:
            self._failures.cover(0)

    async def add(self, timing: Timing, crc: int, data: Bytes) -> None:
        extent = (timing.timestamp, timing.end)
        at = bisect_left(self._extents, extent)
        # An object's frames cannot overlap. In a pack of its own, the later one is judged like any other.
        if (at and self._extents[at - 1][1] > extent[0]) or (
            at < len(self._extents) and self._extents[at][0] < extent[1]
        ):
            self._flush()
        if not self._pack:
            await self._make_room(_PACKS_IN_FLIGHT)
            self._opened_at = asyncio.get_running_loop().time()
            self._set_timer()
            at = 0
        self._pack.append((timing, crc, data))
        self._extents.insert(at, extent)
        self._size += len(data) + 256
        # Twice its size: the frames as they came, and joined.
        if (short := 2 * self._size - self._held) > 0:
            if self._budget.try_take(short := max(short, _LEAN_PACK_BYTES)):
                self._held += short
            elif self._size > _LEAN_PACK_BYTES:
                self._flush()
                await self._make_room(1)
        if self._size >= self._settings.pack_size or len(self._pack) >= self._pack_frames:
            self._flush()

    async def add_large(
        self, timing: Timing, chunks: AsyncIterator[Bytes], size: int, crc: int | None
    ) -> None:
        self._flush()
        await self._make_room(_PACKS_IN_FLIGHT)
        stored = await self._writer.store_large_frame(
            self._flow.incarnation, self._container, timing, chunks, size, crc
        )

        async def ready() -> StoredObject:
            return stored

        self._start(ready(), 0)

    def refuse(self, timestamp: int, error: ServiceError) -> None:
        if len(self.failed) >= self._settings.max_batch:
            raise BadRequest(
                f"More than {len(self.failed)} frames have failed. The first: {self.failed[0][1]}"
            )
        if not self._failures.cover(len(self.failed) * _FAILURE_BYTES):
            raise Unavailable(
                f"{len(self.failed)} frames have failed, and memory is too short to list more. "
                f"The first: {self.failed[0][1]}"
            )
        # A traceback would keep the frame's bytes alive.
        self.failed.append((timestamp, error.with_traceback(None)))

    async def finish(self) -> None:
        self._flush()
        await self._make_room(1)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (delay := self._settings.pack_delay) is None:
            delay = long_delay(self._flow, self._store) or SHORT_DELAY
        self._timer = asyncio.get_running_loop().call_at(self._opened_at + delay, self._flush)

    def _take_pack(self) -> tuple[list[tuple[Timing, int, Bytes]], int]:
        if self._timer:
            self._timer.cancel()
        taken = self._pack, self._held
        self._pack, self._extents, self._size, self._held = [], [], 0, 0
        return taken

    def _flush(self) -> None:
        if self._pack:
            pack, held = self._take_pack()
            self._start(self._writer.store_frames(self._flow.incarnation, self._container, pack), held)

    def _start(self, storing: Coroutine[Any, Any, StoredObject], held: int) -> None:
        previous, self._queued = self._queued, asyncio.Event()
        task = asyncio.create_task(self._commit(storing, held, previous, self._queued))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _commit(
        self,
        storing: Coroutine[Any, Any, StoredObject],
        held: int,
        previous: asyncio.Event | None,
        queued: asyncio.Event,
    ) -> None:
        """Objects upload side by side, and commit in the order that their frames came."""
        try:
            try:
                stored = await storing
                if previous:
                    await previous.wait()
                placement = place_new(self._flow, stored, whole=False)
            finally:
                self._budget.give(held)
                queued.set()
            placed = await placement.finish(self._mender)
            if self._pack:
                self._set_timer()  # The commit may have found that a follower has come or gone.
            self.written += placed.written
            self.repeated += len(placed.repeats)
            for new, old in placed.conflicts:
                self.refuse(new.timestamp, conflict_between(new, old))
        except Exception as error:
            self._failure = self._failure or error

    async def _make_room(self, below: int) -> None:
        while len(self._tasks) >= below:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        if self._failure:
            raise self._failure
