"""Ranges that an instance's workers share, so that viewers on different workers still cost one fetch.

It is a ring of bytes and a table of slots, with no lock: a worker may be killed at any instant. Each slot has
a CRC of its bytes and its own fields, so whatever was overwritten or half written is only a miss.
"""

import asyncio
import hashlib
import mmap
import os
import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

from framewell.model.crc import crc32c
from framewell_service.store import Store

_HEADER = struct.Struct("=Qd")
"""The next free byte of the ring, and until when bytes are worth keeping."""
_SLOT = struct.Struct("=16sIqqdIBqI")
_BUCKETS, _SLOTS_PER_BUCKET = 256, 64
_BUCKET_BYTES = _SLOTS_PER_BUCKET * _SLOT.size
_RING = _HEADER.size + _BUCKETS * _BUCKET_BYTES
_COMING, _NOT_KEPT, _KEPT = 1, 2, 3
_PATIENCE = 1.0
_KEEP_SECONDS = 60.0


class _Slot(NamedTuple):
    key: bytes
    etag: int
    start: int
    end: int
    time: float
    worker: int
    state: int
    at: int = 0
    crc: int = 0

    def crc_of(self, chunks: Sequence[bytes]) -> int:
        crc = crc32c(b"%s %d %d %d" % self[:4])
        for chunk in chunks:
            crc = crc32c(chunk, crc)
        return crc


class SharedRanges:
    inherited: "SharedRanges | None" = None
    """The supervisor sets it before it forks."""

    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, _RING + size)
        self._size = size

    async def get(self, store: Store, key: str, start: int, length: int, etag: str) -> Sequence[bytes]:
        name, version, end = _digest(key), crc32c(etag.encode()), start + length
        chunks: list[bytes] = []
        while start < end:
            now = time.monotonic()
            slots = [(place, slot) for place, slot in self._slots(name) if slot[:2] == (name, version)]
            place, found = next(((p, s) for p, s in slots if s.start <= start < s.end), (0, None))
            if found and found.worker != os.getpid():
                # Copying costs time, so it is done only while workers really do want the same bytes.
                _HEADER.pack_into(self._memory, 0, _HEADER.unpack_from(self._memory)[0], now + _KEEP_SECONDS)
            if found is None:
                stop = min([end, *(slot.start for _, slot in slots if slot.start > start)])
                chunks += await self._fetch(
                    store, key, etag, _Slot(name, version, start, stop, now, os.getpid(), _COMING)
                )
                start = stop
            elif found.state == _COMING and 0 <= now - found.time < _PATIENCE:
                await asyncio.sleep(0.002)
            elif data := self._read(found):
                chunks.append(data[start - found.start : end - found.start])
                start += len(chunks[-1])
            else:
                self._clear(place)
        return chunks

    def forget(self, key: str) -> None:
        name = _digest(key)
        for place, slot in self._slots(name):
            if slot.key == name:
                self._clear(place)

    async def _fetch(self, store: Store, key: str, etag: str, slot: _Slot) -> Sequence[bytes]:
        place, _ = min(self._slots(slot.key), key=lambda each: each[1].time)
        _SLOT.pack_into(self._memory, place, *slot)
        done = slot._replace(state=_NOT_KEPT)
        try:
            chunks = await store.get_chunks(key, slot.start, slot.end - slot.start, etag)
            done = self._keep(done, chunks)
            return chunks
        finally:
            # Unless it has been forgotten, or given to another range.
            if _SLOT.unpack_from(self._memory, place) == slot:
                _SLOT.pack_into(self._memory, place, *done)

    def _keep(self, slot: _Slot, chunks: Sequence[bytes]) -> _Slot:
        (at, until), size = _HEADER.unpack_from(self._memory), slot.end - slot.start
        if until < time.monotonic() or size > self._size // 4:
            return slot
        at = 0 if at + size > self._size else at
        _HEADER.pack_into(self._memory, 0, at + size, until)
        self._memory.seek(_RING + at)
        for chunk in chunks:
            self._memory.write(chunk)
        return slot._replace(state=_KEPT, at=at, crc=slot.crc_of(chunks))

    def _read(self, slot: _Slot) -> bytes | None:
        if slot.state != _KEPT:
            return None
        data = self._memory[_RING + slot.at : _RING + slot.at + slot.end - slot.start]
        return data if slot.crc_of([data]) == slot.crc else None

    def _slots(self, name: bytes) -> list[tuple[int, _Slot]]:
        first = _HEADER.size + name[0] * _BUCKET_BYTES
        slots = map(_Slot._make, _SLOT.iter_unpack(self._memory[first : first + _BUCKET_BYTES]))
        return list(zip(range(first, first + _BUCKET_BYTES, _SLOT.size), slots, strict=True))

    def _clear(self, place: int) -> None:
        self._memory[place : place + _SLOT.size] = bytes(_SLOT.size)


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(), digest_size=16).digest()
