"""Deletion requests: deletes too long for one HTTP request. They are in the catalogue, so none is lost."""

import time
import uuid

from framewell.model.time import TimeRange
from framewell_service.catalogue import Document, Record, Selection
from framewell_service.catalogue.shelf import DELETIONS
from framewell_service.dates import date_time
from framewell_service.errors import FlowNotFound, ServiceError, Unavailable, error_body
from framewell_service.index import Transaction
from framewell_service.timeline.deleting import Deletion
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.flows import Flows

_KEPT_SECONDS = 86400
_SECONDS_BETWEEN_REPORTS = 2


class DeletionRequests:
    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._table = flows.catalogue.table

    async def add(self, flow: Flow, timerange: str, rest: Deletion, caller: str | None) -> Document:
        document = {
            "id": str(uuid.uuid4()),
            "flow_id": flow.id,
            "timerange_to_delete": timerange,
            "delete_flow": False,
            "created": date_time(),
            **({"created_by": caller} if caller else {}),
        }
        return await self._save(Record(document, flow.incarnation), rest, {"status": "started"})

    async def work(self) -> None:
        """Finish the open requests and forget the expired ones. Two processes may safely do so at once."""
        view = await self._table.view()
        async for record in DELETIONS.every(view, Selection({"status": "started"}, reverse=True)):
            await self._finish(record)
        async for record in DELETIONS.every(view, Selection(sort_by="expiry", reverse=True)):
            if record.document["expiry"] > date_time():
                break
            await self._replace(record.id, None)

    async def _finish(self, record: Record) -> None:
        rest: Deletion | None = Deletion(**record.private)
        outcome: Document = {"status": "done"}
        try:
            flow = await self._flows.open(record.document["flow_id"])
            while rest and flow.incarnation == record.incarnation:
                removal_id, rest = rest.removal_id, await rest.run(flow, _SECONDS_BETWEEN_REPORTS)
                await self._flows.release_original(flow, removal_id)
                if rest:
                    await self._save(record, rest, {"status": "started"})
        except FlowNotFound:
            pass
        except Unavailable:
            raise
        except ServiceError as error:
            outcome = {"status": "error", "error": error_body(error)}
        await self._save(record, rest if "error" in outcome else None, outcome)

    async def _save(self, record: Record, rest: Deletion | None, fields: Document) -> Document:
        remaining = TimeRange.from_ns(rest.resume, rest.end) if rest else TimeRange.from_ns(0, 0)
        dates = {"updated": date_time(), "expiry": date_time(time.time() + _KEPT_SECONDS)}
        document = record.document | fields | dates | {"timerange_remaining": str(remaining)}
        await self._replace(
            record.id, Record(document, record.incarnation, private=rest._asdict() if rest else {})
        )
        return document

    async def _replace(self, request_id: str, record: Record | None) -> None:
        async def change(rows: Transaction) -> None:
            DELETIONS.replace(rows, await DELETIONS.get(rows, request_id), record)

        await self._table.commit(change)
