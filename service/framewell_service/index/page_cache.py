"""The pages that this process has read lately. A page never changes, so nothing here goes stale."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

from cachetools import LRUCache

from framewell_service.index.background import SharedTasks
from framewell_service.log import Log, PageRef
from framewell_service.log.page import Page

_READS_AT_ONCE = 64
_PASSING_SHARE = 16
is_passing = ContextVar("is_passing", default=False)


@contextmanager
def passing_through(passing: bool) -> Iterator[None]:
    """What is read meanwhile pushes nothing out of the caches. For a reader that will not come back."""
    token = is_passing.set(passing)
    try:
        yield
    finally:
        is_passing.reset(token)


def _memory(page: Page) -> int:
    if page and isinstance(page[0], bytes):
        return len(b"".join(page)) + 48 * len(page)
    return 400 * len(page)


class PageCache:
    def __init__(self, size: int) -> None:
        self._pages: LRUCache[str, Page] = LRUCache(size - size // _PASSING_SHARE, _memory)
        self._passing: LRUCache[str, Page] = LRUCache(size // _PASSING_SHARE, _memory)
        """A reader that passes through still needs each page for a moment."""
        self._reading = SharedTasks[Page]()
        self._turns = asyncio.Semaphore(_READS_AT_ONCE)

    def get(self, ref: PageRef) -> Page | None:
        return self._pages.get(ref.name) or self._passing.get(ref.name)

    def keep(self, ref: PageRef, page: Page) -> None:
        pages = self._passing if is_passing.get() and not ref.level else self._pages
        if _memory(page) <= pages.maxsize // 4:
            pages[ref.name] = page

    async def load(self, log: Log, ref: PageRef) -> Page:
        """Readers that want one page together share one request."""
        if (page := self.get(ref)) is not None:
            return page
        return await self._reading.run(ref.name, lambda: self._read(log, ref))

    async def _read(self, log: Log, ref: PageRef) -> Page:
        async with self._turns:
            page = await log.pages.read(ref)
        self.keep(ref, page)
        return page


class PagesAtHand:
    """The pages of one search. It runs without waiting, notes what it lacks, and runs again with that."""

    def __init__(self, cache: PageCache) -> None:
        self._cache = cache
        self._held: dict[str, Page] = {}
        self.lacking: dict[str, PageRef] = {}

    def rows(self, ref: PageRef) -> list[bytes] | None:
        return cast(list[bytes] | None, self._get(ref))

    def children(self, ref: PageRef) -> list[PageRef] | None:
        return cast(list[PageRef] | None, self._get(ref))

    async def fetch(self, log: Log) -> None:
        refs, self.lacking = list(self.lacking.values()), {}
        pages = await asyncio.gather(*(self._cache.load(log, ref) for ref in refs))
        self._held.update(zip((ref.name for ref in refs), pages, strict=True))

    def _get(self, ref: PageRef) -> Page | None:
        # Held here too, or the cache could drop one page of a search while another is being fetched.
        if page := self._held.get(ref.name) or self._cache.get(ref):
            self._held[ref.name] = page
        else:
            self.lacking[ref.name] = ref
        return page
