"""All that one flow id has been: the flow that has it now, and deleted ones that can still come back."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from framewell.model.original import original_id, original_of
from framewell_service.catalogue import Document, Record
from framewell_service.catalogue.originals import possible_originals
from framewell_service.errors import BadRequest, Damaged, FlowNotFound
from framewell_service.index import Reader, State, Table
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.past import earliest, position_at, rows_at
from framewell_service.timeline.removals import Removal, decode_removal, read_removals
from framewell_service.timeline.tracks import track_ids


class Deleted(NamedTuple):
    record: Record
    removal: Removal


class Past(NamedTuple):
    table: Table
    position: int
    rows: State


@dataclass
class Lineage:
    flows: Flows
    id: str
    live: Flow | None
    document: Document
    deleted: list[Deleted]
    """Newest first. One leaves this list when its undo begins, and is then a removal of the live flow."""
    _earliest: dict[str, int] = field(default_factory=dict)

    async def removals(self) -> AsyncIterator[Removal]:
        """Those that can be undone, or have been, newest first. Each names its log."""
        waiting = deque(deleted.removal for deleted in self.deleted)
        if self.live:
            log, reader = self.live.incarnation, self.live.timeline.reader
        else:
            yield (last := waiting.popleft())
            log = self.deleted[0].record.incarnation
            reader = await rows_at(self.flows.tables.open(log), last.position - 1)
        async for removal in removals_of(reader, log):
            if removal.undo or await self.can_undo(removal):
                yield removal
        for removal in waiting:
            if await reader.get(removal.key) is None:
                yield removal

    async def can_undo(self, removal: Removal) -> bool:
        assert removal.log
        if removal.log not in self._earliest:
            self._earliest[removal.log] = await earliest(self.flows.tables.open(removal.log))
        return not removal.is_undone and removal.position > self._earliest[removal.log]

    async def as_of(self, moment: float) -> Past | None:
        """None if no flow had this id at that Unix time."""
        if self.live and self.live.is_in_snapshot:
            raise BadRequest(f"Flow {self.id} is in a snapshot, and has no past. Give no time.")
        logs = [self.live.incarnation] if self.live else []
        if not logs or not await position_at(self.flows.tables.open(logs[0]), moment):
            logs = [removal.log async for removal in self.removals() if removal.is_flow and removal.log]
        for table in map(self.flows.tables.open, logs):
            if position := await position_at(table, moment):
                state = await rows_at(table, position)
                head = await state.get(rows.HEAD)
                if head and rows.decode_head(head).deleted is None:
                    return Past(table, position, state)
        return None


async def removals_of(reader: Reader, log: str) -> AsyncIterator[Removal]:
    async for removal in read_removals(reader, newest_first=True):
        yield removal if removal.log else replace(removal, log=log)


async def deleted_flows(flows: Flows, flow_id: str) -> list[Deleted]:
    """Those with this id that `gc` has left whole, newest first."""
    found = []
    for record in await flows.catalogue.deleted_with_id(flow_id):
        if not flows.reach.admits(record.document):
            continue
        table = flows.tables.open(record.incarnation)
        # Deleting a damaged flow is a way to be rid of it.
        with contextlib.suppress(Damaged):
            value = await table.read(lambda view: view.get(rows.DELETION))
            if value and (removal := decode_removal(value)).position > await earliest(table):
                found.append(Deleted(record, replace(removal, log=record.incarnation)))
    return sorted(found, key=lambda deleted: -deleted.removal.order)


async def open_lineage(flows: Flows, flow_id: str) -> Lineage:
    # Race: an undo moves the flow from the deleted to the live between two reads. So it is looked for twice.
    for _ in range(2):
        try:
            live = await flows.open(flow_id)
            return Lineage(flows, flow_id, live, await live.document(), await deleted_flows(flows, flow_id))
        except FlowNotFound:
            if deleted := await deleted_flows(flows, flow_id):
                return Lineage(flows, flow_id, None, deleted[0].record.document, deleted)
    raise FlowNotFound(flow_id, "GET /deleted-flows lists the deleted flows that can still come back.")


async def open_with_tracks(flows: Flows, flow_id: str) -> list[Lineage]:
    """The flow, and then its tracks at any depth, deleted ones too."""
    found, seen = [await open_lineage(flows, flow_id)], {flow_id}
    for lineage in found:
        for track_id in track_ids(lineage.document):
            if track_id not in seen:
                seen.add(track_id)
                with contextlib.suppress(FlowNotFound):
                    found.append(await open_lineage(flows, track_id))
    return found


async def open_originals(flows: Flows, lineages: Sequence[Lineage]) -> list[Lineage]:
    """Those of a flow and its tracks, as `open_with_tracks` gave them, deleted ones too."""
    possible = await possible_originals(await flows.catalogue.table.view(), lineages[0].id)
    ids, found = {one.id for one in lineages}, []
    for flow_id in sorted({*possible, *(original_id(one.id) for one in lineages if track_ids(one.document))}):
        with contextlib.suppress(FlowNotFound, Damaged):
            lineage = await open_lineage(flows, flow_id)
            if not ids.isdisjoint(original_of(lineage.document)):
                found.append(lineage)
    return found
