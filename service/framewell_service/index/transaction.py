"""The changes that one log entry will carry, laid over the rows as they were before it."""

from collections.abc import Mapping, Sequence

from framewell_service.index.rows import SWAPPED, Pair, Query, Reader, split
from framewell_service.index.state import State
from framewell_service.log import BelowFloor, Changes

_Step = tuple[list[tuple[bytes, bytes]], list[bytes]]


class Moved(Exception):
    """The table left the position that a transaction was reading."""


class NextEntry(Exception):
    """A change must not share an entry with those before it, and waits for the next."""


class Transaction(Reader):
    """Reads see this transaction's own writes. A change may run more than once, so it keeps no state."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.after = state.tip
        self._known: dict[Query, list[bytes]] = {}
        self._steps: list[_Step] = []
        self.position = state.tip.position + 1
        """The position that the entry will have."""
        self.changes = Changes()
        self.notes: list[bytes] = []
        self.size = 0

    def insert(self, key: bytes, value: bytes = b"") -> None:
        """Add a row whose key is known to be absent."""
        self._step([], [key + b"\0" + value])

    def insert_all(self, rows: Mapping[bytes, bytes]) -> None:
        if rows:
            self._step([], [key + b"\0" + value for key, value in rows.items()])

    def put(self, key: bytes, value: bytes = b"") -> None:
        self._step([(key, key + b"\x01")], [key + b"\0" + value])

    def delete(self, key: bytes) -> None:
        self.delete_range(key, key + b"\x01")

    def delete_range(self, start: bytes, end: bytes) -> None:
        self._step([(start, end)], [])

    def swap(self, old: Mapping[bytes, bytes], new: Mapping[bytes, bytes]) -> None:
        """Replace the rows `old`, which are known to be there, with `new`."""
        stale = [(key, key + b"\x01") for key, value in old.items() if new.get(key) != value]
        self._step(stale, [key + b"\0" + value for key, value in new.items() if old.get(key) != value])

    def hide_from_earlier_views(self) -> None:
        """A view that has begun to read goes on with the rows as they were."""
        self.put(SWAPPED, b"%d" % self.position)

    def note(self, note: bytes) -> None:
        self.notes.append(note)
        self.size += len(note)

    def begin_entry(self) -> None:
        """Call before writing. The position before this entry then has all that this change can see."""
        if self.changes:
            raise NextEntry

    def savepoint(self) -> tuple[int, int]:
        return len(self._steps), len(self.notes)

    def roll_back(self, savepoint: tuple[int, int]) -> None:
        steps, notes = savepoint
        del self.notes[notes:]
        if steps < len(self._steps):
            del self._steps[steps:]
            self.changes = Changes()
            for step in self._steps:
                self.changes.then(*step)

    async def read(self, queries: Sequence[Query]) -> list[list[Pair]]:
        stored = await self._stored(queries)
        if not self._steps:
            return [list(map(split, rows)) for rows in stored]
        return [await self._overlay(query, rows) for query, rows in zip(queries, stored, strict=True)]

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Most commits read only a few rows that stand alone, and those need no search of the pages."""
        values: list[bytes | None] = []
        for key in keys:
            value = self.changes.value_of(key)
            if value is None and self._state.tip == self.after and not self.changes.is_dropped(key + b"\0"):
                value = self._state.tail.value_of(key)
            if value is None:
                return await super().get_many(keys)
            values.append(value)
            self.size += len(value) // 4
        return values

    async def get_before(self, key: bytes) -> bytes | None:
        """The value without this transaction's own writes."""
        (rows,) = await self._stored([Query.exact(key)])
        return split(rows[0])[1] if rows else None

    def _step(self, drops: list[tuple[bytes, bytes]], adds: list[bytes]) -> None:
        self._steps.append((drops, adds))
        self.changes.then(drops, adds)
        self.size += 64 + sum(map(len, adds))

    async def _stored(self, queries: Sequence[Query]) -> list[list[bytes]]:
        if unknown := [query for query in queries if query not in self._known]:
            if self._state.tip != self.after:
                raise Moved
            try:
                found = await self._state.select(unknown)
            except BelowFloor:
                raise Moved from None
            self._known.update(zip(unknown, found, strict=True))
            self.size += sum(len(row) for rows in found for row in rows) // 4
        return [self._known[query] for query in queries]

    async def _overlay(self, query: Query, page: list[bytes]) -> list[Pair]:
        rows = [row for row in page if not self.changes.is_dropped(row)]
        rest = query
        while len(page) == rest.limit and len(rows) < query.limit:
            rest = rest.after(split(page[-1])[0])._replace(limit=max(query.limit, 64))
            if rest.start >= rest.end:
                break
            (page,) = await self._stored([rest])
            rows += [row for row in page if not self.changes.is_dropped(row)]
        if added := self.changes.added(*query):
            rows = sorted({*rows, *added}, reverse=query.reverse)
        return list(map(split, rows[: query.limit]))
