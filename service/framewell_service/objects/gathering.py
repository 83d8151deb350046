"""Small frames that separate requests bring to one flow at the same time share an object."""

import asyncio
from dataclasses import dataclass, field

from framewell.model.stream_format import HAS_DTS, KEYFRAME, MEDIA_TYPE
from framewell_service.index.background import start_task
from framewell_service.objects.record import StoredObject, Timing
from framewell_service.objects.writing import ObjectWriter

_Frame = tuple[Timing, int, bytes]
"""With its CRC and its bytes."""

_LONGEST_WAIT = 0.02
_MOST_FRAMES = 64
_MOST_BYTES = 2 << 20


@dataclass(slots=True)
class _Pack:
    stored: "asyncio.Task[StoredObject]" = field(init=False)
    frames: list[_Frame] = field(default_factory=list)
    may_leave: asyncio.Event = field(default_factory=asyncio.Event)

    def takes(self, timing: Timing, size: int) -> bool:
        """An object's frames cannot overlap. In an object of its own, a rival is judged like any other."""
        return (
            len(self.frames) < _MOST_FRAMES
            and size + sum(len(data) for _, _, data in self.frames) <= _MOST_BYTES
            and not any(
                old.timestamp < timing.end and timing.timestamp < old.end for old, _, _ in self.frames
            )
        )


class Gatherer:
    """A lone frame never waits. Those that come while one of their flow is being stored go together next."""

    def __init__(self, writer: ObjectWriter) -> None:
        self._writer = writer
        self._storing: dict[str, int] = {}
        """How many objects each flow has on their way to the store."""
        self._open: dict[str, _Pack] = {}

    async def store(self, owner: str, container: str, frame: _Frame) -> StoredObject:
        timing, _, data = frame
        # Decoders take an object's frames for an unbroken run, which frames that arrive in any order are not.
        if container != MEDIA_TYPE or timing.flags & (KEYFRAME | HAS_DTS) != KEYFRAME:
            return await self._writer.store_frames(owner, container, [frame])
        if owner not in self._storing:
            return await self._store(owner, [frame])
        pack = self._open.get(owner)
        if pack is None or not pack.takes(timing, len(data)):
            if pack:
                pack.may_leave.set()
            pack = self._open[owner] = _Pack()
            pack.stored = start_task(self._store_later(owner, pack))
        pack.frames.append(frame)
        return await asyncio.shield(pack.stored)

    async def _store_later(self, owner: str, pack: _Pack) -> StoredObject:
        # One stalled request to the store must not hold up all that follow it.
        timer = asyncio.get_running_loop().call_later(_LONGEST_WAIT, pack.may_leave.set)
        await pack.may_leave.wait()
        timer.cancel()
        if self._open.get(owner) is pack:
            del self._open[owner]
        return await self._store(owner, sorted(pack.frames, key=lambda frame: frame[0]))

    async def _store(self, owner: str, frames: list[_Frame]) -> StoredObject:
        self._storing[owner] = self._storing.get(owner, 0) + 1
        try:
            return await self._writer.store_frames(owner, MEDIA_TYPE, frames)
        finally:
            if left := self._storing.pop(owner) - 1:
                self._storing[owner] = left
            elif pack := self._open.get(owner):
                pack.may_leave.set()
