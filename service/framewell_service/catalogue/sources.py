"""Sources. One exists for as long as a flow names it."""

from collections.abc import Sequence

from framewell.model.projects import classes_of
from framewell_service.catalogue import events
from framewell_service.catalogue.collections import source_collectors_of, source_members_of
from framewell_service.catalogue.reach import with_classes
from framewell_service.catalogue.shelf import FLOWS, SOURCES, Document, Record
from framewell_service.dates import date_time
from framewell_service.errors import BadRequest
from framewell_service.index import Reader, Transaction

_FROM_FIRST_FLOW = ("format", "label", "description", "created_by", "updated_by")


async def shown_sources(rows: Reader, sources: Sequence[Record]) -> list[Document]:
    ids = [source.id for source in sources]
    derived = zip(await source_members_of(rows, ids), await source_collectors_of(rows, ids), strict=True)
    return [
        source.document
        | ({"source_collection": members} if members else {})
        | ({"collected_by": collectors} if collectors else {})
        for source, (members, collectors) in zip(sources, derived, strict=True)
    ]


async def check_fits_source(rows: Reader, flow: Document) -> None:
    source = await SOURCES.get(rows, flow["source_id"])
    if source and source.document["format"] != flow["format"] and await _has_other_flows(rows, flow):
        raise BadRequest(
            f"format: source {source.id} has the format {source.document['format']}, and so must all its "
            "flows. Give this flow another source_id."
        )


async def provide_source(rows: Transaction, flow: Document) -> bool:
    """Make the flow's source, or let it follow its only flow's format. True if either was done."""
    old, now = await SOURCES.get(rows, flow["source_id"]), date_time()
    if old is None:
        inherited = {name: flow[name] for name in _FROM_FIRST_FLOW if name in flow}
        # Framewell's own tags describe one encoding of the source, and may be large.
        if tags := {k: v for k, v in flow.get("tags", {}).items() if not k.startswith("framewell_")}:
            inherited["tags"] = tags
        await write_source(rows, None, {"id": flow["source_id"], **inherited, "created": now, "updated": now})
    elif old.document["format"] != flow["format"] and not await _has_other_flows(rows, flow):
        await write_source(rows, old, old.document | {"format": flow["format"], "updated": now})
    else:
        return False
    return True


async def follow_classes(rows: Transaction, old: Document, new: Document) -> None:
    """A source changes its classes with its only flow, unless it has been given others."""
    if classes_of(old) != classes_of(new) and not await _has_other_flows(rows, new):
        source = await SOURCES.get(rows, new["source_id"])
        if source and classes_of(source.document) == classes_of(old):
            await write_source(
                rows, source, with_classes(source.document, classes_of(new)) | {"updated": date_time()}
            )


async def drop_source_if_unused(rows: Transaction, subject: events.Subject) -> None:
    if not await FLOWS.ids_with(rows, "source_id", subject.source_id, 1):
        SOURCES.replace(rows, old := await SOURCES.get(rows, subject.source_id), None)
        about = events.Subject(subject.source_id, subject.source_collected_by, classes=events.classes_in(old))
        events.note(rows, "sources/deleted", about, {"source_id": subject.source_id})


async def write_source(rows: Transaction, old: Record | None, document: Document) -> None:
    SOURCES.replace(rows, old, new := Record(document))
    (shown,) = await shown_sources(rows, [new])
    subject = events.Subject(new.id, shown.get("collected_by", ()), classes=events.classes_in(new))
    events.note(rows, "sources/updated" if old else "sources/created", subject, {"source": shown})


async def _has_other_flows(rows: Reader, flow: Document) -> bool:
    return bool(set(await FLOWS.ids_with(rows, "source_id", flow["source_id"], 2)) - {flow["id"]})
