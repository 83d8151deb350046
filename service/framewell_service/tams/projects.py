"""What a flow's document may name, and which flows take on a change of its classes."""

from collections.abc import AsyncIterator

from framewell.model.original import original_id, original_of
from framewell.model.projects import classes_of
from framewell.model.tree import IN_TREE, TREE
from framewell_service.catalogue import Document, Record, Selection, TagFilter
from framewell_service.catalogue.reach import Reach
from framewell_service.catalogue.shelf import FLOWS, SOURCES
from framewell_service.catalogue.snapshots import kept_pin
from framewell_service.errors import Forbidden, IdTaken
from framewell_service.index import Reader
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.tracks import open_tracks, track_ids


async def as_created(flows: Flows, given: Document) -> Document:
    """A new flow with its creator's classes, checked."""
    if not flows.reach.is_limited:
        return given
    flow_id, view = given["id"], await flows.catalogue.table.view()
    live = await FLOWS.get(view, flow_id)
    # A deleted flow keeps its id too, or its undo would have nowhere to go.
    holders = [live] if live else await flows.catalogue.deleted_with_id(flow_id)
    if not all(flows.reach.admits(one.document) for one in holders) or await kept_pin(view, flow_id):
        raise IdTaken(f"The id {flow_id} is taken, outside this token's classes. Give another.")
    await check_named(view, flows.reach, given)
    return flows.reach.for_new(given)


async def check_named(rows: Reader, reach: Reach, new: Document, old: Document | None = None) -> None:
    """A flow shows up in the sources and flows that it names, so the caller must reach those that exist."""
    if not old or old["source_id"] != new["source_id"]:
        await check_sources(rows, reach, [new["source_id"]])
    await check_flows(rows, reach, sorted(_named(new) - (_named(old) if old else set())))


async def check_flows(rows: Reader, reach: Reach, ids: list[str]) -> None:
    _check("Flow", reach, await FLOWS.get_many(rows, ids))


async def check_sources(rows: Reader, reach: Reach, ids: list[str]) -> None:
    _check("Source", reach, await SOURCES.get_many(rows, ids))


def _check(kind: str, reach: Reach, records: list[Record | None]) -> None:
    for record in filter(None, records):
        if not reach.admits(record.document):
            raise Forbidden(f"{kind} {record.id} is outside this token's classes. Name another.")


def _named(document: Document) -> set[str]:
    return {item["id"] for item in document.get("flow_collection", ())} | set(original_of(document))


async def parts_to_change(
    flows: Flows, old: Document, new: Document
) -> AsyncIterator[tuple[Flow, frozenset[str]]]:
    """A flow's tracks and original, and a tree's movies and sequences, each with the classes that it gets.

    One that has classes, and none of the flow's, belongs to another project and stays as it is.
    """
    was, now = classes_of(old), classes_of(new)
    wholes = [new["id"]]
    if TREE in new.get("tags", {}):
        members = FLOWS.every(
            await flows.catalogue.table.view(), Selection(tags=TagFilter({IN_TREE: wholes[:]}))
        )
        wholes += [one.id async for one in members if one.document["tags"][IN_TREE] == [new["id"], one.id]]
    ids = [*wholes, *track_ids(new), *map(original_id, wholes)]
    async for part, document in open_tracks(flows, new["id"], ids):
        has = classes_of(document)
        if (not has or has & was) and (gets := (has - (was - now)) | flows.reach.held(now)) != has:
            yield part, gets
