"""Copying one object. It appears in the target only once all that is in use has passed its checksums."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from weakref import WeakValueDictionary

from framewell.model.crc import RunningCrc
from framewell.model.stream_format import HAS_CRC
from framewell_service.errors import Damaged, Unavailable
from framewell_service.keys import object_key
from framewell_service.maintenance.copy.target import Target
from framewell_service.maintenance.frames_in_use import may_be_in_use
from framewell_service.objects.copied_crc import read_copied_crc, write_copied_crc
from framewell_service.objects.frame_check import FrameCheck
from framewell_service.objects.record import StoredObject
from framewell_service.root import check_still_there
from framewell_service.services import Services
from framewell_service.settings import MIB
from framewell_service.store import Body, Bytes, Changed, Exists, Missing

_AT_ONCE = {MIB: 48, 8 * MIB: 8, math.inf: 3}
"""How many objects of up to each size move at once. The largest go in parallel parts."""
_READS = 3
"""Bytes that fail their CRC may have been damaged on the way here, and not in the store."""


class _WrongBytes(Exception):
    pass


class ObjectCopier:
    def __init__(self, source: Services, target: Target, on_bytes: Callable[[int], object]) -> None:
        self._source = source
        self._target = target
        self._on_bytes = on_bytes
        self._turns = {size: asyncio.Semaphore(count) for size, count in _AT_ONCE.items()}
        self._copying: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._was_last_new = False
        """The target lacked the last object that it was asked about."""

    async def copy(self, stored: StoredObject, content_type: str) -> bool:
        """False if the target had it. Raises `Damaged` if the source has lost it, or holds it wrong."""
        key, store = object_key(stored.name), self._target.store
        turn = next(turn for size, turn in self._turns.items() if stored.size <= size)
        # A flow and its clip may both ask for it.
        async with self._copying.setdefault(key, asyncio.Lock()):
            if self._may_send_unasked(stored):
                with suppress(Exists):
                    async with turn:
                        if await self._try(stored, content_type, exclusive=True) is None:
                            return True
            found = await store.stat(key)
            self._was_last_new = found is None
            if found and found.size == stored.size:
                await store.settle(key)
                return False
            async with turn:
                fault = await self._try(stored, content_type, exclusive=False)
        if fault is None:
            return True
        await check_still_there(self._source.store, self._source.root)
        raise Damaged(f"The object {key} {fault}")

    def _may_send_unasked(self, stored: StoredObject) -> bool:
        """New objects come in runs, and to ask about a small one costs nearly as much as to send it."""
        is_remote = self._target.store.traits.remote
        return self._was_last_new and is_remote and stored.size <= MIB and stored.crc32c is not None

    async def _try(self, stored: StoredObject, content_type: str, *, exclusive: bool) -> str | None:
        """What is wrong with the source's bytes, if anything."""
        transfer, key = self._target.services.transfer, object_key(stored.name)
        for failures in range(_READS + 1):
            await self._target.confirm()
            try:
                if stored.size <= MIB and stored.crc32c is not None and failures < _READS:
                    await self._send_whole(stored, content_type, exclusive=exclusive)
                    return None
                as_it_is = await self._crc_despite_damage(stored) if failures == _READS else None
                async with aclosing(self._checked(stored, crc := RunningCrc(), as_it_is)) as chunks:
                    await transfer.upload(
                        key, chunks, stored.size, content_type, exclusive=exclusive, crc=crc
                    )
                return None
            except Missing:
                return "is missing"
            except Changed:
                return "has been replaced or cut short"
            except Damaged as error:
                return f"cannot be read ({error})"
            except _WrongBytes:
                continue
        return "fails its CRC"

    async def _send_whole(self, stored: StoredObject, content_type: str, *, exclusive: bool) -> None:
        """A mirror of cameras copies hundreds of small objects a second, and streaming one costs more."""
        source, key = self._source, object_key(stored.name)
        with self._reading():
            body = Body(
                await source.transfer.fetch(key, 0, stored.size, source.reader.etag_of(stored), cached=False)
            )
        if body.crc32c != stored.crc32c:
            raise _WrongBytes
        self._on_bytes(body.size)
        await self._target.store.put_body(key, body, content_type, exclusive=exclusive)

    async def _crc_despite_damage(self, stored: StoredObject) -> int:
        """Of the object as it now is. Raises `_WrongBytes` unless each frame in use passes its own CRC."""
        check, crc = FrameCheck(stored), RunningCrc()
        if not check.has_crcs:
            raise _WrongBytes
        async with aclosing(self._read(stored)) as chunks:
            async for chunk in chunks:
                check.update(chunk)
                crc.update(chunk)
        unproven = {start for start, _ in check.wrong_or_lacking()}
        if stored.crc32c not in (None, crc.value):
            table = stored.table
            unproven |= {
                at for at, flags in zip(table.offsets, table.flags, strict=True) if not flags & HAS_CRC
            }
        if unproven and await may_be_in_use(self._source, stored.name, unproven):
            raise _WrongBytes
        return crc.value

    async def _checked(
        self, stored: StoredObject, crc: RunningCrc, as_it_is: int | None
    ) -> AsyncGenerator[Bytes]:
        """The upload passes each chunk to `crc`, so that one pass serves both stores.

        `as_it_is` replaces the record's checksums, so a bit flipped in one read is still not stored.
        """
        source, key = self._source, object_key(stored.name)
        expected = stored.crc32c if as_it_is is None else as_it_is
        frames = FrameCheck(stored) if expected is None else None
        if has_none := frames is not None and not frames.has_crcs:
            if (stat := await source.store.stat(key)) is None:
                raise Missing(key)
            if stat.size != stored.size:
                raise Changed(key)
            expected = await read_copied_crc(source.store, source.root, stored)
        async with aclosing(self._read(stored)) as chunks:
            async for chunk in chunks:
                if frames:
                    frames.update(chunk)
                    if frames.wrong:
                        raise _WrongBytes
                self._on_bytes(len(chunk))
                yield chunk
        if expected not in (None, crc.value):
            raise _WrongBytes
        if has_none:
            await write_copied_crc(self._target.store, stored, crc.value)

    async def _read(self, stored: StoredObject) -> AsyncGenerator[Bytes]:
        source, key = self._source, object_key(stored.name)
        reading = source.transfer.read(key, 0, stored.size, source.reader.etag_of(stored), cached=False)
        with self._reading():
            async with aclosing(reading) as chunks:
                async for chunk in chunks:
                    yield chunk

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            if self._source.store.traits.remote:
                raise
            # A bad sector must not stop the rest from being copied.
            raise Damaged(str(error)) from None
