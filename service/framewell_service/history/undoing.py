"""Undoing one removal in a flow and its tracks: choosing it, and bringing back flows and frames."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from framewell.model.time import MIN_NS, SECOND, Timestamp
from framewell_service.catalogue import Document
from framewell_service.errors import Conflict, Forbidden, Gone, NotFound, ReadOnly
from framewell_service.history.lineage import Deleted, Lineage, open_originals, open_with_tracks, removals_of
from framewell_service.history.restoring import Restoration
from framewell_service.index import Reader, Transaction
from framewell_service.log.floor import elapsed
from framewell_service.objects.references import References
from framewell_service.tams.flows import (
    FLOW_RETENTION,
    SEGMENT_RETENTION,
    FlowDocuments,
    retention_of,
    revived,
    without_retention,
)
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Flow, check_writable, read_document, read_head, snapshot_error
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.horizon import collected
from framewell_service.timeline.past import PastHold, holding, rows_at
from framewell_service.timeline.removals import RETENTION, Removal, Undo

_REMOVALS_AT_ONCE = 1000
_AT_ONCE_NS = 60 * SECOND


@dataclass
class Outcome:
    """For one flow."""

    is_revived: bool = False
    restored: int = 0
    superseded: int = 0
    lost: int = 0
    expired: int = 0
    withdrawn: int = 0

    def add(self, removal: Removal, undo: Undo) -> None:
        self.is_revived |= removal.is_flow
        self.restored += undo.restored
        self.superseded += undo.superseded
        self.lost += undo.lost
        self.expired += undo.expired
        self.withdrawn += undo.withdrawn


@dataclass
class Undone:
    removal_id: str
    is_done: bool = True
    flows: dict[str, Outcome] = field(default_factory=dict)
    originals: set[str] = field(default_factory=set)
    """The ids of those that may come back with the flows. They are no tracks, and stay out of `flows`."""
    has_original: bool = False

    def add(self, flow_id: str, removal: Removal, undo: Undo) -> None:
        if flow_id in self.originals:
            self.has_original |= not undo.lost
        else:
            self.flows.setdefault(flow_id, Outcome()).add(removal, undo)
        self.is_done &= undo.is_done


@dataclass
class Undoing:
    """One request."""

    flows: Flows
    documents: FlowDocuments
    references: References
    caller: str | None
    request: str
    """The same for each try of one undo. It may be empty."""
    drop_retention: bool
    may_delete: bool

    async def run(self, flow_id: str, removal_id: str | None, seconds: float) -> Undone:
        """With no `removal_id`, the last. If the time runs out, the same request again goes on."""
        deadline = elapsed() + seconds
        lineages = await open_with_tracks(self.flows, flow_id)
        if (live := lineages[0].live) and live.is_in_snapshot:
            raise snapshot_error(flow_id)
        undone = Undone(removal_id or await self._choose(lineages))
        # The tracks go first: if this stops half-way, the multi flow is still listed as deleted.
        work = [(one, await self._pending(one, lineages[0], undone)) for one in reversed(lineages)]
        for original in await open_originals(self.flows, lineages):
            undone.originals.add(original.id)
            # An original that cannot come back must not keep the frames from it.
            with contextlib.suppress(Conflict, Gone, ReadOnly):
                work.insert(0, (original, await self._pending(original, lineages[0], undone)))
        if not any(removals for _, removals in work):
            if undone.flows:
                return undone
            raise NotFound(
                f"Flow {flow_id} has no removal {undone.removal_id} that can still be undone. "
                "Its history lists those that can."
            )

        async with contextlib.AsyncExitStack() as stack:
            holds: dict[str | None, PastHold] = {}
            for removal in sorted((one for _, some in work for one in some), key=lambda one: one.position):
                if removal.log and removal.log not in holds:
                    hold = holding(self.flows.tables.open(removal.log), removal.position - 1)
                    holds[removal.log] = await stack.enter_async_context(hold)
            for lineage, removals in work:
                await self._prepare(lineage, removals)
            has_time = True
            for lineage, removals in work:
                for removal in removals:
                    undo = removal.undo or Undo(self.request, removal.start)
                    if has_time:
                        undo = await self._restore(lineage, removal, holds[removal.log], deadline)
                        has_time = elapsed() < deadline
                    undone.add(lineage.id, removal, undo)
            for held in holds.values():
                held.outlasts_request = not undone.is_done
        return undone

    async def _choose(self, lineages: Sequence[Lineage]) -> str:
        last: list[Removal] = []
        expired: Lineage | None = None
        for lineage in lineages:
            is_found = False
            async for removal in lineage.removals():
                if self.request and removal.undo and removal.undo.request == self.request:
                    return removal.id
                if is_found or not await lineage.can_undo(removal):
                    continue
                # On a camera retention is nearly always the last to have removed something.
                if removal.id == RETENTION and not removal.is_flow and self._expires(lineage, removal):
                    expired = lineage
                else:
                    last.append(removal)
                    is_found = True
        if not lineages[0].live:
            return lineages[0].deleted[0].removal.id
        if last:
            return max(last, key=lambda removal: removal.order).id
        if expired:
            raise _would_expire(expired.id, SEGMENT_RETENTION)
        raise Conflict(
            f"Flow {lineages[0].id} has no removal to undo. A removal can be undone until gc collects it, "
            "once FRAMEWELL_GC_GRACE has passed."
        )

    async def _pending(self, lineage: Lineage, asked: Lineage, undone: Undone) -> list[Removal]:
        """The flow's part of the removal that is still to do, checked. What is done goes into `undone`."""
        pending, expired_by = list[Removal](), None
        async for removal in lineage.removals():
            if removal.id != undone.removal_id and not _went_with(removal, lineage, asked, undone.removal_id):
                continue
            if removal.undo and removal.undo.is_done:
                if removal.id != RETENTION or removal.undo.request == self.request:
                    undone.add(lineage.id, removal, removal.undo)
            elif not await lineage.can_undo(removal):
                raise collected()
            elif not lineage.live and removal is not lineage.deleted[0].removal:
                if not pending:
                    raise Conflict(f"Flow {lineage.id} has been deleted since. Undo that first.")
                undone.is_done = False
            elif not removal.undo and (tag := self._expires(lineage, removal)):
                expired_by = tag
            elif len(pending) < _REMOVALS_AT_ONCE:
                pending.append(replace(removal, id=undone.removal_id))
            else:
                undone.is_done = False
        if expired_by and not pending and lineage.id not in undone.flows:
            raise _would_expire(lineage.id, expired_by)
        if not self.may_delete and any(removal.replacements for removal in pending):
            raise Forbidden(
                "Undoing a replacement deletes its frames, and so needs the scope tams-api/delete."
            )
        if pending and lineage.live:
            check_writable(lineage.live.head)
        return pending

    def _cutoff(self, document: Document) -> int:
        offset = None if self.drop_retention else retention_of(document, SEGMENT_RETENTION)
        return MIN_NS if offset is None else Timestamp.now().ns - offset

    def _expires(self, lineage: Lineage, removal: Removal) -> str | None:
        """The tag that would at once remove again all that the undo brings back."""
        if not lineage.live and not self.drop_retention:
            offset = retention_of(lineage.document, FLOW_RETENTION)
            if offset is not None and offset < _AT_ONCE_NS:
                return FLOW_RETENTION
        return SEGMENT_RETENTION if removal.frames and removal.end <= self._cutoff(lineage.document) else None

    async def _prepare(self, lineage: Lineage, removals: Sequence[Removal]) -> None:
        """Leave the flow live, with a row for each of these removals."""
        if lineage.live and self.drop_retention and without_retention(lineage.document) != lineage.document:
            await self.documents.edit(lineage.live, self.caller, without_retention)
        for removal in removals:
            for deleted in lineage.deleted:
                if removal.is_flow and deleted.record.incarnation == removal.log:
                    lineage.live = await self._revive(deleted, removal, is_taken=lineage.live is not None)

    async def _revive(self, deleted: Deleted, removal: Removal, *, is_taken: bool) -> Flow:
        """Give the id a new incarnation, unless it has one, and hand that the deleted one's removals.

        The frames then come back as those of any removal do, so a request that dies here loses nothing.
        """
        flow_id, log = deleted.record.id, deleted.record.incarnation
        last = await rows_at(self.flows.tables.open(log), removal.position - 1)
        head = await read_head(last, flow_id)
        if not is_taken:
            document = revived(await read_document(last, flow_id), self.caller)
            document = without_retention(document) if self.drop_retention else document
            await self.flows.create(document, previous=head)
        flow = await self.flows.open(flow_id)
        if removal.frames and flow.head.container != head.container:
            raise Conflict(
                f"Flow {flow_id} has been created again, with another container. "
                "Clip the deleted one into a new flow instead, as of a time before its deletion."
            )
        await _inherit(flow, last, log, removal)
        await self.flows.catalogue.forget_deleted(flow_id, log)
        return flow

    async def _restore(self, lineage: Lineage, removal: Removal, hold: PastHold, deadline: float) -> Undo:
        assert lineage.live
        cutoff = self._cutoff(lineage.document)
        return await Restoration(self.references, lineage.live, removal, hold, self.request, cutoff).run(
            deadline
        )


def _went_with(removal: Removal, track: Lineage, multi: Lineage, removal_id: str) -> bool:
    """A client that names no removal deletes a multi flow and its tracks one by one. They return together."""
    if track.live or multi.live or removal is not track.deleted[0].removal:
        return False
    return multi.deleted[0].removal.id == removal_id and multi.deleted[0].removal.is_alone


async def _inherit(flow: Flow, last: Reader, log: str, deletion: Removal) -> None:
    async def add(removals: Sequence[Removal], transaction: Transaction) -> None:
        known = await transaction.get_many([removal.key for removal in removals])
        for removal in (removal for removal, value in zip(removals, known, strict=True) if value is None):
            transaction.insert(removal.key, rows.encode(removal))

    batch = [deletion]
    async for removal in removals_of(last, log):
        if len(batch) == _REMOVALS_AT_ONCE:
            await flow.change(partial(add, batch))
            batch = []
        batch.append(removal)
    await flow.change(partial(add, batch))


def _would_expire(flow_id: str, tag: str) -> Conflict:
    return Conflict(
        f"The tag {tag} of flow {flow_id} would at once delete again what this undo brings back. "
        "Give --drop-retention (drop_retention over HTTP and in Python) to remove the retention tags too."
    )
