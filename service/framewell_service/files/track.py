"""A flow as the muxer's track. The muxer runs in a thread, and each call here waits for the event loop."""

import asyncio
import concurrent.futures
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from framewell.media.muxing.track import Table
from framewell.model.stream_format import DISCARD
from framewell_service.errors import Unavailable
from framewell_service.files.laid_out import StreamIndex
from framewell_service.files.tables import Headers, frame_tables
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame
from framewell_service.timeline.flow import Document, Flow

T = TypeVar("T")

_FRAMES_AT_ONCE = 8


class StoredTrack:
    def __init__(self, flow: Flow, document: Document, reader: FrameReader) -> None:
        self.id, self.metadata, self.rate = flow.id, document, flow.head.rate
        self.index = StreamIndex()
        self._timeline, self._headers = flow.timeline, Headers(reader, document)
        self._loop = asyncio.get_running_loop()

    async def warm_up(self, start: int, end: int) -> None:
        """Fetch side by side what the muxer will ask for in turn: both ends of the range."""
        await asyncio.gather(*(self._first_frames(start, end, back) for back in (False, True)))

    def times(self, start: int, end: int, *, reverse: bool = False) -> Iterator[tuple[int, int]]:
        while frames := self._wait(self._first_frames(start, end, reverse)):
            yield from ((frame.timestamp, frame.end) for frame in frames if not frame.flags & DISCARD)
            start, end = (start, frames[-1].timestamp) if reverse else (frames[-1].end, end)

    def tables(self, start: int, end: int, *, decodable: bool) -> Iterator[Table]:
        self.index = StreamIndex()
        tables = frame_tables(self._timeline, start, end, decodable=decodable)

        async def following() -> Table | None:
            if (listed := await anext(tables, None)) is None:
                return None
            self.index.add(listed)
            return Table(listed.rows, await self._headers.of(listed.objects))

        while table := self._wait(following()):
            yield table

    async def _first_frames(self, start: int, end: int, reverse: bool) -> list[Frame]:
        return await self._timeline.first_frames(start, end, _FRAMES_AT_ONCE, reverse=reverse)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        while not concurrent.futures.wait([future], 1).done:
            if not self._loop.is_running():
                raise Unavailable("This instance is stopping. Try again.")
        return future.result()
