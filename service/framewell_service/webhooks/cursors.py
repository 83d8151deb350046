"""How far each webhook's receiver has got in each log. They are in the store, so they outlive Redis."""

from collections.abc import Collection

import msgspec

from framewell_service.index import Query, Table, Transaction, prefix_end
from framewell_service.index.feed import Cursor

LOG = "deliveries"
_FEED = "feed"
_LONGEST_UNSAVED = 86400
"""A place in the feed that is older than the feed keeps costs a look at every flow."""


class FeedPlace(msgspec.Struct, frozen=True):
    cursor: Cursor | None
    unreadable: frozenset[str] = frozenset()
    """Logs that were nominated before the cursor, and were damaged."""


class Cursors:
    def __init__(self, table: Table, run: str, start: Cursor | None) -> None:
        self._table = table
        self._prefix = f"{run}/".encode()
        self._positions: dict[str, int] = {}
        self._unsaved: dict[str, int | None] = {}
        self.feed = self._saved_feed = FeedPlace(start)
        """Saved along with the positions: to save it alone is a change, which would move it again."""

    async def load(self) -> None:
        view = await self._table.view()
        async for page in view.pages(Query(self._prefix, prefix_end(self._prefix), 1024)):
            for key, value in page:
                if (log := key.removeprefix(self._prefix).decode()) == _FEED:
                    self.feed = self._saved_feed = msgspec.json.decode(value, type=FeedPlace)
                else:
                    self._positions[log] = int(value)

    def get(self, log: str) -> int | None:
        return self._positions.get(log)

    def assume(self, log: str, position: int) -> None:
        """A starting point that can be worked out again, and so need not be saved."""
        self._positions[log] = position

    def move(self, log: str, position: int) -> None:
        self._positions[log] = self._unsaved[log] = position

    def forget(self, log: str) -> None:
        self._positions.pop(log, None)
        self._unsaved[log] = None

    async def save(self) -> None:
        saving, feed = dict(self._unsaved), self.feed

        async def change(rows: Transaction) -> None:
            rows.put(self._prefix + _FEED.encode(), msgspec.json.encode(feed))
            for log, position in saving.items():
                if position is None:
                    rows.delete(self._prefix + log.encode())
                else:
                    rows.put(self._prefix + log.encode(), b"%d" % position)

        if saving or _safe_time(feed) - _safe_time(self._saved_feed) > _LONGEST_UNSAVED:
            await self._table.commit(change)
            self._unsaved, self._saved_feed = dict(self._unsaved.items() - saving.items()), feed


def _safe_time(place: FeedPlace) -> float:
    return place.cursor.safe if place.cursor else 0


async def drop_cursors(table: Table, runs: Collection[str]) -> None:
    async def change(rows: Transaction) -> None:
        for run in runs:
            rows.delete_range(f"{run}/".encode(), f"{run}0".encode())

    if runs:
        await table.commit(change)


async def runs_with_cursors(table: Table) -> set[str]:
    view, runs, start = await table.view(), set[str](), b"0"
    while found := await view.scan(Query(start, b"g", 1)):
        run = found[0][0].partition(b"/")[0]
        runs.add(run.decode())
        start = run + b"0"
    return runs
