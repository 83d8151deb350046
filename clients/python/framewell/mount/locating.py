"""Finding frames by their timestamps, a page at a time, so that most blocks need no request for that."""

import threading
import weakref
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from framewell import Flow, FrameInfo, Gone, TimeRange
from framewell.model.time import MAX_NS
from framewell.transport.workers import spawn

_PAGE_FRAMES = 512


def changed(flow: Flow) -> Gone:
    return Gone(
        f"Its frames have been removed from flow {flow.id}, or replaced. Close the file in every "
        "program and open it again, or undo that."
    )


@dataclass(frozen=True, eq=False)
class _Page:
    """All the frames that overlap `start` to `end`."""

    start: int
    end: int
    frames: list[FrameInfo]
    times: list[int]


_recent: deque[_Page] = deque(maxlen=128)
"""Only this keeps a page alive, so the memory for them is the same however many files are open."""


class Locator:
    """For one flow. Threads may share it.

    `by_time_alone` is for a caller that knows no CRCs. It must then still be the same flow, and not a
    later one with its id, such as a second ingest of a folder makes.
    """

    def __init__(self, flow: Flow, *, by_time_alone: bool = False) -> None:
        self.flow, self._by_time_alone = flow, by_time_alone
        self._pages: weakref.WeakSet[_Page] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._asking: Future[None] | None = None

    def at(self, ns: int, crc32c: int | None = None) -> FrameInfo:
        """The frame that starts at `ns`, which must have that CRC."""
        page = self._page_with(ns)
        at = bisect_left(page.times, ns)
        if page.times[at : at + 1] != [ns] or crc32c not in (None, page.frames[at].crc32c):
            raise self._lacking()
        return page.frames[at]

    def covering(self, start: int, end: int) -> Iterator[tuple[FrameInfo, int, int]]:
        """For a flow whose time counts bytes: the frames of a range, each with its start and end."""
        while start < end:
            page = self._page_with(start)
            at = bisect_right(page.times, start) - 1
            if at < 0 or (until := page.times[at] + page.frames[at].duration.ns) <= start:
                raise self._lacking()
            yield page.frames[at], page.times[at], until
            start = until

    def forget(self) -> None:
        """Call it when a frame is not the one wanted, since an undo may bring that back."""
        with self._lock:
            self._pages.clear()

    def _lacking(self) -> Gone:
        self.forget()
        return changed(self.flow)

    def _page_with(self, ns: int) -> _Page:
        while True:
            with self._lock:
                if page := next((page for page in self._pages if page.start <= ns < page.end), None):
                    return page
                # Threads share one request and its failure, or each would wait in turn for an absent service.
                if self._asking is None or self._asking.done():
                    self._asking = spawn(self._ask, ns)
                asking = self._asking
            asking.result()

    def _ask(self, ns: int) -> None:
        frames, more = self.flow._lookup.first_page(TimeRange.from_ns(ns, MAX_NS), _PAGE_FRAMES)
        if self._by_time_alone:
            now = self.flow.client.flow(self.flow.id)
            if now.metadata.get("created") != self.flow.metadata.get("created"):
                raise changed(self.flow)
        times = [info.timestamp.ns for info in frames]
        end = times[-1] + max(frames[-1].duration.ns, 1) if more and frames else MAX_NS + 1
        _recent.append(page := _Page(ns, max(end, ns + 1), frames, times))
        with self._lock:
            self._pages.add(page)
