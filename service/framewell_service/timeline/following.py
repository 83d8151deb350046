"""Following a flow: its frames in commit order, each once, from a point that can be resumed."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import NamedTuple

from cachetools import TTLCache

from framewell.model.time import MIN_NS
from framewell_service.errors import BadRequest, FlowNotFound
from framewell_service.index import Query
from framewell_service.objects.reading import RUN_BYTES, FrameReader, Run
from framewell_service.objects.record import Frame
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.timeline import END_OF_TIME, Timeline, in_groups

_split_cursor = re.compile(r"([0-9a-f]{16})\.([0-9]{1,15})\.([0-9]{1,15})\.(-?[0-9]{1,19})").fullmatch


class Cursor(NamedTuple):
    """All frames placed up to position `done` are delivered, and those up to `doing` that end by `time`.

    Race: frame 6 commits before frame 5. So a cursor counts log positions, and time only within them.
    The SDKs lower `time` to resume inside a run, so it stays the text's last field.
    """

    done: int
    doing: int
    time: int = MIN_NS

    def text(self, flow: Flow) -> str:
        return f"{flow.incarnation}.{self.done}.{self.doing}.{self.time}"

    @staticmethod
    def parse(text: str, flow: Flow) -> "Cursor":
        match = _split_cursor(text)
        if not match:
            raise BadRequest(f"{text[:80]!r} is not a cursor. Give one from this flow's stream, as it came.")
        if match[1] != flow.incarnation:
            raise BadRequest("The cursor is from another flow, or from a deleted one. Leave it out.")
        cursor = Cursor(int(match[2]), int(match[3]), int(match[4]))
        if not (cursor.done <= cursor.doing <= flow.view.position and MIN_NS <= cursor.time <= END_OF_TIME):
            raise BadRequest("The cursor is beyond the end of this flow's log. Leave it out.")
        return cursor


_Step = tuple[str, Cursor, int, int]


class Follower:
    def __init__(self, reader: FrameReader) -> None:
        self._reader = reader
        self._steps: TTLCache[_Step, asyncio.Task[list[Run[Cursor]] | None]] = TTLCache(16, 2)

    async def follow(
        self, flow: Flow, cursor: Cursor, start: int, end: int
    ) -> AsyncGenerator[Run[Cursor] | Cursor]:
        """Runs, tagged with the cursor that follows each. A bare cursor comes about each quiet second."""
        with flow.table.watch.watching() as watch:
            while True:
                if cursor.done == cursor.doing:
                    cursor = Cursor(cursor.done, await watch.beyond(cursor.done))
                    if cursor.done == cursor.doing:
                        yield cursor
                        continue
                if (shared := await self._shared(flow, cursor, start, end)) is not None:
                    for run in shared:
                        yield run
                else:
                    async with aclosing(self._runs(_placed(flow, cursor, start, end))) as runs:
                        async for run in runs:
                            yield run
                cursor = Cursor(cursor.doing, cursor.doing)

    async def _shared(self, flow: Flow, cursor: Cursor, start: int, end: int) -> list[Run[Cursor]] | None:
        """A small step's runs, fetched once for all the followers that take it together."""
        if cursor.doing - cursor.done > 4:
            return None

        async def load() -> list[Run[Cursor]] | None:
            batches, size = [], 0
            async with aclosing(_placed(flow, cursor, start, end)) as placed:
                async for batch in placed:
                    batches.append(batch)
                    if (size := size + sum(frame.size + 512 for frame in batch[1])) > RUN_BYTES:
                        return None

            async def again() -> AsyncIterator[tuple[Cursor, list[Frame]]]:
                for batch in batches:
                    yield batch

            return [run async for run in self._runs(again())]

        step = (flow.holder, cursor, start, end)
        task = self._steps.get(step)
        if task is None or (task.done() and task.exception()):
            task = self._steps[step] = asyncio.create_task(load())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task.result() if task.done() else await asyncio.shield(task)

    async def _runs(self, batches: AsyncIterator[tuple[Cursor, list[Frame]]]) -> AsyncGenerator[Run[Cursor]]:
        async with aclosing(self._reader.runs(batches)) as runs:
            async for run in runs:
                yield run._replace(tag=run.tag._replace(time=run.frames[-1].end))


async def _placed(
    flow: Flow, cursor: Cursor, start: int, end: int
) -> AsyncGenerator[tuple[Cursor, list[Frame]]]:
    """The frames still there of those placed after `cursor.done`, up to `cursor.doing`."""
    view = flow.table.view_from(cursor.doing)
    timeline = Timeline(view)
    recent = Query(
        rows.arrival_key(cursor.done + 1), rows.arrival_key(cursor.doing + 1), rows.ARRIVALS_KEPT + 1
    )
    head, arrivals = await view.read([Query.exact(rows.HEAD), recent])
    if rows.decode_head(head[0][1]).deleted is not None:
        raise FlowNotFound(flow.id)
    steps = [(cursor, MIN_NS, END_OF_TIME)]
    # The frames that were there before the follow began go in time order, as do those too old to trace.
    if cursor.done and cursor.time == MIN_NS and cursor.done >= view.position - rows.ARRIVALS_KEPT:
        found = (rows.decode_arrival(value) for _, value in arrivals)
        steps = [(Cursor(position - 1, position), low, high) for position, low, high in found]
    for step, low, high in steps:
        resume = max(low, start, step.time)
        async for segments in timeline.segments(resume, min(high, end)):
            for group in in_groups([s for s in segments if step.done < s.position <= step.doing]):
                for window in await timeline.open(group):
                    for part in window.within(resume, end).slices(1024):
                        yield step, part.frames()
            resume = segments[-1].end
