"""How `gc` reads logs: from the store alone, so that an unreadable flow stops only what depends on it."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from framewell_service.catalogue import Incarnation
from framewell_service.errors import Damaged, NewerFormat
from framewell_service.index import Query, Reader, Table, Tables, View
from framewell_service.index.connection import Connection
from framewell_service.index.damage import record_damage, rescue_entries
from framewell_service.index.rows import Pair
from framewell_service.log import LogDamaged, Tip
from framewell_service.timeline import rows
from framewell_service.timeline.horizon import decode_horizon


class Unreadable(Exception):
    """A log is damaged, or of a newer format."""

    def __init__(self, log: str, cause: Exception) -> None:
        super().__init__(str(cause))
        self.log = log
        self.cause = cause


@contextmanager
def reading(log: str) -> Iterator[None]:
    """Never use the catalogue inside this: its damage must stop the whole run."""
    try:
        yield
    except (Damaged, NewerFormat) as error:
        raise Unreadable(log, error) from None


async def pages_of(log: str, reader: Reader, query: Query) -> AsyncIterator[list[Pair]]:
    with reading(log):
        async for page in reader.pages(query):
            yield page


class OpenFlow(NamedTuple):
    table: Table
    position: int
    head: rows.Head
    rows: Reader
    """For a deleted flow, as they were just before, unless that has been trimmed."""
    horizon: int
    """See `timeline.horizon`."""


class Logs:
    def __init__(self, tables: Tables, redis: Connection | None, *, dry_run: bool) -> None:
        self.tables = tables
        self._redis = redis
        self._dry_run = dry_run
        self.last_listed: Callable[[str], int] = lambda _: 0
        """The last position of a log that a listing has shown. The listing must be made first."""

    async def view(self, table: Table) -> View:
        """A replay stops at lost entries as it would at the end. Only a listing or Redis can tell."""
        log, tail = table.log, self.tables.tail(table.log.name, self._redis)
        witness = max((await tail.read(None)).tip, Tip(self.last_listed(log.name)))
        view = await table.view()
        if view.position < witness.position:
            found = await self.record(table, log.missing(view.position + 1), witness)
            if not self._dry_run:
                await rescue_entries(log, tail)
            raise found
        return view

    async def record(self, table: Table, found: LogDamaged, witness: Tip) -> LogDamaged:
        if not self._dry_run:
            await record_damage(table.log, table.log.floors.known, found, witness)
        return found

    async def open_flow(self, flow: Incarnation) -> OpenFlow:
        table = self.tables.open(flow.id)
        with reading(flow.id):
            view = await self.view(table)
            found, horizon = await view.get_many([rows.HEAD, rows.HORIZON])
            if found is None:
                raise table.log.missing(1)
            head, position = rows.decode_head(found), view.position
            last: Reader = view
            deleted_position = head.deleted_position or position
            if head.deleted is not None and deleted_position > table.log.floors.known.position:
                last = await table.at(deleted_position - 1)
            return OpenFlow(table, position, head, last, decode_horizon(horizon))
