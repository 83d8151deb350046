"""A read that meets damage has the object mended from the mirror, and is answered all the same."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import TypeVar

from cachetools import TTLCache

from framewell_service.errors import CannotStart, Damaged, ServiceError, Unavailable
from framewell_service.index.background import start_task
from framewell_service.keys import object_key
from framewell_service.mirror import Mirror
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.restoring import Outcome, Restorer, Side
from framewell_service.root import read_root
from framewell_service.settings import Settings
from framewell_service.store import Bytes, FileRange
from framewell_service.transfer import Transfer

T = TypeVar("T", Bytes, Bytes | FileRange)

_PATIENCE = 2.0
"""For this many seconds a read waits for the mending. It then takes the mirror's bytes."""
_LONG_PATIENCE = 15.0
"""For a client that must ask again, and may then reach a process that knows of no damage."""
_MIRROR_TIMEOUT = 5.0
_RETRY_SECONDS = 5.0
_MENDS_AT_ONCE = 4
_MOST_WAITING = 256

_logger = logging.getLogger(__name__)


class RepairingReader(FrameReader):
    def __init__(
        self,
        own: Side,
        mirror: Mirror,
        settings: Settings,
        records_of: Callable[[str], AsyncGenerator[tuple[StoredObject, str]]],
    ) -> None:
        super().__init__(own.transfer, own.root.generation, check_etags=settings.check_etags)
        self._own = own
        self._mirror = mirror
        self._settings = settings
        self._records_of = records_of
        self._plain = FrameReader(own.transfer, own.root.generation, check_etags=settings.check_etags)
        self._turns = asyncio.Semaphore(_MENDS_AT_ONCE)
        self._mending: dict[str, asyncio.Task[FrameReader | None]] = {}
        self._failed: TTLCache[str, FrameReader | None] = TTLCache(_MOST_WAITING, _RETRY_SECONDS)
        """So that many readers of an object that stays damaged do not each have it read whole."""
        self._cut_short: TTLCache[tuple[str, int], bool] = TTLCache(_MOST_WAITING, 60)
        """Large frames that failed once their reply had begun, and are still to be read from the mirror."""

    async def load(self, frames: Sequence[Frame]) -> list[memoryview]:
        try:
            return await self._plain.load(frames)
        except ServiceError as error:
            if self._is_damage(error):
                with suppress(ServiceError):
                    return await (await self._after_repair(frames[0].object, _PATIENCE)).load(frames)
            raise

    def chunks(self, frame: Frame, start: int = 0, end: int | None = None) -> AsyncGenerator[Bytes]:
        return self._streamed(frame, lambda reader: reader.chunks(frame, start, end))

    def unchecked(self, frame: Frame, start: int, end: int) -> AsyncGenerator[Bytes | FileRange]:
        return self._streamed(frame, lambda reader: reader.unchecked(frame, start, end))

    async def for_suspect(self, stored: StoredObject) -> FrameReader:
        return await self._after_repair(stored, _LONG_PATIENCE)

    async def put_back(self, stored: StoredObject) -> None:
        """Raises while the mirror is away, so that an undo gives up no frames that the mirror may have."""
        key = object_key(stored.name)
        try:
            async with self._turns:
                outcome = await self._restore(stored)
        except Unavailable as error:
            raise Unavailable(
                f"The store has lost {key}, and could not take it from the mirror. {error} "
                "To go on without its frames, serve without --mirror."
            ) from None
        if outcome.was_written:
            _logger.warning("Mended %s from the mirror. It was missing.", key)

    def close(self) -> None:
        for task in self._mending.values():
            task.cancel()

    async def _streamed(
        self, frame: Frame, read: Callable[[FrameReader], AsyncGenerator[T]]
    ) -> AsyncGenerator[T]:
        stored, has_begun = frame.object, False
        if (stored.name, frame.offset) not in self._cut_short:
            try:
                async with aclosing(read(self._plain)) as chunks:
                    async for chunk in chunks:
                        has_begun = True
                        yield chunk
                return
            except ServiceError as error:
                if not self._is_damage(error):
                    raise
                # Bytes that were sent cannot be taken back, so the client must ask again.
                if has_begun:
                    self._cut_short[stored.name, frame.offset] = True
                    await self._after_repair(stored, _LONG_PATIENCE)
                    raise
        async with aclosing(read(await self._after_repair(stored, _PATIENCE))) as chunks:
            async for chunk in chunks:
                yield chunk

    def _is_damage(self, error: ServiceError) -> bool:
        """On a disk, a read that fails may be of a bad sector."""
        return isinstance(error, Damaged) or (
            isinstance(error, Unavailable) and not self._own.store.traits.remote
        )

    async def _after_repair(self, stored: StoredObject, patience: float) -> FrameReader:
        """Whichever reader then has the best bytes."""
        name, reader = stored.name, self._failed.get(stored.name)
        if name not in self._failed and name not in self._mending and len(self._mending) < _MOST_WAITING:
            self._mending[name] = start_task(self._mend(stored))
        if (task := self._mending.get(name)) and (await asyncio.wait([task], timeout=patience))[0]:
            reader = task.result()
        if reader is None:
            with suppress(ServiceError):
                mirror = await self._reach_mirror()
                return FrameReader(mirror.transfer, mirror.root.generation, check_etags=False)
        return reader or self._plain

    async def _mend(self, stored: StoredObject) -> FrameReader | None:
        """None if that failed, so that the mirror may have what this store still lacks."""
        name, key = stored.name, object_key(stored.name)
        try:
            async with self._turns:
                if not (record := stored if stored.columns else await self._record_of(name)):
                    return self._plain
                outcome = await self._restore(record)
        except ServiceError as error:
            _logger.error("%s could not be mended from the mirror. %s", key, error)
            self._failed[name] = None
            return None
        finally:
            del self._mending[name]
        self.forget(record)
        if outcome.was_written:
            _logger.warning("Mended %s from the mirror. It was damaged or missing.", key)
        if not outcome.is_whole:
            self._failed[name] = self._plain
            return self._plain
        for cut in [cut for cut in self._cut_short if cut[0] == name]:
            del self._cut_short[cut]
        # It has just passed a checksum, which says more than its ETag.
        return FrameReader(self._own.transfer, self._own.root.generation, check_etags=False)

    async def _restore(self, stored: StoredObject) -> Outcome:
        return await Restorer(self._own, await self._reach_mirror(), self._reach_mirror).restore(stored)

    async def _record_of(self, name: str) -> StoredObject | None:
        """A signed URL gives only an object's name and size. None if nothing uses it any more."""
        async with aclosing(self._records_of(name)) as records:
            return found[0] if (found := await anext(records, None)) else None

    async def _reach_mirror(self) -> Side:
        try:
            async with asyncio.timeout(_MIRROR_TIMEOUT):
                root = await read_root(store := await self._mirror.store())
        except (TimeoutError, CannotStart):
            raise Unavailable("The mirror does not answer.") from None
        transfer = Transfer(store, self._settings.model_copy(update={"cache_size": 0}))
        transfer.budget = self._own.transfer.budget
        return Side(store, root, transfer)
