"""Putting back the frames of one removal, a commit at a time, wherever the timeline has room for them.

A replacement's own frames first make that room, and it is all done in one commit.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from framewell_service.index import Transaction
from framewell_service.log.floor import elapsed
from framewell_service.objects.references import NewReferences, Reference, References
from framewell_service.timeline import rows
from framewell_service.timeline.deleting import take_frames, wholly_inside
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.horizon import collected
from framewell_service.timeline.past import PastHold, rows_at
from framewell_service.timeline.placing import place_in_gaps
from framewell_service.timeline.removals import Removal, Undo, count_removed, decode_removal
from framewell_service.timeline.segment import Segment, Window
from framewell_service.timeline.timeline import Timeline, in_groups

_SEGMENTS_PER_COMMIT = 256


@dataclass
class _Batch:
    start: int
    end: int
    windows: list[Window]
    references: Mapping[str, Reference]
    missing: set[str]


@dataclass
class Restoration:
    references: References
    flow: Flow
    removal: Removal
    hold: PastHold
    request: str
    cutoff: int
    """Retention deletes what ends by this time."""

    async def run(self, deadline: float) -> Undo:
        """Commits at least one batch. Requests that run at once share the work, and count nothing twice."""
        past = Timeline(await rows_at(self.hold.table, self.removal.position - 1))
        undo = self.removal.undo or Undo(self.request, self.removal.start)
        while True:
            batch = await self._batch(past, undo.resume)
            new = await self.references.prepare(self.flow.incarnation, batch.references.values())
            await self.hold.renew()
            undo = await self.flow.change(partial(self._place, batch, new))
            if undo.is_done or elapsed() >= deadline:
                return undo

    async def _batch(self, past: Timeline, start: int) -> _Batch:
        if stretches := self.removal.replacements:
            found = [window for _, low, high in stretches async for window in past.windows(low, high)]
            windows, end = [Window.of(window.cut(), window.object) for window in found], self.removal.end
        else:
            windows, end = await self._next_windows(past, start)
        objects = await past.objects({name for window in windows for name in window.segment.objects})
        references = {name: Reference(stored, held=self.hold.check) for name, stored in objects.items()}
        return _Batch(start, end, windows, references, await self.references.missing(objects.values()))

    async def _next_windows(self, past: Timeline, start: int) -> tuple[list[Window], int]:
        removal = self.removal
        page: list[Segment] = await anext(past.segments(start, removal.end, page=_SEGMENTS_PER_COMMIT), [])
        segments = next(in_groups(page), [])
        windows = []
        for window in await past.open(
            [one for one in segments if one.is_taken(removal.only, removal.newest)]
        ):
            if removal.start <= window.segment.start and window.segment.end <= removal.end:
                windows.append(window)
            elif ranks := wholly_inside(window, removal.start, removal.end):
                windows.append(Window.of(window.narrowed(ranks).cut(), window.object))
        return windows, segments[-1].end if segments else removal.end

    async def _place(self, batch: _Batch, new: NewReferences, transaction: Transaction) -> Undo:
        if (value := await transaction.get(self.removal.key)) is None:
            raise collected()
        stored = decode_removal(value)
        undo = stored.undo or Undo(self.request, stored.start)
        if undo.is_done or undo.resume != batch.start:
            return undo

        async def restore(window: Window) -> None:
            segment = window.segment
            if segment.objects & batch.missing:
                undo.lost += segment.count
                return
            objects = await new.admit([batch.references[name] for name in segment.objects], transaction)
            placed = await place_in_gaps(transaction, window, objects)
            undo.restored += placed.written
            undo.superseded += len(placed.conflicts)
            undo.expired += placed.written if segment.end <= self.cutoff else 0

        windows = list(batch.windows)
        # From the end, or each search for the segment before would pass over all those removed so far.
        for name, start, end in reversed(stored.replacements):
            under = []
            while windows and windows[-1].segment.start >= start:
                under.append(windows.pop())
            # Later frames are in other objects, and so stay. So does the fix, if the old bytes are gone.
            if not any(window.segment.objects & batch.missing for window in under):
                undo.withdrawn += sum(one.count for one in await take_frames(transaction, start, end, name))
            for window in under:
                await restore(window)
            await asyncio.sleep(0)  # thousands of frames take seconds, and other requests must go on
        if stored.replacements:
            transaction.hide_from_earlier_views()
        for window in windows:
            await restore(window)
        undo.request, undo.resume, undo.is_done = self.request, batch.end, batch.end >= stored.end
        if undo.is_done and stored.log is None:
            await count_removed(transaction, -stored.size)
        transaction.put(stored.key, rows.encode(replace(stored, undo=undo)))
        return undo
