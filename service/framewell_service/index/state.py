"""A table's rows at one log position: a root's pages, with the tail of later changes laid over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from framewell_service.index import searching
from framewell_service.index.page_cache import PageCache, PagesAtHand
from framewell_service.index.rows import Pair, Query, Reader, Weigh, split
from framewell_service.log import (
    BelowFloor,
    Changes,
    Entry,
    Log,
    LogDamaged,
    PageRef,
    RootRef,
    TableRoot,
    Tip,
)

T = TypeVar("T")
_Search = Callable[[Sequence[PageRef], Changes, PagesAtHand], T]

_SEARCHES_AT_ONCE = 32
"""Bounds the pages that one read holds."""
_OFFSETS_PER_SEARCH = 16


@dataclass(frozen=True, slots=True)
class Layout:
    """How one table is kept."""

    log: Log
    cache: PageCache
    weigh: Weigh
    tail_entries: int
    """A root is written after this many entries."""
    tail_size: int
    """Changes are written into pages once they pass this many bytes."""
    may_write: bool
    """Whether reading may write to the store: to fold a long tail, or to record damage."""


class State(Reader):
    """It moves on in place as entries are applied, and each read is of one position."""

    def __init__(self, layout: Layout, root: TableRoot) -> None:
        self.layout = layout
        self.root = root.ref
        self.tree = root.pages
        self.tail = Changes(root.drops, root.adds)
        self.tip = root.ref.tip
        self.time = root.time
        """When the entry at the tip was written."""
        self.is_chained = root.is_chained
        self.entries: list[Entry] = []
        """Those after the root."""
        self.is_pinned = False
        """Its pages are kept below the floor too."""
        self._entry_bytes = 0

    @property
    def memory(self) -> int:
        return 2000 + self.tail.size + self._entry_bytes + 400 * len(self.tree)

    @property
    def unfolded(self) -> int:
        """How many entries the root lacks."""
        return self.tip.position - self.root.tip.position

    def apply(self, entry: Entry) -> None:
        """Raises if `entry` is from another history. One that is already applied does nothing."""
        if entry.position <= self.tip.position:
            return
        assert entry.after <= self.tip.position
        # Format 1 names no previous entry, and cannot follow an entry that does.
        if self.is_chained if entry.previous is None else entry.previous != self.tip.commit:
            raise self.layout.log.replaced(self.tip.position)
        self.tail.then(entry.drops, entry.adds)
        self.tip, self.time, self.is_chained = entry.tip, entry.time, entry.previous is not None
        self.entries.append(entry)
        self._entry_bytes += entry.size

    def drop_entries(self) -> None:
        """Free their memory, in a state that will never be put on a newer root."""
        self.entries, self._entry_bytes = [], 0

    def commit_at(self, position: int) -> str | None:
        """None outside the stretch from the root to the tip."""
        tips = (self.root.tip, *(entry.tip for entry in self.entries))
        return next((tip.commit for tip in tips if tip.position == position), None)

    def check_reaches(self, witness: Tip) -> None:
        """Raise unless this history includes `witness`, which must be known from before the log was read."""
        if self.tip.position < witness.position:
            raise self.layout.log.missing(self.tip.position + 1)
        if (
            witness != self.tip
            and witness.commit
            and self.commit_at(witness.position) not in (None, witness.commit)
        ):
            raise self.layout.log.replaced(witness.position)

    def adopt(self, root: RootRef) -> bool:
        """Count from a newer root without reading it, which can be done if its pages are the same."""
        if root.tree != self.root.tree or self.commit_at(root.tip.position) != root.tip.commit:
            return False
        self.root = root
        self.entries = [entry for entry in self.entries if entry.position > root.tip.position]
        self._entry_bytes = sum(entry.size for entry in self.entries)
        return True

    def rebased(self, root: TableRoot) -> "State":
        """A state on a newer root, with the entries of this one that come after it."""
        if root.ref.tip.position <= self.tip.position:
            # A root from another history would take the place of acknowledged entries in silence.
            self.check_reaches(root.ref.tip)
        state = State(self.layout, root)
        for entry in self.entries:
            if entry.after <= state.tip.position:
                state.apply(entry)
        return state

    async def read(self, queries: Sequence[Query]) -> list[list[Pair]]:
        return [list(map(split, rows)) for rows in await self.select(queries)]

    def first_at_hand(self, query: Query) -> bytes | None:
        """The value of the query's first row. Also None if a page would have to be fetched."""
        found = searching.select(self.tree, self.tail, pages := PagesAtHand(self.layout.cache), query)
        return split(found[0])[1] if found and not pages.lacking else None

    async def select(self, queries: Sequence[Query]) -> list[list[bytes]]:
        pages = PagesAtHand(self.layout.cache)
        if len(queries) <= _SEARCHES_AT_ONCE:
            found = [searching.select(self.tree, self.tail, pages, query) for query in queries]
            if not pages.lacking:
                return found
        return await self._search([partial(searching.select, query=query) for query in queries])

    async def locate(self, offsets: Sequence[int]) -> list[tuple[bytes, int]]:
        """The value of the row at each rising offset into the table's weight, and how far into the row."""
        step = _OFFSETS_PER_SEARCH if self.tree else len(offsets) + 1
        locate = partial(searching.locate, weigh=self.layout.weigh)
        searches = [partial(locate, offsets=offsets[at : at + step]) for at in range(0, len(offsets), step)]
        found = await self._search(searches, _SEARCHES_AT_ONCE // _OFFSETS_PER_SEARCH)
        return [(split(row)[1], into) for some in found for row, into in some]

    async def _search(self, searches: Sequence[_Search[T]], at_once: int = _SEARCHES_AT_ONCE) -> list[T]:
        tree, tail, number, found = self.tree, self.tail, self.root.number, list[T]()
        for at in range(0, len(searches), at_once):
            pages = PagesAtHand(self.layout.cache)
            while True:
                some = [search(tree, tail, pages) for search in searches[at : at + at_once]]
                if not pages.lacking:
                    break
                # Entries may be applied during the wait, and all the answers must be of one position.
                tail = tail.copy() if tail is self.tail else tail
                try:
                    await pages.fetch(self.layout.log)
                except LogDamaged:
                    # Race: `gc` collects the pages under a reader. It does so only below the floor's root.
                    if not self.is_pinned and (await self.layout.log.floors.refresh()).root > number:
                        raise BelowFloor from None
                    raise
            found += some
        return found
