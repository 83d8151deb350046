"""Flow documents: what a client may set, what the service keeps up, and what a reply adds."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Sequence
from functools import partial

from framewell.model.projects import AUTH_CLASSES, classes_of
from framewell.model.time import TimeRange, parse_ns
from framewell_service.catalogue import Document, Record
from framewell_service.catalogue.collections import collectors_of
from framewell_service.catalogue.reach import with_classes
from framewell_service.catalogue.shelf import FLOWS, PROFILES
from framewell_service.catalogue.sources import check_fits_source
from framewell_service.catalogue.summaries import summaries_of
from framewell_service.dates import date_time
from framewell_service.errors import BadRequest, Damaged, FlowNotFound, Forbidden, NewerFormat, ReadOnly
from framewell_service.index import View
from framewell_service.tams import shapes
from framewell_service.tams.projects import as_created, check_named, check_sources, parts_to_change
from framewell_service.tams.showing import extent_of
from framewell_service.timeline.flow import Flow, read_only_error, snapshot_error
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.tracks import open_tracks, track_ids

SEGMENT_RETENTION, FLOW_RETENTION = "segment_retention_offset", "flow_retention_offset"
_MANAGED = ("created", "metadata_updated", "segments_updated", "timerange", "collected_by")
_BOOKKEEPING = (*_MANAGED, "metadata_version", "updated_by")
_EDITS_AT_ONCE = 32


def retention_of(document: Document, tag: str) -> int | None:
    if (value := document.get("tags", {}).get(tag)) is None:
        return None
    try:
        if isinstance(value, str) and (offset := parse_ns(value)) >= 0:
            return offset
    except ValueError:
        pass
    raise BadRequest(f"The tag {tag} is an age in seconds:nanoseconds, such as 3600:0 for an hour.")


def without(document: Document, names: Sequence[str]) -> Document:
    return {name: value for name, value in document.items() if name not in names}


def without_retention(document: Document) -> Document:
    tags = document.get("tags")
    return document | {"tags": without(tags, [SEGMENT_RETENTION, FLOW_RETENTION])} if tags else document


def revived(document: Document, caller: str | None) -> Document:
    """For a deleted flow that comes back. It counts as changed now, so its own retention starts again."""
    return _stamped(without(document, _BOOKKEEPING), document, caller)


def _segment_retention(document: Document) -> object:
    return document.get("tags", {}).get(SEGMENT_RETENTION)


def _with_segment_retention(value: object, document: Document) -> Document:
    tags = without(document.get("tags", {}), [SEGMENT_RETENTION])
    return document | {"tags": tags if value is None else tags | {SEGMENT_RETENTION: value}}


def _edited(
    caller: str | None, edit: Callable[[Document], Document], unlocking: bool, old: Document
) -> Document:
    if old.get("read_only") and not unlocking:
        raise read_only_error(old["id"])
    return _stamped(_linked(edit(without(old, [*_BOOKKEEPING, "profile_id"])), old), old, caller)


def _technical(document: Document) -> Document:
    return {name: document[name] for name in shapes.TECHNICAL_FIELDS if name in document}


def _stamped(document: Document, old: Document | None, caller: str | None) -> Document:
    """The document to store, with its dates, authors and version."""
    for tag in (SEGMENT_RETENTION, FLOW_RETENTION):
        retention_of(document, tag)
    now, old = date_time(), old or {}
    new = without(document, _MANAGED) | {"created": old.get("created", now), "metadata_updated": now}
    for name, default in (("created_by", old.get("created_by") if old else caller), ("updated_by", caller)):
        if default is not None:
            new.setdefault(name, default)
    version = old.get("metadata_version")
    if new.get("metadata_version", version) == version:
        unchanged = version is not None and without(new, _BOOKKEEPING) == without(old, _BOOKKEEPING)
        new["metadata_version"] = version if unchanged else secrets.token_hex(8)
    return new


def _linked(given: Document, old: Document) -> Document:
    """A flow stays linked to its profile until `profile_id` says otherwise."""
    if "profile_id" in given or "profile_id" not in old:
        return given if given.get("profile_id") else without(given, ["profile_id"])
    if _technical(given) != _technical(old):
        raise BadRequest(
            f"This flow takes its technical fields from profile {old['profile_id']}. "
            'To change them, PUT the flow with "profile_id": "".'
        )
    return given | {"profile_id": old["profile_id"]}


class FlowDocuments:
    def __init__(self, flows: Flows) -> None:
        self._flows = flows
        self._catalogue = flows.catalogue

    async def checked(self, given: Document, *, may_echo_profile: bool, view: View | None = None) -> Document:
        """A valid flow, with its profile's fields. An echo repeats them as GET gave them."""
        profile_id = shapes.check(given, shapes.FlowCommon, "flow").profile_id
        view = view or await self._catalogue.table.view()
        if profile_id:
            if (profile := await PROFILES.get(view, profile_id)) is None:
                raise BadRequest(f"profile_id: there is no profile {profile_id}. See /service/profiles.")
            inherited = _technical(profile.document["flow_metadata"])
            for name, value in _technical(given).items():
                if not may_echo_profile or value != inherited.get(name):
                    raise BadRequest(f"{name} comes from the profile. Leave out either it or profile_id.")
            given = given | inherited
        shapes.check(given, shapes.Technical, "flow")
        try:
            await check_fits_source(view, given)
        except BadRequest:
            # The message describes the source, which may be another project's.
            await check_sources(view, self._flows.reach, [given["source_id"]])
            raise
        return given

    async def create(
        self, given: Document, caller: str | None, *, may_delete: bool = False
    ) -> Document | None:
        """None if the id is taken."""
        document = _stamped(_linked(await as_created(self._flows, given), {}), None, caller)
        retains = _segment_retention(document) is not None
        if retains and (ids := track_ids(document)):
            if await self._catalogue.flow(document["id"]):
                return None
            await self._retain_tracks(document, ids, caller, may_delete)
        created = await self._flows.create(document, shares_retention=retains and may_delete)
        return document if created else None

    async def create_all(
        self, given: Sequence[Document], caller: str | None, *, may_delete: bool = False
    ) -> list[Document | None]:
        """As `create`, and together. Only a multi flow with retention waits, to give its tracks the tag."""
        given = await asyncio.gather(*(as_created(self._flows, one) for one in given))
        alone = {one["id"] for one in given if track_ids(one) and _segment_retention(one) is not None}
        together = [_stamped(_linked(one, {}), None, caller) for one in given if one["id"] not in alone]
        created = dict(
            zip((one["id"] for one in together), await self._flows.create_all(together), strict=True)
        )
        made = {one["id"]: one for one in together if created[one["id"]]}
        return [
            await self.create(one, caller, may_delete=may_delete)
            if one["id"] in alone
            else made.get(one["id"])
            for one in given
        ]

    async def edit(
        self,
        flow: Flow,
        caller: str | None,
        edit: Callable[[Document], Document],
        *,
        unlocking: bool = False,
        may_delete: bool = False,
        named_tag: str | None = None,
    ) -> None:
        """`edit` gets the document without the fields that the service sets on each change.

        A multi flow's `segment_retention_offset` goes to its tracks only if the edit changes it, or is a
        request for that very tag (`named_tag`). Format 1 stored the tag there with no effect, and
        an edit of some other field must not start deleting footage. Classes go to its parts likewise.
        """
        if flow.is_in_snapshot:
            raise snapshot_error(flow.id)
        change = partial(_edited, caller, edit, unlocking)
        old = await flow.document()
        new = change(old)
        if (reach := self._flows.reach).is_limited:
            reach.check_change(old, new)
            await check_named(await self._catalogue.table.view(), reach, new, old)
        if named_tag == AUTH_CLASSES or classes_of(old) != classes_of(new):
            await self._give_parts_classes(old, new, caller)
        value, ids = _segment_retention(new), track_ids(new)
        is_set = named_tag == SEGMENT_RETENTION or value != _segment_retention(old)
        # The tracks go first: if this stops half-way, a repeat still finds the change to be made.
        if is_set:
            await self._retain_tracks(new, ids, caller, may_delete)
        elif value is not None and flow.head.shares_retention:
            joining = sorted(set(ids) - set(track_ids(old)))
            await self._retain_tracks(new, joining, caller, may_delete, joining=True)
        await self._flows.update(flow, change, shares_retention=is_set and may_delete and value is not None)
        # Race: two callers set the tag at once. Each goes on until the tracks have the value that won.
        while is_set and ids:
            await self._retain_tracks(new, ids, caller, may_delete)
            new = await (await self._flows.open(flow.id)).document()
            is_set, value = _segment_retention(new) != value, _segment_retention(new)

    async def _give_parts_classes(self, old: Document, new: Document, caller: str | None) -> None:
        """All are checked before any is changed. They go before the flow, so that a repeat finds the rest."""
        parts = [part async for part in parts_to_change(self._flows, old, new)]
        for part, _ in parts:
            if part.head.read_only:
                raise ReadOnly(
                    f"The tag {AUTH_CLASSES} of flow {new['id']} applies to flow {part.id} too, and that is "
                    "read-only. PUT false to its read_only first."
                )

        async def give(part: Flow, classes: frozenset[str]) -> None:
            with contextlib.suppress(FlowNotFound):
                await self._flows.update(
                    part, partial(_edited, caller, partial(with_classes, classes=classes), False)
                )

        for at in range(0, len(parts), _EDITS_AT_ONCE):
            await asyncio.gather(*(give(*part) for part in parts[at : at + _EDITS_AT_ONCE]))

    async def _retain_tracks(
        self,
        multi: Document,
        ids: Sequence[str],
        caller: str | None,
        may_delete: bool,
        *,
        joining: bool = False,
    ) -> None:
        """Give tracks the multi flow's `segment_retention_offset`. All are checked before any is changed."""
        value, behind = _segment_retention(multi), []
        async for track, document in open_tracks(self._flows, multi["id"], ids):
            if _segment_retention(document) == value:
                continue
            if track.head.read_only:
                raise ReadOnly(
                    f"The tag {SEGMENT_RETENTION} of flow {multi['id']} applies to its tracks, and track "
                    f"{track.id} is read-only. PUT false to that track's read_only first."
                )
            # A recorder that may only write can still add a new, empty track to its multi flow.
            is_new = joining and (await track.timeline.totals()).updated is None
            if not (may_delete or value is None or is_new):
                raise Forbidden(
                    f"The tag {SEGMENT_RETENTION} would delete footage of track {track.id}, "
                    "so this needs the scope tams-api/delete."
                )
            behind.append(track)
        change = partial(_edited, caller, partial(_with_segment_retention, value), False)
        # Inner multi flows go after their tracks, for the same reason as the outer one.
        for track in reversed(behind):
            with contextlib.suppress(FlowNotFound):
                await self._flows.update(track, change, shares_retention=may_delete and value is not None)

    async def shown(self, flow: Flow) -> Document:
        if flow.is_in_snapshot:
            return _with_extras(await flow.document(), (await flow.timeline.totals()).updated, [])
        view = await self._catalogue.table.view()
        record = await FLOWS.get(view, flow.id)
        return await self._shown(flow, record, (await collectors_of(view, [flow.id]))[0])

    def is_repeat(self, given: Document, existing: Document) -> bool:
        if self._flows.reach.held(classes_of(given)) <= classes_of(existing):
            # The service chooses a new flow's classes, so they need not be as they were given.
            given, existing = with_classes(given, ()), with_classes(existing, ())
        return all(existing.get(name) == value for name, value in without(given, _MANAGED).items())

    @staticmethod
    async def timerange(flow: Flow, start: int, end: int) -> str:
        """From the first segment that overlaps a stretch to the last."""
        first = await anext(flow.timeline.segments(start, end, page=1), None)
        last = await anext(flow.timeline.segments(start, end, reverse=True, page=1), None)
        return extent_of(first[0], last[0]) if first and last else "()"

    async def listed(
        self,
        view: View,
        records: Sequence[Record | None],
        collectors: Sequence[list[str]],
        timerange: TimeRange | None,
    ) -> list[Document | None]:
        """Each flow as its own log has it now, or None if it is gone or lies outside `timerange`.

        `view` is the catalogue's. An idle flow is answered from its summary there, and the others are opened.
        """
        kept = list(filter(None, records))
        summaries = dict(zip((record.id for record in kept), await summaries_of(view, kept), strict=True))
        # All of time finds every flow, also those with no segments.
        if timerange is not None and timerange.start is None and timerange.end is None:
            timerange = None

        async def one(record: Record | None, collected_by: list[str]) -> Document | None:
            if record is None:
                return None
            if summary := summaries[record.id]:
                is_wanted = timerange is None or _has_content(summary.extent, timerange)
                return _with_extras(record.document, summary.updated, collected_by) if is_wanted else None
            try:
                flow = await self._flows.open(record.id, record.incarnation)
                if timerange is not None and not _has_content(await flow.timeline.extent(), timerange):
                    return None
                return await self._shown(flow, record, collected_by)
            except FlowNotFound:
                return None
            except (Damaged, NewerFormat):
                # One flow's trouble must not hide the rest. Opening it names the fault.
                return record.document

        return await asyncio.gather(*map(one, records, collectors))

    async def _shown(self, flow: Flow, record: Record | None, collected_by: list[str]) -> Document:
        if record and (record.incarnation, record.version) == (flow.incarnation, flow.head.version):
            document = record.document
        else:
            # Race: the process that changed the flow's log died before it told the catalogue.
            document = await self._flows.copy_to_catalogue(flow)
        return _with_extras(document, (await flow.timeline.totals()).updated, collected_by)


def _with_extras(stored: Document, segments_updated: float | None, collected_by: list[str]) -> Document:
    document = dict(stored)
    if segments_updated is not None:
        document["segments_updated"] = date_time(segments_updated)
    if collected_by:
        document["collected_by"] = collected_by
    return document


def _has_content(extent: TimeRange, timerange: TimeRange) -> bool:
    """As TAMS has it, the empty range finds the flows with no segments."""
    if timerange.is_empty or extent.is_empty:
        return timerange.is_empty and extent.is_empty
    (start, end), (low, high) = timerange.bounds_ns(), extent.bounds_ns()
    return max(start, low) < min(end, high)
