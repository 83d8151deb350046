"""What the catalogue's log notes of each change, for webhooks."""

from collections.abc import Sequence

import msgspec

from framewell.model.projects import classes_of
from framewell_service.catalogue.collections import collectors_of, source_collectors_of
from framewell_service.catalogue.shelf import Document, Record
from framewell_service.index import Reader, Transaction


class Subject(msgspec.Struct, omit_defaults=True):
    """What a webhook's filters ask about an event. A source's event has no flow."""

    source_id: str
    source_collected_by: Sequence[str] = ()
    flow_id: str = ""
    incarnation: str = ""
    collected_by: Sequence[str] = ()
    classes: Sequence[str] = ()
    """The flow's, or in a source's event the source's."""


class Event(msgspec.Struct):
    type: str
    subject: Subject
    body: Document


def classes_in(record: Record | None) -> tuple[str, ...]:
    return tuple(sorted(classes_of(record.document))) if record else ()


async def flow_subject(rows: Reader, flow: Record) -> Subject:
    source_id = flow.document["source_id"]
    (of_source,) = await source_collectors_of(rows, [source_id])
    (of_flow,) = await collectors_of(rows, [flow.id])
    return Subject(source_id, of_source, flow.id, flow.incarnation, of_flow, classes_in(flow))


def note(rows: Transaction, kind: str, subject: Subject, body: Document) -> None:
    rows.note(msgspec.json.encode(Event(kind, subject, body)))
