"""Creating, finding, changing and deleting flows.

Every change goes to the flow's own log first, then to the catalogue. Whoever finds the first without
the second completes it.
"""

import asyncio
import contextlib
import copy
from collections.abc import Awaitable, Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import TypeVar

import msgspec
from cachetools import LRUCache

from framewell.model.projects import classes_of
from framewell.model.rate import parse_rate
from framewell.model.time import SECOND
from framewell_service.catalogue import Catalogue, Record
from framewell_service.catalogue.catalogue import flow_of_log
from framewell_service.catalogue.originals import find_original
from framewell_service.catalogue.reach import EVERYTHING, Reach
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.catalogue.snapshots import Pin, kept_pin
from framewell_service.errors import BadRequest, Damaged, FlowNotFound, ReadOnly
from framewell_service.index import Query, Reader, Table, Tables, Transaction, View
from framewell_service.index.frozen import FrozenTable
from framewell_service.index.rows import Pair
from framewell_service.index.state import State
from framewell_service.keys import is_flow_log, new_incarnation
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Document, Flow, check_writable, read_document, read_head
from framewell_service.timeline.removals import NO_CAUSE, Cause, decode_removal, new_removal, removed_bytes
from framewell_service.timeline.snapshot_flows import SnapshotTables
from framewell_service.timeline.timeline import Timeline

T = TypeVar("T")
RATE_TAG = "framewell_rate"
_HEAD_QUERY = Query.exact(rows.HEAD)


class _Gone(FlowNotFound):
    """The log that an id last led to has ended. The id may have a new one."""

    def __init__(self, flow_id: str, deleted: bool) -> None:
        super().__init__(flow_id)
        self.deleted = deleted


def _flow(table: Table, view: View, head: rows.Head) -> Flow:
    if isinstance(table, FrozenTable):
        head = rows.SnapshotHead(*msgspec.structs.astuple(head))
    return Flow(table.log.name, table, view, head)


async def _itself(flow: Flow, _: list[list[Pair]]) -> Flow:
    return flow


class Flows:
    def __init__(self, tables: Tables, catalogue: Catalogue, kept_open: int = 4096) -> None:
        self.tables = tables
        self.catalogue = catalogue
        # An id leads to the same log until that log records its deletion, so this is never wrong.
        self._known: LRUCache[str, Table] = LRUCache(kept_open)
        self._in_snapshots = SnapshotTables(tables)
        self.reach = EVERYTHING
        self._unlimited = self

    def limited_to(self, reach: Reach) -> "Flows":
        """The same flows, as one project has them: any other is not found."""
        limited = copy.copy(self)
        limited.reach = reach
        return limited

    async def reaches(self, holder: str) -> bool:
        """Whether the caller reaches the flow that has this `Flow.holder`."""
        if not self.reach.is_limited:
            return True
        try:
            if is_flow_log(holder):
                await self.tables.open(holder).read(partial(self.check_reach, flow_id=holder))
            else:
                await self.open(holder)
        except FlowNotFound:
            return False
        return True

    async def reaches_pin(self, catalogue: Reader, pin: Pin) -> bool:
        """`reaches`, for a snapshot's flow. It opens nothing, unless the flow has been deleted since."""
        if self.reach.is_limited and (now := await flow_of_log(catalogue, pin.log)):
            return self.reach.admits(now.document)
        return await self.reaches(pin.id)

    async def check_reach(self, reader: Reader, flow_id: str) -> None:
        await self._check_reach(reader, await read_head(reader, flow_id))

    async def _check_reach(self, reader: Reader, head: rows.Head) -> None:
        classes = (
            classes_of(await read_document(reader, head.flow_id)) if head.classes is None else head.classes
        )
        if not self.reach.includes(classes):
            raise FlowNotFound(head.flow_id)

    async def _check_reach_in_snapshot(self, log: str, view: View, head: rows.Head) -> None:
        """It goes by the classes that the flow has now, so that taking one away also closes its snapshots."""
        if (now := await self.catalogue.table.read(partial(flow_of_log, log=log))) is None:
            await self._check_reach(view, head)
        elif not self.reach.admits(now.document):
            raise FlowNotFound(head.flow_id)

    async def open(self, flow_id: str, incarnation: str | None = None) -> Flow:
        """`incarnation`, from a record of the catalogue's, saves asking it."""
        if incarnation and flow_id not in self._known:
            self._known[flow_id] = self.tables.open(incarnation)
        return await self.read(flow_id, _itself)

    def at_hand(self, flow_id: str, since: float) -> Flow | None:
        """`open`, for a write that arrived by the time `since`, if it takes no wait and is not refused."""
        if found := self.rows_at_hand(flow_id, since, will_commit=True):
            table, state, head = found
            return Flow(table.log.name, table, table.view_from(state.tip.position), head)
        return None

    def rows_at_hand(
        self, flow_id: str, since: float, *, will_commit: bool = False
    ) -> tuple[Table, State, rows.Head] | None:
        """See `Table.at_hand`."""
        table = self._known.get(flow_id)
        state = table.at_hand(since, will_commit=will_commit) if table else None
        if table and state and (value := state.tail.value_of(rows.HEAD)):
            head = rows.decode_head(value)
            if head.deleted is None and head.flow_id == flow_id and self.reach.includes(head.classes or ()):
                return table, state, head
        return None

    async def open_new(self, flow_id: str) -> Flow:
        """A flow that this request has just created. Nothing was acknowledged before, so no probe is due."""
        table = self._known.get(flow_id) or await self._find(flow_id)
        view = table.view_from(1)
        return _flow(table, view, await read_head(view, flow_id))

    async def open_pinned(self, pin: Pin) -> Flow:
        """A snapshot's flow, for a caller that has just read its pin, and has checked that it may."""
        view = (table := await self._in_snapshots.open(pin)).view_from(0)
        return _flow(table, view, await read_head(view, pin.id))

    async def read(
        self,
        flow_id: str,
        query: Callable[[Flow, list[list[Pair]]], Awaitable[T]],
        along: Sequence[Query] = (),
        *,
        look_up_since: float | None = None,
    ) -> T:
        """Run `query` without waiting for proof that the index is current, and again if it was not.

        The rows for `along` are fetched in the same round trip as the flow's head. See `Table.look_up`.
        """

        async def attempt(view: View) -> T:
            value, *found = await view.read([_HEAD_QUERY, *along])
            if not value or (head := rows.decode_head(value[0][1])).deleted is not None:
                raise _Gone(flow_id, deleted=bool(value))
            if head.flow_id != flow_id:  # A repair found two logs with this id, and gave this one another.
                raise _Gone(flow_id, deleted=True)
            flow = _flow(table, view, head)
            if self.reach.is_limited:
                if flow.is_in_snapshot:
                    await self._check_reach_in_snapshot(table.log.name, view, head)
                else:
                    await self._check_reach(view, head)
            return await query(flow, found)

        while True:
            table = self._known.get(flow_id) or await self._find(flow_id)
            try:
                return await (table.look_up(attempt, look_up_since) if look_up_since else table.read(attempt))
            except _Gone as gone:
                self._known.pop(flow_id, None)
                if not gone.deleted:
                    raise table.log.missing(1) from None
                if self.tables.is_copy:
                    # Its catalogue is the copier's to bring level, and may name the id's next log by now.
                    record = await self.catalogue.flow(flow_id)
                    if record is None or record.incarnation == table.log.name:
                        raise
                elif self.tables.may_write:
                    await self._finish_deletion(flow_id, table)
                else:
                    raise

    async def beside_proof(
        self,
        flow_id: str,
        work: Callable[[Flow], Awaitable[T]],
        *,
        by_head_alone: bool = False,
        look_up_since: float | None = None,
    ) -> T:
        """`read`, for work that waits on the store itself: the probe then costs no round trip of its own.

        Work that goes `by_head_alone` is done again only if the flow itself proves to have changed.
        """
        done: dict[tuple[str, int], T] = {}

        async def query(flow: Flow, _: list[list[Pair]]) -> T:
            flow.view.confirm_meanwhile()
            if (key := (flow.incarnation, flow.head.version)) not in done or not by_head_alone:
                done[key] = await work(flow)
            return done[key]

        return await self.read(flow_id, query, look_up_since=look_up_since)

    async def create(
        self, document: Document, *, shares_retention: bool = False, previous: rows.Head | None = None
    ) -> bool:
        """False if the id is taken. The loser of a race leaves a log that nothing names, for `gc`.

        `previous` is the head of a deleted flow that comes back as this one.
        """
        return await self._add_to_catalogue(*await self._start_log(document, previous, shares_retention))

    async def create_all(self, documents: Sequence[Document]) -> list[bool]:
        """As `create`, with one entry of the catalogue's for them all."""
        logs = await asyncio.gather(*(self._start_log(document, None, False) for document in documents))
        return await asyncio.gather(*(self._add_to_catalogue(*log) for log in logs))

    async def _start_log(
        self, document: Document, previous: rows.Head | None, shares_retention: bool
    ) -> tuple[Record, Table]:
        table = self.tables.create(incarnation := new_incarnation())

        async def change(transaction: Transaction) -> int:
            return write_document(transaction, document, previous, shares_retention)

        return Record(document, incarnation, await table.commit(change)), table

    async def _add_to_catalogue(self, record: Record, table: Table) -> bool:
        if created := await self.catalogue.add_flow(record):
            self._known[record.id] = table
        return created

    async def update(
        self, flow: Flow, edit: Callable[[Document], Document], *, shares_retention: bool = False
    ) -> Document:
        """Replace the flow's document with what `edit` makes of it. `edit` decides about `read_only`."""

        async def change(transaction: Transaction) -> Record:
            head = await read_head(transaction, flow.id)
            document = edit(old := await read_document(transaction, flow.id))
            self.reach.check_change(old, document)
            return Record(
                document, flow.incarnation, write_document(transaction, document, head, shares_retention)
            )

        record = await flow.table.commit(change)
        await self.catalogue.update_flow(record)
        return record.document

    async def copy_to_catalogue(self, flow: Flow) -> Document:
        head, document = await flow.view.get_many([rows.HEAD, rows.DOCUMENT])
        if head is None or document is None:
            raise FlowNotFound(flow.id)
        record = Record(msgspec.json.decode(document), flow.incarnation, rows.decode_head(head).version)
        if not self.tables.is_copy:
            await self.catalogue.update_flow(record)
        return dict(record.document)

    async def delete(
        self,
        flow: Flow,
        only_if: Callable[[Reader, str], Awaitable[bool]] | None = None,
        cause: Cause = NO_CAUSE,
    ) -> bool:
        """`only_if` takes the flow's rows and id, and is asked inside the commit."""

        async def change(transaction: Transaction) -> bool:
            # An undo, and `gc`, take the position before this one for the flow's last state.
            transaction.begin_entry()
            head = await read_head(transaction, flow.id)
            check_writable(head)
            if only_if and not await only_if(transaction, flow.id):
                return False
            timeline = Timeline(transaction)
            (start, end), totals = (await timeline.extent()).bounds_ns(), await timeline.totals()
            removal = await new_removal(transaction, cause, start, end, totals.frames, totals.size)
            removal.is_flow, removal.is_alone = True, not cause.id
            transaction.put(rows.DELETION, rows.encode(removal))
            head.deleted, head.deleted_position = removal.time, removal.position
            lasting = [row async for page in transaction.pages(rows.every(rows.LASTING, 256)) for row in page]
            transaction.delete_range(b"\x01", b"\xff")
            for key, value in [(rows.HEAD, rows.encode(head)), *lasting]:
                transaction.insert(key, value)
            return True

        if deleted := await flow.table.commit(change):
            await self._finish_deletion(flow.id, flow.table)
        return deleted

    async def release_original(self, flow: Flow, removal_id: str) -> None:
        """Call after deleting frames under this id. If any went, so does the file that they came from.

        It goes by the flow's last removal, so a request that is repeated finishes what its first try began.
        """
        for _, value in await flow.view.scan(rows.every(rows.REMOVALS, 1, reverse=True)):
            if (last := decode_removal(value)).id == removal_id and not last.undo:
                await self._delete_original(
                    await self.catalogue.table.view(), flow.id, Cause(last.id, last.by)
                )

    async def _delete_original(self, catalogue: Reader, flow_id: str, cause: Cause) -> None:
        if record := await find_original(catalogue, flow_id):
            with contextlib.suppress(FlowNotFound, ReadOnly, Damaged):
                await self.delete(await self._unlimited.open(record.id, record.incarnation), cause=cause)

    async def _finish_deletion(self, flow_id: str, table: Table) -> None:
        """The original goes first: while the catalogue has the flow, whoever opens it completes both."""
        catalogue = await self.catalogue.table.view()
        record = await FLOWS.get(catalogue, flow_id)
        if record and record.incarnation == table.log.name:
            if value := await table.view_from(0).get(rows.DELETION):
                deletion = decode_removal(value)
                await self._delete_original(catalogue, flow_id, Cause(deletion.id, deletion.by))
            await self.catalogue.remove_flow(
                flow_id, record.incarnation, await removed_bytes(table.view_from(0))
            )

    async def _find(self, flow_id: str) -> Table:
        async def find(view: View) -> Record | Pin | None:
            return await FLOWS.get(view, flow_id) or await kept_pin(view, flow_id)

        if (found := await self.catalogue.table.read(find)) is None:
            raise FlowNotFound(flow_id)
        # Only the catalogue records a snapshot's removal, so it is asked each time.
        if isinstance(found, Pin):
            return await self._in_snapshots.open(found)
        table = self._known[flow_id] = self.tables.open(found.incarnation)
        return table


def rate_of(document: Document) -> Fraction | None:
    given = document.get("essence_parameters", {}).get("frame_rate")
    if given:
        rate = Fraction(given["numerator"], given.get("denominator", 1))
        return rate if rate <= SECOND else None
    if (tag := document.get("tags", {}).get(RATE_TAG)) is None:
        return None
    try:
        return parse_rate(tag)
    except ValueError as error:
        raise BadRequest(f"The tag {RATE_TAG}: {error}") from None


def write_document(
    transaction: Transaction, document: Document, previous: rows.Head | None, shares_retention: bool
) -> int:
    # Stock TAMS clients replace all the tags, and must not take a flow's rate away by doing so.
    rate = rate_of(document) or (previous.rate if previous else None)
    head = rows.Head(
        flow_id=document["id"],
        version=previous.version + 1 if previous else 1,
        container=document.get("container"),
        rate_text=str(rate) if rate else None,
        read_only=document.get("read_only", False),
        shares_retention=shares_retention or bool(previous and previous.shares_retention),
        init_segments=document.get("essence_parameters", {}).get("init_segments"),
        classes=tuple(sorted(classes_of(document))),
    )
    transaction.put(rows.HEAD, rows.encode(head))
    transaction.put(rows.DOCUMENT, msgspec.json.encode(document))
    return head.version
