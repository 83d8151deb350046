"""A flow as one request holds it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from framewell_service.errors import BadRequest, FlowNotFound, ReadOnly
from framewell_service.index import Reader, Table, Transaction, View
from framewell_service.objects.record import StoredObject
from framewell_service.timeline import rows
from framewell_service.timeline.timeline import Newest, Timeline

T = TypeVar("T")
Document = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Flow:
    incarnation: str
    table: Table
    view: View
    head: rows.Head
    newest: Newest | None = None
    """Set for a link, whose `timeline` hides what was written after it was made."""

    @property
    def id(self) -> str:
        return self.head.flow_id

    @property
    def is_in_snapshot(self) -> bool:
        return isinstance(self.head, rows.SnapshotHead)

    @property
    def holder(self) -> str:
        """What keeps its objects, as `Reference.found_in` names it."""
        return self.id if self.is_in_snapshot else self.incarnation

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.view, self.newest)

    async def document(self) -> Document:
        return await read_document(self.view, self.id)

    def writable_container(self) -> str:
        """The flow's container, after the checks that spare a doomed upload."""
        check_writable(self.head)
        if self.head.container is None:
            raise BadRequest(f"Flow {self.id} has no container, so it cannot hold media. PUT it with one.")
        return self.head.container

    def change(self, change: Callable[[Transaction], Awaitable[T]]) -> Awaitable[T]:
        """Commit a change to the flow's segments."""

        async def guarded(transaction: Transaction) -> T:
            # Race: a write against the flow's deletion or `read_only`. They are in the same log, so
            # whichever commits first wins.
            check_writable(await read_head(transaction, self.id))
            return await change(transaction)

        return self.table.commit(guarded)


def check_writable(head: rows.Head) -> None:
    if isinstance(head, rows.SnapshotHead):
        raise snapshot_error(head.flow_id)
    if head.read_only:
        raise read_only_error(head.flow_id)


def check_init_object(head: rows.Head, stored: StoredObject) -> None:
    """Refuse an object that contradicts the flow's `init_segments`."""
    if head.init_segments and not stored.tams.init:
        raise BadRequest(
            f"Flow {head.flow_id} has init_segments set to true, so each of its objects needs an "
            "init_object_id. Register the segment with one, or change the flow."
        )
    if head.init_segments is False and stored.tams.init:
        raise BadRequest(
            f"Flow {head.flow_id} has init_segments set to false, so none of its objects may have an "
            "init_object_id. Set it to true in the flow's essence_parameters."
        )


def read_only_error(flow_id: str) -> ReadOnly:
    return ReadOnly(f"Flow {flow_id} is read-only. PUT false to its read_only to change it.")


def snapshot_error(flow_id: str) -> ReadOnly:
    return ReadOnly(
        f"Flow {flow_id} is in a snapshot, and never changes. Clip it into a new flow to edit it."
    )


async def read_head(reader: Reader, flow_id: str) -> rows.Head:
    value, _ = await reader.get_many([rows.HEAD, rows.TOTALS])
    if value is None or (head := rows.decode_head(value)).deleted is not None:
        raise FlowNotFound(flow_id)
    return head


async def read_document(reader: Reader, flow_id: str) -> Document:
    if (value := await reader.get(rows.DOCUMENT)) is None:
        raise FlowNotFound(flow_id)
    return msgspec.json.decode(value, type=Document)
