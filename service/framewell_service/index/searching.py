"""Finding rows in a tree of pages with a tail of changes laid over it.

Nothing here waits. While `pages.lacking` is not empty, an answer is only a guess at which pages to fetch.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from operator import attrgetter

from framewell_service.index.page_cache import PagesAtHand
from framewell_service.index.rows import FIRST, LAST, Query, Weigh
from framewell_service.log import Changes, PageRef

_start, _end = attrgetter("start"), attrgetter("end")


def select(tree: Sequence[PageRef], tail: Changes, pages: PagesAtHand, query: Query) -> list[bytes]:
    start, end, limit, reverse = query
    added = tail.added(start, end, limit, reverse)
    if not tree or not limit:
        return added
    if len(added) == limit:
        if end == start + b"\x01":  # One key has one row.
            return added
        # The tail alone fills the answer, so only stored rows that come before its last can matter.
        start, end = (added[-1], end) if reverse else (start, added[-1])

    def within(refs: Sequence[PageRef]) -> Sequence[PageRef]:
        """The next to visit comes last."""
        found = refs[bisect_right(refs, start, key=_end) : bisect_left(refs, end, key=_start)]
        return found if reverse else found[::-1]

    # Not recursive: a closure that calls itself is a cycle, which only the garbage collector frees.
    stored: list[bytes] = []
    wanted, to_visit = limit, [*within(tree)]
    while to_visit and wanted > 0:
        ref = to_visit.pop()
        if tail.drops_all(max(start, ref.start), min(end, ref.end)):
            continue
        if ref.level and (children := pages.children(ref)):
            to_visit += within(children)
        elif not ref.level and (rows := pages.rows(ref)):
            low, high = bisect_left(rows, start), bisect_left(rows, end)
            if tail.drops_any(ref.start, ref.end):
                rows = rows[low:high][::-1] if reverse else rows[low:high]
                found = list(islice(filterfalse(tail.is_dropped, rows), wanted))
            elif reverse:
                found = rows[max(low, high - wanted) : high][::-1]
            else:
                found = rows[low : min(high, low + wanted)]
            stored += found
            wanted -= len(found)
        else:
            wanted -= ref.rows
    return sorted({*added, *stored}, reverse=reverse)[:limit] if added and stored else added or stored


def locate(
    tree: Sequence[PageRef], tail: Changes, pages: PagesAtHand, weigh: Weigh, offsets: Sequence[int]
) -> list[tuple[bytes, int]]:
    """For each offset into the table's total weight, in rising order: its row, and how far into that."""
    wanted, found, passed = deque(offsets), list[tuple[bytes, int]](), 0

    def visit_rows(rows: Iterable[bytes]) -> None:
        nonlocal passed
        for row in rows:
            before, passed = passed, passed + weigh(row)
            while wanted and wanted[0] < passed:
                found.append((row, wanted.popleft() - before))
            if not wanted:
                return

    def visit(refs: Sequence[PageRef], low: bytes, high: bytes) -> None:
        nonlocal passed
        for ref, start, end in spans(refs, low, high):
            if not wanted:
                return
            if not ref.weight or tail.drops_all(ref.start, ref.end):
                visit_rows(tail.added(start, end))
            elif passed + ref.weight <= wanted[0] and not is_changed(tail, ref, start, end):
                passed += ref.weight
            elif ref.level and (children := pages.children(ref)):
                visit(children, start, end)
            elif not ref.level and (rows := pages.rows(ref)):
                visit_rows(merged(rows, tail, start, end))
            else:
                passed += ref.weight
                while wanted and wanted[0] < passed:
                    wanted.popleft()

    if tree:
        visit(tree, FIRST, LAST)
    else:
        visit_rows(tail.adds)
    return found


def spans(refs: Sequence[PageRef], start: bytes, end: bytes) -> Iterator[tuple[PageRef, bytes, bytes]]:
    """Shares out a range among pages. A row that falls between two belongs with the one before it."""
    edges = [start, *(ref.start for ref in refs[1:]), end]
    return zip(refs, edges, edges[1:], strict=False)


def is_changed(tail: Changes, ref: PageRef, start: bytes, end: bytes) -> bool:
    return tail.drops_any(ref.start, ref.end) or tail.adds_any(start, end)


def merged(rows: Iterable[bytes], tail: Changes, start: bytes, end: bytes) -> list[bytes]:
    return sorted({*filterfalse(tail.is_dropped, rows), *tail.added(start, end)})
