"""Removing what lies wholly inside a stretch of time. The bytes stay until `gc`."""

import math
from typing import NamedTuple

from framewell_service.index import Transaction
from framewell_service.log.floor import elapsed
from framewell_service.timeline import rows
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.removals import NO_CAUSE, Cause, new_removal, new_removal_id
from framewell_service.timeline.segment import Segment, Window
from framewell_service.timeline.timeline import Timeline

_SEGMENTS_PER_COMMIT = 1000


async def delete_frames(
    flow: Flow, start: int, end: int, position: int | None = None, cause: Cause = NO_CAUSE
) -> None:
    """Frames placed after the log position `position` are spared."""
    await Deletion(start, end, start, split=True, position=position, removal_id=cause.id, by=cause.by).run(
        flow
    )


class Deletion(NamedTuple):
    start: int
    end: int
    resume: int
    split: bool
    """Whether it cuts to the frame. TAMS's delete never splits a segment."""
    only: str | None = None
    """The name of an object."""
    position: int | None = None
    """The log position of its first step. What is written after that is spared."""
    removal_id: str = ""
    by: str | None = None

    async def run(self, flow: Flow, seconds: float = math.inf) -> "Deletion | None":
        """What is left to do, if the time runs out."""
        deadline = elapsed() + seconds
        rest = await flow.change(self.step)
        while rest and elapsed() < deadline:
            rest = await flow.change(rest.step)
        return rest

    async def step(self, transaction: Transaction) -> "Deletion | None":
        timeline, position = Timeline(transaction), self.position or transaction.position
        if transaction.changes.is_dropped(rows.TOTALS):
            # An undo reads the position before this one. That would lack the frames just placed, and still
            # have those that another removal has just taken.
            transaction.begin_entry()
        cause = Cause(self.removal_id or new_removal_id(), self.by)
        page: list[Segment] = await anext(
            timeline.segments(self.resume, self.end, page=_SEGMENTS_PER_COMMIT), []
        )
        gone = await _take(transaction, page, self.start, self.end, self.only, position, split=self.split)
        if gone:
            frames, size = sum(one.count for one in gone), sum(one.size for one in gone)
            removal = await new_removal(transaction, cause, gone[0].start, gone[-1].end, frames, size)
            removal.only, removal.newest = self.only, position
            transaction.insert(removal.key, rows.encode(removal))
        if len(page) < _SEGMENTS_PER_COMMIT:
            return None
        return self._replace(resume=page[-1].end, position=position, removal_id=cause.id)


async def take_frames(
    transaction: Transaction, start: int, end: int, only: str | None = None
) -> list[Segment]:
    """Remove the frames wholly inside a stretch, perhaps of one object `only`, and return their segments."""
    segments = [one async for page in Timeline(transaction).segments(start, end) for one in page]
    return await _take(transaction, segments, start, end, only, None, split=True)


async def _take(
    transaction: Transaction,
    segments: list[Segment],
    start: int,
    end: int,
    only: str | None,
    newest: int | None,
    *,
    split: bool,
) -> list[Segment]:
    timeline = Timeline(transaction)
    removed: list[Segment] = []
    kept: list[Segment] = []
    # A segment that is spared parts one run from the next, since an event's range must hold no survivor.
    runs: list[list[Segment]] = [[]]
    for segment in segments:
        if not segment.is_taken(only, newest):
            runs.append([])
            continue
        if start <= segment.start and segment.end <= end:
            removed.append(segment)
            runs[-1].append(segment)
        elif split:
            (window,) = await timeline.open([segment])
            if ranks := wholly_inside(window, start, end):
                removed.append(segment)
                remains = range(window.ranks.start, ranks.start), range(ranks.stop, window.ranks.stop)
                kept += [window.narrowed(part).cut() for part in remains if part]
                runs[-1].append(window.narrowed(ranks).cut())
    if removed:
        await edit_segments(transaction, await timeline.totals(), removed=removed, kept=kept)
        for run in filter(None, runs):
            transaction.note(rows.encode(rows.RemovalNote(run[0].start, run[-1].end)))
    return [segment for run in runs for segment in run]


def wholly_inside(window: Window, start: int, end: int) -> range:
    """The ranks of the frames that lie wholly inside."""
    overlapping = window.within(start, end)
    if not (frames := overlapping.frames()):
        return range(0)
    ranks = overlapping.ranks
    return range(ranks.start + (frames[0].timestamp < start), ranks.stop - (frames[-1].end > end))
