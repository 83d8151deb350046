"""Rebuilding the service's own tables from what is left of them, and from the flows' logs."""

import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from framewell.model.words import counted
from framewell_service.catalogue import Incarnation, Record, catalogue
from framewell_service.catalogue.rebuilding import Remains, rebuild_rows
from framewell_service.dates import seconds_of
from framewell_service.errors import Damaged
from framewell_service.index import Query, State, Transaction
from framewell_service.index.rows import FIRST, LAST, split
from framewell_service.keys import is_flow_log
from framewell_service.log import TableRoot
from framewell_service.maintenance.damage.flow_rows import owners_of_objects
from framewell_service.maintenance.damage.report import LogReport
from framewell_service.maintenance.damage.salvage import entries_beyond, replace_rows, salvaged_rows
from framewell_service.maintenance.damage.snapshots import restore_snapshots
from framewell_service.maintenance.damage.survey import Survey
from framewell_service.maintenance.gc import schedule
from framewell_service.maintenance.gc_hold import hold_gc
from framewell_service.objects import directory
from framewell_service.objects.rows import RECORDS, decode_record
from framewell_service.timeline import rows
from framewell_service.timeline.flows import write_document

_LONGEST_CREATION = 3600


@dataclass
class _FlowLog:
    name: str
    head: rows.Head
    record: Record | None
    """None if the flow is deleted."""
    has_grown: bool
    owners: set[str]

    @property
    def created(self) -> float:
        return seconds_of(self.record.document["created"]) if self.record else 0


async def rebuild(survey: Survey, report: LogReport) -> None:
    """The record of damage must have stopped all writers."""
    services, name = survey.services, report.log.name
    layout = services.tables.layout(name)
    state = await salvaged_rows(report, layout, may_write=False)
    whole_until = 0 if report.has_lost_pages else state.time
    async for entry in entries_beyond(report, state.tip.position):
        # A lost entry may have dropped a row that this one adds again.
        state.tail.then(
            [*entry.drops, *((key, key + b"\x01") for key, _ in map(split, entry.adds))], entry.adds
        )

    if name == catalogue.LOG:
        remains = Remains(
            {key: value async for page in state.pages(Query(FIRST, LAST, 1024)) for key, value in page}
        )
        state = State(layout, TableRoot())
        await _rebuild_catalogue(survey, report, remains, whole_until, state)
    elif name == directory.LOG:
        await hold_gc(services.store, "The objects log was rebuilt.")
        async for key, value in _chosen_ids(survey):
            state.tail.then([(key, key + b"\x01")], [key + b"\0" + value])
        await replace_rows(report, state, leap=True)
        survey.say(
            "the objects log: Rebuilt, with the ids that TAMS clients chose for objects in use. URLs that "
            "clients added to objects in the lost part are gone: add them again."
        )
    elif name == schedule.LOG:
        await replace_rows(report, State(layout, TableRoot()), leap=True)
        survey.say(f"{survey.title(name)}: Emptied. The next run of gc is a full pass, which fills it again.")
    else:
        await replace_rows(report, state, leap=True)
        survey.say(
            f"{survey.title(name)}: Rebuilt from what is left. Webhooks may be sent some events again."
        )


async def _chosen_ids(survey: Survey) -> AsyncIterator[tuple[bytes, bytes]]:
    for name in survey.flow_logs():
        layout = survey.services.tables.layout(name)
        state = await salvaged_rows(await survey.check(name), layout, may_write=False)
        async for page in state.pages(rows.every(RECORDS, 256)):
            for stored in (decode_record(value) for _, value in page):
                if stored.id != stored.name:
                    yield directory.alias_key(stored.id), stored.name.encode()


async def _rebuild_catalogue(
    survey: Survey, report: LogReport, remains: Remains, whole_until: float, state: State
) -> None:
    """`whole_until` is a time before which the catalogue has lost nothing."""
    known, records = remains.incarnations(), remains.flows()
    by_id: defaultdict[str, list[_FlowLog]] = defaultdict(list)
    for name in sorted({*known, *filter(is_flow_log, survey.listing.logs)}):
        is_deleted = name in known and known[name].deleted is not None
        if not is_deleted and (flow := await _read_flow(survey, name, records.get(name))):
            by_id[flow.head.flow_id].append(flow)

    live: list[_FlowLog] = []
    renamed: list[_FlowLog] = []
    deletions: defaultdict[str, float] = defaultdict(float)
    for incarnation in known.values():
        deletions[incarnation.flow_id] = max(deletions[incarnation.flow_id], incarnation.deleted or 0)
    for flow_id, logs in by_id.items():
        for flow in logs:
            if flow.head.deleted is not None:
                known[flow.name] = Incarnation(flow.name, flow_id, flow.head.deleted)
                deletions[flow_id] = max(deletions[flow_id], flow.head.deleted)
        # A log with one entry is an empty flow, or a creation that died or lost a race. It counts only if the
        # catalogue can have lost its row, and no other flow had the id then.
        unlisted_since = max(deletions[flow_id], whole_until - _LONGEST_CREATION)
        candidates = [
            flow
            for flow in logs
            if flow.record and (flow.has_grown or flow.name in known or flow.created > unlisted_since)
        ]
        candidates.sort(key=lambda flow: (flow.has_grown or flow.name in known, flow.created))
        live += candidates[-1:]
        renamed += [flow for flow in candidates[:-1] if flow.has_grown]
        for flow in (flow for flow in candidates[:-1] if flow.name in known and not flow.has_grown):
            known[flow.name] = Incarnation(flow.name, flow_id, time.time())

    await hold_gc(survey.services.store, "The catalogue was rebuilt.")
    for flow in renamed:
        await _give_new_id(survey, flow)
    live += renamed
    transaction = Transaction(state)
    references = [(owner, flow.name) for flow in live for owner in flow.owners]
    await rebuild_rows(transaction, remains, [flow.record for flow in live if flow.record], known, references)
    every_log = sorted({*known, *(flow.name for flow in live)})
    of_snapshots = await restore_snapshots(survey, remains, every_log, transaction)
    state.tail.then((), transaction.changes.adds)
    await replace_rows(report, state, leap=True)

    kept = ", ".join(counted(remains.count(kind), kind) for kind in ("webhook", "profile", "source"))
    survey.say(
        f"the catalogue log: Rebuilt with {counted(len(live), 'flow')}, from their own logs. Of the old "
        f"catalogue, it keeps {kept}. Whatever else it had is lost: webhooks, profiles, edits of sources and "
        "of the service's description, and unfinished deletion requests."
    )
    for line in of_snapshots:
        survey.say(f"the catalogue log: {line}")
    profiles = {flow.record.document.get("profile_id") for flow in live if flow.record}
    for profile in sorted(id_ for id_ in profiles if id_ and f"profile/{id_}".encode() not in remains.rows):
        survey.say(f"the catalogue log: Profile {profile} is lost. The flows that name it keep its fields.")


async def _read_flow(survey: Survey, name: str, listed: Record | None) -> _FlowLog | None:
    """From as much of its log as can be read. None if nothing says which flow it is."""
    report = await survey.check(name)
    state = await salvaged_rows(report, survey.services.tables.layout(name), may_write=False)
    owners = {owner async for owner in owners_of_objects(state)}
    value, document = await state.get_many([rows.HEAD, rows.DOCUMENT])
    head = rows.decode_head(value) if value else None
    record = Record(msgspec.json.decode(document), name, head.version) if head and document else None
    if listed and (
        head is None or (head.deleted is None and (not record or record.version < listed.version))
    ):
        head, record = rows.Head(listed.id, listed.version, None, None, False), listed
    if head is None or (record is None and head.deleted is None):
        return None
    return _FlowLog(name, head, record, report.keys.has_grown, owners)


async def _give_new_id(survey: Survey, flow: _FlowLog) -> None:
    """Both logs with the id have been written to, as when a flow was made again after its row was lost."""
    assert flow.record
    document = flow.record.document | {"id": str(uuid.uuid4())}

    async def change(transaction: Transaction) -> int:
        return write_document(transaction, document, flow.head, False)

    # A damaged log takes the catalogue's description when it is rolled back.
    version = flow.head.version + 1
    with suppress(Damaged):
        version = await survey.services.tables.open(flow.name).commit(change)
    flow.record = Record(document, flow.name, version)
    survey.say(f"flow {flow.head.flow_id}: Two logs have this id. The older is now flow {document['id']}.")
