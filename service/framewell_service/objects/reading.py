"""Fetching frames' bytes. Whatever is returned whole has passed its CRC."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Generic, NamedTuple, Protocol, TypeVar

from framewell.model.crc import crc32c
from framewell.model.stream_format import HAS_CRC
from framewell.model.time import format_ns
from framewell_service.errors import Damaged, Unavailable
from framewell_service.keys import object_key
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.store import Bytes, Changed, FileRange, Missing
from framewell_service.transfer.budget import Budget

Tag = TypeVar("Tag")

RUN_BYTES = 4 << 20
"""Neighbouring frames up to this size are fetched with one request."""
_LEAN_RUN_BYTES = 128 << 10
"""The longest run when the byte budget is spent."""
_GAP_BYTES = 64 << 10
_RUNS_AHEAD = 6
_READS_AGAIN = 2
"""Bytes that fail their CRC may have been damaged on the way here, and not in the store."""


class Run(NamedTuple, Generic[Tag]):
    tag: Tag
    frames: list[Frame]
    data: list[memoryview] | None
    """None for one large frame, whose bytes `chunks` gives."""


class ObjectBytes(Protocol):
    """The part of `Transfer` that reads."""

    budget: Budget

    def read(
        self, key: str, offset: int, length: int, etag: str = "", *, cached: bool = True
    ) -> AsyncGenerator[Bytes]: ...

    def read_or_open(
        self, key: str, offset: int, length: int, etag: str = ""
    ) -> AsyncGenerator[Bytes | FileRange]: ...

    async def fetch(
        self, key: str, offset: int, length: int, etag: str = "", *, cached: bool = True
    ) -> Bytes: ...

    def forget(self, key: str) -> None: ...


class FrameReader:
    def __init__(self, transfer: ObjectBytes, generation: int, *, check_etags: bool = True) -> None:
        self._generation = generation
        self._transfer = transfer
        self._check_etags = check_etags

    def etag_of(self, stored: StoredObject) -> str:
        """The ETag that a read of the object must find. Empty if any will do.

        Frames' CRCs say what an object is, wherever it has been copied. Only one with none needs its ETag,
        and only in the store that it was uploaded to: no client has ever had a URL to write to a copy of it.
        """
        stored.check_is_here()
        is_original = stored.generation == self._generation
        return stored.etag if self._check_etags and is_original and not stored.columns else ""

    def forget(self, stored: StoredObject) -> None:
        self._transfer.forget(object_key(stored.name))

    async def for_suspect(self, stored: StoredObject) -> "FrameReader":
        """The reader for an object in which a client has met damage."""
        return self

    def close(self) -> None:
        pass

    async def load(self, frames: Sequence[Frame]) -> list[memoryview]:
        """The bytes of neighbouring frames of one object."""
        try:
            pieces, wrong = await self._load(frames)
        except (Missing, Changed) as error:
            raise _damaged(frames[0], error) from None
        if wrong:
            raise _damaged(frames[wrong[0]])
        return pieces

    async def _load(self, frames: Sequence[Frame]) -> tuple[list[memoryview], list[int]]:
        """The frames' bytes, and the places of those that failed their CRC in every read."""
        pieces = await self._fetch(frames, cached=True)
        wrong = [
            at
            for at, (frame, crc) in enumerate(zip(frames, map(crc32c, pieces), strict=True))
            if crc != frame.crc and frame.flags & HAS_CRC
        ]
        for _ in range(_READS_AGAIN):
            if not wrong:
                break
            self.forget(frames[0].object)
            for at, piece in zip(
                wrong, await self._fetch([frames[at] for at in wrong], cached=False), strict=True
            ):
                pieces[at] = piece
            wrong = [at for at in wrong if crc32c(pieces[at]) != frames[at].crc]
        return pieces, wrong

    async def _fetch(self, frames: Sequence[Frame], *, cached: bool) -> list[memoryview]:
        starts = [frame.offset for frame in frames]
        ends = [frame.offset + frame.size for frame in frames]
        stored, start, end = frames[0].object, min(starts), max(ends)
        key, etag = object_key(stored.name), self.etag_of(stored)
        data = memoryview(await self._transfer.fetch(key, start, end - start, etag, cached=cached))
        return [data[low - start : high - start] for low, high in zip(starts, ends, strict=True)]

    async def chunks(self, frame: Frame, start: int = 0, end: int | None = None) -> AsyncGenerator[Bytes]:
        """A frame's bytes, or some of them. The last chunk of a whole frame waits for its CRC."""
        length = (frame.size if end is None else end) - start
        checked = has_crc(frame, length)
        key, crc, left = object_key(frame.object.name), 0, length
        etag = self.etag_of(frame.object)
        if not length:
            return
        try:
            async with aclosing(self._transfer.read(key, frame.offset + start, length, etag)) as chunks:
                async for chunk in chunks:
                    left -= len(chunk)
                    if checked:
                        crc = crc32c(chunk, crc)
                        if not left and crc != frame.crc:
                            break
                    yield chunk
                else:
                    return
            self.forget(frame.object)
            if len(chunk) == length:  # Nothing has been passed on yet.
                yield (await self.load([frame]))[0]
            elif await self._passes_uncached(frame):
                raise Unavailable(
                    f"The frame at {format_ns(frame.timestamp)} was damaged on its way from the store, where "
                    "it is sound. Read it again."
                )
            else:
                raise _damaged(frame)
        except (Missing, Changed) as error:
            raise _damaged(frame, error) from None

    async def _passes_uncached(self, frame: Frame) -> bool:
        key, etag = object_key(frame.object.name), self.etag_of(frame.object)
        for _ in range(_READS_AGAIN):
            crc = 0
            async with aclosing(
                self._transfer.read(key, frame.offset, frame.size, etag, cached=False)
            ) as chunks:
                async for chunk in chunks:
                    crc = crc32c(chunk, crc)
            if crc == frame.crc or not frame.flags & HAS_CRC:
                return True
        return False

    async def damaged_among(self, frames: list[Frame]) -> set[int]:
        """The places of those frames that the store has lost, or holds wrong."""
        damaged: set[int] = set()
        at = 0
        while at < len(frames):
            run, span = next_run(frames, at, RUN_BYTES)
            self.forget(run[0].object)
            try:
                if span <= RUN_BYTES:
                    damaged.update(at + place for place in (await self._load(run))[1])
                elif not await self._passes_uncached(run[0]):
                    damaged.add(at)
            except (Missing, Changed):
                damaged.update(range(at, at + len(run)))
            at += len(run)
        return damaged

    async def unchecked(self, frame: Frame, start: int, end: int) -> AsyncGenerator[Bytes | FileRange]:
        """`chunks`, for a range that has no CRC, so that it can be sent straight from a file."""
        key, etag = object_key(frame.object.name), self.etag_of(frame.object)
        try:
            async with aclosing(
                self._transfer.read_or_open(key, frame.offset + start, end - start, etag)
            ) as chunks:
                async for chunk in chunks:
                    yield chunk
        except (Missing, Changed) as error:
            raise _damaged(frame, error) from None

    async def runs(self, batches: AsyncIterable[tuple[Tag, list[Frame]]]) -> AsyncGenerator[Run[Tag]]:
        """The frames with their bytes, in order, fetched ahead as far as the byte budget allows."""
        budget, source = self._transfer.budget, aiter(batches)
        ahead: deque[tuple[Tag, list[Frame], asyncio.Task[list[memoryview]] | None, int]] = deque()
        batch: tuple[Tag, list[Frame]] | None = await anext(source, None)
        at = 0
        try:
            while batch or ahead:
                while batch and len(ahead) < _RUNS_AHEAD:
                    tag, frames = batch
                    if at == len(frames):
                        batch, at = await anext(source, None), 0
                        continue
                    run, span = next_run(frames, at, RUN_BYTES)
                    # Twice its size: the bytes as fetched, and as they wait to be sent.
                    held = 2 * span if span <= RUN_BYTES else 0
                    if not budget.try_take(held):
                        if ahead:
                            break
                        (run, span), held = next_run(frames, at, _LEAN_RUN_BYTES), 0
                    task = asyncio.create_task(self.load(run)) if held or span <= _LEAN_RUN_BYTES else None
                    ahead.append((tag, run, task, held))
                    at += len(run)
                if ahead:
                    tag, run, task, held = ahead[0]
                    yield Run(tag, run, await task if task else None)
                    ahead.popleft()
                    budget.give(held)
        finally:
            for _, _, task, held in ahead:
                budget.give(held)
                if task and not task.cancel() and not task.cancelled():
                    task.exception()

    async def compare(self, pairs: Sequence[tuple[Frame, Frame]]) -> list[bool]:
        """Whether the frames of each pair, which are of one size, have the same bytes."""
        verdicts = []
        async with (
            aclosing(self.each([pair[0] for pair in pairs])) as ours,
            aclosing(self.each([pair[1] for pair in pairs])) as theirs,
        ):
            for new, old in pairs:
                one, other = await anext(ours), await anext(theirs)
                if one is not None and other is not None:
                    verdicts.append(one.tobytes() == other.tobytes())
                else:
                    async with aclosing(self.chunks(new)) as left, aclosing(self.chunks(old)) as right:
                        verdicts.append(await same_bytes(left, right))
                        # Bytes that differ under one CRC are probably damaged. Reading on will tell.
                        for rest in (left, right) if new.flags & old.flags & HAS_CRC else ():
                            async for _ in rest:
                                pass
        return verdicts

    async def each(self, frames: list[Frame]) -> AsyncGenerator[memoryview | None]:
        """Each frame's bytes, or None for a large one, whose bytes `chunks` gives."""
        async with aclosing(self.runs(one_batch(frames))) as runs:
            async for run in runs:
                pieces: Sequence[memoryview | None] = run.data or (None,)
                for piece in pieces:
                    yield piece


def has_crc(frame: Frame, length: int) -> bool:
    """Whether a read of `length` bytes of the frame can be checked: only a whole one can."""
    return length == frame.size and bool(frame.flags & HAS_CRC)


async def one_batch(frames: list[Frame]) -> AsyncIterator[tuple[None, list[Frame]]]:
    yield None, frames


async def same_bytes(left: AsyncIterator[Bytes], right: AsyncIterator[Bytes]) -> bool:
    pending = bytearray()
    async for chunk in left:
        while len(pending) < len(chunk):
            if (more := await anext(right, None)) is None:
                return False
            pending += more
        if not pending.startswith(chunk):
            return False
        del pending[: len(chunk)]
    return not pending and await anext(right, None) is None


def next_run(frames: list[Frame], at: int, limit: int) -> tuple[list[Frame], int]:
    """The frames from `at` that one request can fetch, and the memory that they take."""
    first = frames[at]
    start, end, total, stop = first.offset, first.offset + first.size, first.size, at + 1
    while stop < len(frames) and (frame := frames[stop]).object is first.object:
        low = start if start < frame.offset else frame.offset
        high = end if end > frame.offset + frame.size else frame.offset + frame.size
        if (
            high - low > limit
            or total + frame.size > limit
            or high - low > end - start + frame.size + _GAP_BYTES
        ):
            break
        start, end, total, stop = low, high, total + frame.size, stop + 1
    return frames[at:stop], max(end - start, total)


def _damaged(frame: Frame, cause: Missing | Changed | None = None) -> Damaged:
    fault = "fails its CRC"
    if cause:
        fault = "is missing" if isinstance(cause, Missing) else "has been replaced or cut short"
    cure = "write the same frame again" if frame.flags & HAS_CRC else "delete the frame and write it again"
    return Damaged(
        f"The frame at {format_ns(frame.timestamp)}, in object {object_key(frame.object.name)}, {fault}. "
        f"Restore that object from a backup, or {cure}."
    )
