"""Fetching frames' bytes. Whatever is returned whole has passed its CRC."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Generic, NamedTuple, TypeVar

from framewell.model.crc import crc32c
from framewell.model.stream_format import HAS_CRC
from framewell.model.time import format_ns
from framewell_service.errors import Damaged
from framewell_service.keys import object_key
from framewell_service.store import Bytes, Changed, FileRange, Missing
from framewell_service.timeline.frame import Frame, StoredObject
from framewell_service.transfer import Transfer

Tag = TypeVar("Tag")

RUN_BYTES = 4 << 20
"""Neighbouring frames up to this size are fetched with one request."""
_LEAN_RUN_BYTES = 128 << 10
"""What a reader gets when the byte budget is spent."""
_GAP_BYTES = 64 << 10
_RUNS_AHEAD = 6


class Run(NamedTuple, Generic[Tag]):
    tag: Tag
    frames: list[Frame]
    data: list[memoryview] | None
    """None for one large frame, whose bytes `chunks` gives."""


class FrameReader:
    def __init__(self, transfer: Transfer, *, check_etags: bool = True) -> None:
        self._transfer = transfer
        self._check_etags = check_etags

    def etag_of(self, stored: StoredObject) -> str:
        """The ETag that a read of the object must find. Empty if any will do."""
        stored.check_is_here()
        return stored.etag if self._check_etags else ""

    async def load(self, frames: Sequence[Frame]) -> list[memoryview]:
        """The bytes of neighbouring frames of one object."""
        stored = frames[0].object
        starts = [frame.offset for frame in frames]
        ends = [frame.offset + frame.size for frame in frames]
        start, end = min(starts), max(ends)
        key, etag = object_key(stored.name), self.etag_of(stored)
        try:
            data = memoryview(
                await self._transfer.fetch(key, start, end - start, etag) if end > start else b""
            )
        except (Missing, Changed) as error:
            raise _damaged(frames[0], error) from None
        pieces = [data[low - start : high - start] for low, high in zip(starts, ends, strict=True)]
        for frame, crc in zip(frames, map(crc32c, pieces), strict=True):
            if crc != frame.crc and frame.flags & HAS_CRC:
                self._transfer.forget(key)
                raise _damaged(frame)
        return pieces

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
                            self._transfer.forget(key)
                            raise _damaged(frame)
                    yield chunk
        except (Missing, Changed) as error:
            raise _damaged(frame, error) from None

    async def unseen(self, frame: Frame, start: int, end: int) -> AsyncGenerator[Bytes | FileRange]:
        """`chunks`, for a range that has no CRC to pass."""
        key, etag = object_key(frame.object.name), self.etag_of(frame.object)
        try:
            async with aclosing(self._transfer.lend(key, frame.offset + start, end - start, etag)) as chunks:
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
            aclosing(self._each([pair[0] for pair in pairs])) as ours,
            aclosing(self._each([pair[1] for pair in pairs])) as theirs,
        ):
            for new, old in pairs:
                one, other = await anext(ours), await anext(theirs)
                if one is not None and other is not None:
                    verdicts.append(one.tobytes() == other.tobytes())
                else:
                    async with aclosing(self.chunks(new)) as left, aclosing(self.chunks(old)) as right:
                        verdicts.append(await same_bytes(left, right))
        return verdicts

    async def _each(self, frames: list[Frame]) -> AsyncGenerator[memoryview | None]:
        async with aclosing(self.runs(one_batch(frames))) as runs:
            async for run in runs:
                pieces: Sequence[memoryview | None] = run.data or (None,)
                for piece in pieces:
                    yield piece


def has_crc(frame: Frame, length: int) -> bool:
    """Whether so many of the frame's bytes can be checked."""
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
    return Damaged(
        f"The frame at {format_ns(frame.timestamp)}, in object {object_key(frame.object.name)}, {fault}. "
        "Restore that object from a backup, or delete the frame and write it again."
    )
