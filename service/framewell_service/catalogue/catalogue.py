"""Maps flow ids to their logs, and keeps a copy of each flow's document for listing."""

import time
from collections.abc import AsyncIterator
from functools import partial

import msgspec

from framewell_service.catalogue import events, sources
from framewell_service.catalogue.collections import collectors_of, rows_of_collections, sources_affected
from framewell_service.catalogue.counts import Count, count_flow, counts, put_removed, uncount_flow
from framewell_service.catalogue.search import replace_search_row
from framewell_service.catalogue.shelf import FLOWS, SOURCES, Record
from framewell_service.catalogue.snapshots import kept_pin
from framewell_service.catalogue.summaries import Summary, put_summary, summary_key
from framewell_service.dates import date_time
from framewell_service.index import Query, Reader, Tables, Transaction, prefix_end
from framewell_service.keys import is_flow_log, parts_of
from framewell_service.store import Store

LOG = "catalogue"
LINK_KEY = b"link-key"
"""The row with the secret that seals links."""


class Incarnation(msgspec.Struct):
    id: str
    flow_id: str
    deleted: float | None = None


def incarnation_key(incarnation: str) -> bytes:
    return b"log/" + incarnation.encode()


async def flow_of_log(rows: Reader, log: str) -> Record | None:
    """None if the flow has been deleted, or was never created."""
    if (value := await rows.get(incarnation_key(log))) is None:
        return None
    record = await FLOWS.get(rows, msgspec.json.decode(value, type=Incarnation).flow_id)
    return record if record and record.incarnation == log else None


def _deleted_key(flow_id: str, incarnation: str = "") -> bytes:
    return f"deleted/{flow_id}/{incarnation}".encode()


def reference_key(owner: str, referrer: str) -> bytes:
    return f"loan/{owner}/{referrer}".encode()


async def _has_written_flows(store: Store) -> bool:
    """Tells a catalogue that is lost from one that was never used. Only then is the store listed."""
    async for stat in store.list():
        match parts_of(stat.key):
            # A flow's first entry proves nothing: its creation may have died before it reached the catalogue.
            case ["log", log, position] if position != "1" and (is_flow_log(log) or log == LOG):
                return True
    return False


class Catalogue:
    def __init__(self, tables: Tables, *, is_behind: bool = False) -> None:
        """One that `is_behind`, as a copy's is, may lack flows that have been written to, and be sound."""
        is_behind |= tables.is_copy
        self.table = tables.open(LOG, None if is_behind else partial(_has_written_flows, tables.store))

    async def flow(self, flow_id: str) -> Record | None:
        return await self.table.read(lambda view: FLOWS.get(view, flow_id))

    async def incarnation(self, incarnation: str) -> Incarnation | None:
        value = await self.table.read(lambda view: view.get(incarnation_key(incarnation)))
        return None if value is None else msgspec.json.decode(value, type=Incarnation)

    async def incarnations(self) -> AsyncIterator[Incarnation]:
        """Every flow log, of live and deleted flows alike."""
        async for page in (await self.table.view()).pages(Query(b"log/", prefix_end(b"log/"), 1024)):
            for _, value in page:
                yield msgspec.json.decode(value, type=Incarnation)

    async def add_flow(self, record: Record) -> bool:
        """False if the id is taken."""

        async def change(rows: Transaction) -> bool:
            if await FLOWS.get(rows, record.id) or await kept_pin(rows, record.id):
                return False
            await sources.check_fits_source(rows, record.document)
            await replace_flow(rows, record.id, None, record)
            incarnation = Incarnation(record.incarnation, record.id)
            rows.insert(incarnation_key(record.incarnation), msgspec.json.encode(incarnation))
            return True

        return await self.table.commit(change)

    async def update_flow(self, record: Record) -> None:
        """Copy a change from the flow's own log. Late and repeated copies do nothing."""

        async def change(rows: Transaction) -> None:
            known = await FLOWS.get(rows, record.id)
            if known and known.incarnation == record.incarnation and known.version < record.version:
                await replace_flow(rows, record.id, known, record)

        await self.table.commit(change)

    async def remove_flow(self, flow_id: str, incarnation: str, removed_bytes: int | None = None) -> None:
        async def change(rows: Transaction) -> None:
            if removed_bytes is not None:
                await put_removed(rows, incarnation, removed_bytes)
            known = await FLOWS.get(rows, flow_id)
            if known and known.incarnation == incarnation:
                await replace_flow(rows, flow_id, known, None)
                deleted = Incarnation(incarnation, flow_id, time.time())
                rows.put(incarnation_key(incarnation), msgspec.json.encode(deleted))
                rows.delete(summary_key(incarnation))
                rows.put(_deleted_key(flow_id, incarnation), msgspec.json.encode(known))

        await self.table.commit(change)

    async def deleted(
        self, flow_id: str | None = None, after: str | None = None
    ) -> AsyncIterator[list[tuple[str, Record]]]:
        """Batches of the flows that may be able to come back, each with its place. Only its log can tell."""
        prefix = b"deleted/" if flow_id is None else _deleted_key(flow_id)
        start = max(prefix, after.encode() + b"\x01") if after else prefix
        if start < prefix_end(prefix):
            async for page in (await self.table.view()).pages(Query(start, prefix_end(prefix), 32)):
                yield [(key.decode(), msgspec.json.decode(value, type=Record)) for key, value in page]

    async def deleted_with_id(self, flow_id: str) -> list[Record]:
        return [record async for batch in self.deleted(flow_id) for _, record in batch]

    async def forget_deleted(self, flow_id: str, incarnation: str) -> None:
        """It has come back, or no longer can."""
        key = _deleted_key(flow_id, incarnation)

        async def change(rows: Transaction) -> None:
            rows.delete(key)
            await put_removed(rows, incarnation, 0)

        if await self.table.read(lambda view: view.get(key)):
            await self.table.commit(change)

    async def set_summary(
        self, incarnation: str, summary: Summary | int, removed_bytes: int | None = None
    ) -> None:
        """See `put_summary`."""

        async def change(rows: Transaction) -> None:
            if record := await flow_of_log(rows, incarnation):
                if await put_summary(rows, incarnation, summary) and counts(record):
                    idle_with = Count(summary.frames, summary.size) if isinstance(summary, Summary) else None
                    await count_flow(rows, incarnation, idle_with)
                if removed_bytes is not None:
                    await put_removed(rows, incarnation, removed_bytes)

        await self.table.commit(change)

    async def add_deleted(self, incarnation: Incarnation) -> None:
        """Take in the log of a flow that is gone, so that `gc` can collect what is left of it."""

        async def change(rows: Transaction) -> None:
            rows.put(incarnation_key(incarnation.id), msgspec.json.encode(incarnation))

        await self.table.commit(change)

    async def record_references(self, owners: set[str], referrer: str) -> None:
        """Note that `referrer` may refer to objects that `owners` allocated, before it first does."""
        keys = [reference_key(owner, referrer) for owner in owners - {referrer}]

        async def change(rows: Transaction) -> None:
            for key, known in zip(keys, await rows.get_many(keys), strict=True):
                if known is None:
                    rows.insert(key)

        if keys:
            await self.table.commit(change)

    async def possible_referrers(self, owner: str) -> AsyncIterator[str]:
        """The only flow logs that can refer to an object that `owner` allocated."""
        view, prefix = await self.table.view(), f"loan/{owner}/".encode()
        # Anyone can make up an object's name, and with it an owner.
        if await view.get(incarnation_key(owner)) is None:
            return
        yield owner
        async for page in view.pages(Query(prefix, prefix_end(prefix), 1024)):
            for key, _ in page:
                yield key.removeprefix(prefix).decode()


async def replace_flow(rows: Transaction, flow_id: str, old: Record | None, new: Record | None) -> None:
    """Change a flow's record, with its collections, its sources and the events for them all."""
    was = await events.flow_subject(rows, old) if old else None
    moved = (was and was.source_id) != (new and new.document["source_id"])
    collectors = {flow_id, *((await collectors_of(rows, [flow_id]))[0] if moved else ())}
    before = await rows_of_collections(rows, collectors)
    await replace_search_row(rows, old, new)
    was_counted, is_counted = (one.incarnation if one and counts(one) else None for one in (old, new))
    if was_counted and was_counted != is_counted:
        await uncount_flow(rows, was_counted)
    if is_counted and is_counted != was_counted:
        await count_flow(rows, is_counted)
    FLOWS.replace(rows, old, new)
    after = await rows_of_collections(rows, collectors)
    rows.swap(before, after)
    affected = sources_affected(before, after)

    if new:
        if await sources.provide_source(rows, new.document):
            affected.discard(new.document["source_id"])
        if old and not moved:
            await sources.follow_classes(rows, old.document, new.document)
        subject = await events.flow_subject(rows, new)
        shown = new.document | ({"collected_by": subject.collected_by} if subject.collected_by else {})
        events.note(rows, "flows/updated" if old else "flows/created", subject, {"flow": shown})
    elif was:
        events.note(rows, "flows/deleted", was, {"flow_id": flow_id})
    if was and moved:
        await sources.drop_source_if_unused(rows, was)
    for source in filter(None, await SOURCES.get_many(rows, sorted(affected))):
        await sources.write_source(rows, source, source.document | {"updated": date_time()})
