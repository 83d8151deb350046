"""Mending an object in one store from its copy in another. The checksums in its record say what is right."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from framewell.model.crc import RunningCrc
from framewell_service.errors import Unavailable
from framewell_service.keys import object_key
from framewell_service.objects.copied_crc import read_copied_crc, write_copied_crc
from framewell_service.objects.frame_check import FrameCheck, Span
from framewell_service.objects.mending import lease
from framewell_service.objects.record import StoredObject
from framewell_service.objects.remux_names import remux_key
from framewell_service.root import Root, check_still_there
from framewell_service.store import Bytes, Changed, Missing, Store
from framewell_service.store.protocol import OCTETS
from framewell_service.transfer import Transfer

Pace = Callable[[int], Awaitable[None]]
"""Is told of the bytes that are read, and may slow that down."""


class Side(NamedTuple):
    """A store or its mirror."""

    store: Store
    root: Root
    transfer: Transfer


class Outcome(NamedTuple):
    is_whole: bool
    """The object has now passed its checksums."""
    was_written: bool = False


class _Piece(NamedTuple):
    side: Side
    start: int
    end: int


class _Version(NamedTuple):
    """The object as one store has it, or as pieces of both would make it."""

    pieces: Sequence[_Piece]
    wrong: frozenset[Span]
    crc: int
    has_crcs: bool
    size: int | None
    """None if it is there, but cannot be read."""


@dataclass
class Restorer:
    own: Side
    other: Side
    confirm: Callable[[], Awaitable[object]]
    """Raises unless one store is still a copy of the other."""

    async def restore(self, stored: StoredObject, pace: Pace | None = None) -> Outcome:
        """Each frame comes from a store that has it right, and no sound frame is ever given up."""
        crc = await self._known_crc(stored)
        if _is_whole(await _as_stored(self.own, stored, pace), stored, crc):
            return Outcome(True)
        await self.confirm()
        await check_still_there(self.own.store, self.own.root)
        async with lease(self.own.store, stored):
            # Again, since a bit may have flipped on the way, or another process may have mended it.
            if _is_whole(own := await _as_stored(self.own, stored, pace), stored, crc):
                return Outcome(True)
            other = await _as_stored(self.other, stored, pace)
            if crc is None and not own.has_crcs:
                return await self._copy_unchecked(stored, own, other)
            best = await self._best(stored, own, other, crc)
            if best is None or (own.size == stored.size and _rank(best, crc) >= _rank(own, crc)):
                # A writer that mends its frames cannot bring back the bytes between them.
                return Outcome(own.size == stored.size and own.has_crcs and not own.wrong)
            if stored.crc32c is None and not best.has_crcs and self.own.root.is_copy:
                await write_copied_crc(self.own.store, stored, best.crc)
            await self._write(stored, best)
            return Outcome(not best.wrong, was_written=True)

    async def _known_crc(self, stored: StoredObject) -> int | None:
        """Of the whole object. If its writer gave none, then the one that was taken as it was copied."""
        crc = stored.crc32c
        for side in (self.own, self.other):
            if crc is None and not FrameCheck(stored).has_crcs:
                crc = await read_copied_crc(side.store, side.root, stored)
        return crc

    async def _best(
        self, stored: StoredObject, own: _Version, other: _Version, crc: int | None
    ) -> _Version | None:
        """Only the whole's CRC covers the bytes between frames, so those of each store are tried."""
        found = []
        for side, base, donor_side, donor in (
            (self.own, own, self.other, other),
            (self.other, other, self.own, own),
        ):
            spans = set(base.wrong - donor.wrong)
            if (size := base.size or 0) < stored.size:
                if not size or (donor.size or 0) < stored.size:
                    continue
                spans.add((size, stored.size))
            pieces = _patched(side, donor_side, spans, stored.size)
            with suppress(Missing, Changed):
                version = await _read(stored, pieces) if spans else base
                if version.has_crcs or version.crc == crc:
                    found.append(version)
        # What cannot be read may hold frames that the other store has wrong.
        may_be_wrong = frozenset[Span]() if own.size is None else own.wrong
        safe = (version for version in found if version.wrong <= may_be_wrong)
        return min(safe, key=lambda version: _rank(version, crc), default=None)

    async def _copy_unchecked(self, stored: StoredObject, own: _Version, other: _Version) -> Outcome:
        """Nothing says what its bytes should be, so the store that they were uploaded to is believed."""
        stat = await self.other.store.stat(object_key(stored.name))
        is_as_uploaded = stat and other.size == stored.size and stored.etag in ("", stat.etag)
        if not (self.own.root.is_copy and is_as_uploaded):
            return Outcome(False)
        await write_copied_crc(self.own.store, stored, other.crc)
        if is_needed := (own.size, own.crc) != (other.size, other.crc):
            await self._write(stored, other)
        return Outcome(True, is_needed)

    async def _write(self, stored: StoredObject, version: _Version) -> None:
        key, crc = object_key(stored.name), RunningCrc()
        changed = Unavailable(f"The bytes of {key} changed while it was being mended. Try again.")

        async def checked() -> AsyncGenerator[Bytes]:
            async with aclosing(_bytes_of(key, version.pieces)) as chunks:
                async for chunk in chunks:
                    yield chunk
            if crc.value != version.crc:
                raise changed
            await self.confirm()

        try:
            async with aclosing(checked()) as chunks:
                await self.own.transfer.upload(key, chunks, stored.size, OCTETS, crc=crc)
        except (Missing, Changed):
            raise changed from None
        if not stored.columns:  # With no CRC in its record, it may have been remuxed while it was damaged.
            await self.own.store.delete(remux_key(stored.name))


def _is_whole(version: _Version, stored: StoredObject, crc: int | None) -> bool:
    is_proven = version.has_crcs if crc is None else version.crc == crc
    return is_proven and version.size == stored.size and not version.wrong


def _rank(version: _Version, crc: int | None) -> tuple[int, bool]:
    """Lower is better."""
    return len(version.wrong), version.crc != crc


def _patched(base: Side, donor: Side, spans: Iterable[Span], size: int) -> list[_Piece]:
    pieces, at = [], 0
    for start, end in sorted(spans):
        if end > at:
            pieces += [_Piece(base, at, max(at, start)), _Piece(donor, max(at, start), end)]
            at = end
    return [*pieces, _Piece(base, at, size)]


async def _as_stored(side: Side, stored: StoredObject, pace: Pace | None) -> _Version:
    nothing = await _read(stored, [])
    try:
        with suppress(Missing, Changed):
            if stat := await side.store.stat(object_key(stored.name)):
                version = await _read(stored, [_Piece(side, 0, min(stat.size, stored.size))], pace)
                return version._replace(size=stat.size)
    except Unavailable:
        if side.store.traits.remote:
            raise
        # With the disk still there, it is a bad sector.
        await check_still_there(side.store, side.root)
        return nothing._replace(size=None)
    return nothing


async def _read(stored: StoredObject, pieces: Sequence[_Piece], pace: Pace | None = None) -> _Version:
    frames, crc, size = FrameCheck(stored), RunningCrc(), 0
    async with aclosing(_bytes_of(object_key(stored.name), pieces)) as chunks:
        async for chunk in chunks:
            frames.update(chunk)
            crc.update(chunk)
            size += len(chunk)
            if pace:
                await pace(len(chunk))
    return _Version(pieces, frames.wrong_or_lacking(), crc.value, frames.has_crcs, size)


async def _bytes_of(key: str, pieces: Iterable[_Piece]) -> AsyncGenerator[Bytes]:
    for side, start, end in pieces:
        async with aclosing(side.transfer.read(key, start, end - start, cached=False)) as chunks:
            async for chunk in chunks:
                yield chunk
