"""Writing changes into a tree of pages. Only the pages that they touch are written anew."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar, cast

from framewell_service.index.rows import FIRST, LAST, split
from framewell_service.index.searching import is_changed, merged, spans
from framewell_service.index.state import Layout
from framewell_service.log import Changes, PageRef

T = TypeVar("T")

_LARGEST_PAGE = 32 << 10
_LEAVES_AT_ONCE = 8
_WRITES_AT_ONCE = 16


class PageWriter:
    def __init__(self, layout: Layout, changes: Changes, root_number: int) -> None:
        self._layout = layout
        self._changes = changes
        self._root_number = root_number
        self._page_size = min(layout.tail_size // 3, _LARGEST_PAGE)
        self._leaves = asyncio.Semaphore(_LEAVES_AT_ONCE)
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)

    async def rewrite(self, tree: Sequence[PageRef]) -> list[PageRef]:
        """The top of the new tree, which is short enough to be repeated in every root."""
        if tree:
            top = await self._rewrite(tree, FIRST, LAST)
        else:
            top = await self._write_rows(list(self._changes.adds), None, [])
        while len(top) > 2 and sum(map(_ref_size, top)) > self._page_size // 2:
            top = await self._write_refs(top, None, [])
        return top

    async def _rewrite(self, refs: Sequence[PageRef], low: bytes, high: bytes) -> list[PageRef]:
        changed = [span for span in spans(refs, low, high) if is_changed(self._changes, *span)]
        written = await asyncio.gather(*(self._rewrite_page(*span) for span in changed))
        replaced = {ref.name: new for (ref, _, _), new in zip(changed, written, strict=True)}
        return [new for ref in refs for new in replaced.get(ref.name, [ref])]

    async def _rewrite_page(self, ref: PageRef, start: bytes, end: bytes) -> list[PageRef]:
        layout, changes = self._layout, self._changes
        if changes.drops_all(ref.start, ref.end) and not changes.adds_any(start, end):
            return []
        if ref.level:
            children = cast(list[PageRef], await layout.cache.load(layout.log, ref))
            return await self._write_refs(await self._rewrite(children, start, end), ref, children)
        async with self._leaves:
            rows = cast(list[bytes], await layout.cache.load(layout.log, ref))
            return await self._write_rows(merged(rows, changes, start, end), ref, rows)

    async def _write_rows(
        self, rows: list[bytes], old: PageRef | None, old_rows: list[bytes]
    ) -> list[PageRef]:
        async def write(page: list[bytes]) -> PageRef:
            if old and page == old_rows:
                return old
            start, end = split(page[0])[0], split(page[-1])[0] + b"\x01"
            return await self._write(page, 0, start, end, len(page), sum(map(self._layout.weigh, page)))

        # Each kind of row grows at its own end, so kinds do not share a page.
        kinds = [list(kind) for _, kind in groupby(rows, lambda row: row[:2])]
        pages = [page for kind in kinds for page in _cut(kind, len, self._page_size, old_rows, 1)]
        return await asyncio.gather(*map(write, pages))

    async def _write_refs(
        self, refs: list[PageRef], old: PageRef | None, old_refs: list[PageRef]
    ) -> list[PageRef]:
        async def write(page: list[PageRef]) -> PageRef:
            if old and page == old_refs:
                return old
            rows, weight = sum(ref.rows for ref in page), sum(ref.weight for ref in page)
            # After a rollback past a lost page, neighbours may be of different levels.
            level = max(ref.level for ref in page) + 1
            return await self._write(page, level, page[0].start, page[-1].end, rows, weight)

        return await asyncio.gather(*map(write, _cut(refs, _ref_size, 2 * self._page_size, old_refs, 2)))

    async def _write(
        self, page: list[bytes] | list[PageRef], level: int, start: bytes, end: bytes, rows: int, weight: int
    ) -> PageRef:
        async with self._writes:
            name, crc = await self._layout.log.pages.write(page, self._root_number)
        ref = PageRef(name, level, start, end, rows, weight, crc)
        self._layout.cache.keep(ref, page)
        return ref


def _ref_size(ref: PageRef) -> int:
    return len(ref.start) + len(ref.end) + 40


def _cut(items: list[T], size: Callable[[T], int], most: int, old: list[T], fewest: int) -> Iterator[list[T]]:
    """Pages of about `most` bytes. They are filled where items were appended, and shared evenly elsewhere.

    Filling them after an insert in the middle would split off a page of one item each time.
    """
    total = sum(map(size, items))
    if old and items and items[-1] == old[-1] and total > most:
        most = total // -(-total // most) + max(map(size, items))
    page: list[T] = []
    filled = 0
    for item in items:
        if len(page) >= fewest and filled + size(item) > most:
            yield page
            page, filled = [], 0
        page.append(item)
        filled += size(item)
    if page:
        yield page
