"""Placing objects that are already in the store: a client's upload, or another flow's."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import msgspec

from framewell.model.time import TimeRange
from framewell_service.errors import BadRequest, Conflict, ServiceError, TooSlow
from framewell_service.index import Transaction
from framewell_service.keys import origin_of
from framewell_service.store import Stat, Store
from framewell_service.timeline import rows
from framewell_service.timeline.decoding import lead_of, tail_of
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.frame import StoredObject
from framewell_service.timeline.mending import Mender
from framewell_service.timeline.multipart import Joining
from framewell_service.timeline.placing import Admit, Placed, Placement
from framewell_service.timeline.segment import Window
from framewell_service.timeline.timeline import Timeline
from framewell_service.timeline.writing import check_deadline

_WINDOWS_PER_BATCH = 1024
_ROWS_PER_BATCH = 100_000


@dataclass(frozen=True, slots=True)
class Held:
    """An object that some flow's segment uses now."""

    object: StoredObject
    holder: str
    """The incarnation of that flow."""


@dataclass(slots=True)
class Registration:
    window: Window
    fresh: list[StoredObject] = field(default_factory=list)
    """The segment's objects that are new uploads."""
    held: list[Held] = field(default_factory=list)
    """And those that are not."""
    same_object_only: bool = False
    """A TAMS client goes on to use its object's id, so it must hear when another object has the place."""


class Registrar:
    def __init__(self, flows: Flows, store: Store, mender: Mender) -> None:
        self._flows = flows
        self._store = store
        self._mender = mender

    async def find(self, flow: Flow, name: str, uploads: Joining) -> Held | Stat | None:
        """An object that `flow` may use: one with a live reference, or its own upload. None if unfinished."""
        origin = origin_of(name)
        if origin is None:
            raise unknown_object(name)
        record, released = await flow.view.get_many([rows.object_key(name), rows.release_key(name)])
        if record is not None:
            return Held(rows.decode_object(record), flow.incarnation)
        if origin.incarnation == flow.incarnation and released is None:
            if stat := await uploads.stat(name):
                await self._store.settle(stat.key)
            return stat
        async for holder in self._flows.catalogue.possible_holders(origin.incarnation):
            if stored := await self._flows.tables.open(holder).read(lambda view: Timeline(view).held(name)):
                return Held(stored, holder)
        raise unknown_object(name)

    async def holders(self, name: str) -> AsyncIterator[tuple[Flow, StoredObject]]:
        """The flows that use an object now."""
        if (origin := origin_of(name)) is None:
            return
        async for holder in self._flows.catalogue.possible_holders(origin.incarnation):
            table = self._flows.tables.open(holder)
            view = await table.view()
            head, record = await view.get_many([rows.HEAD, rows.object_key(name)])
            if head and record:
                yield Flow(holder, table, view, rows.decode_head(head)), rows.decode_object(record)

    async def register(
        self, flow: Flow, registrations: Sequence[Registration]
    ) -> list[Placed | ServiceError]:
        """Place each window whole or not at all, in order, in as few log entries as will hold them."""
        borrowed = await self._record_loans(flow, registrations)
        claim = secrets.token_bytes(8)
        placements = [_placement(flow, [registration], claim) for registration in registrations]
        outcomes = await asyncio.gather(*(self._finish(placement) for placement in placements))
        if lost := await self._released_meanwhile(borrowed):
            lost = await _withdraw(flow, lost, claim)
            for at, registration in enumerate(registrations):
                if names := lost & registration.window.segment.objects:
                    outcomes[at] = Conflict(f"Object {min(names)} was deleted while it was being reused.")
        return outcomes

    async def reference(
        self, flow: Flow, origin: Flow, start: int, end: int, shift: int
    ) -> tuple[int, TimeRange]:
        """Show a stretch of `origin` in `flow`, `shift` later. Returns the frame count and their extent.

        Each batch is one commit. If there are several, all are checked before the first is placed.
        """
        # A flow that refers to itself must not meet its own new segments.
        position = origin.view.position if origin.incarnation == flow.incarnation else None
        batches = partial(_batches, origin, start, end, shift, flow.head.rate, position)
        frames, low, high = 0, 0, 0
        try:
            async for batch, is_last in batches():
                if not frames and not is_last:
                    await _check(flow, batches(), self._mender)
                await self._place_together(flow, batch)
                low = low if frames else batch[0].window.segment.start
                high = batch[-1].window.segment.end
                frames += sum(len(registration.window.ranks) for registration in batch)
        except Conflict as conflict:
            if not frames:
                raise
            # They are not taken back: another writer may have been told that its frames there are stored.
            raise Conflict(
                f"{conflict} That happened while this request ran, and the frames in "
                f"{TimeRange.from_ns(low, high)} were already placed. Sending it again places the rest."
            ) from None
        return frames, TimeRange.from_ns(low, high)

    async def _place_together(self, flow: Flow, batch: Sequence[Registration]) -> None:
        borrowed = await self._record_loans(flow, batch)
        claim = secrets.token_bytes(8)
        await _placement(flow, batch, claim).finish(self._mender)
        if (lost := await self._released_meanwhile(borrowed)) and (
            lost := await _withdraw(flow, lost, claim)
        ):
            await _withdraw(flow, set(borrowed), claim)
            raise Conflict(f"Object {min(lost)} was deleted while it was being reused.")

    async def _record_loans(self, flow: Flow, registrations: Sequence[Registration]) -> dict[str, str]:
        """Returns the objects that come from other flows, each with the incarnation that holds it."""
        borrowed = {
            held.object.name: held.holder
            for registration in registrations
            for held in registration.held
            if held.holder != flow.incarnation
        }
        owners = {origin.incarnation for name in borrowed if (origin := origin_of(name))}
        # So that an object's users can be found without replaying every flow.
        await self._flows.catalogue.record_loans(owners, flow.incarnation)
        return borrowed

    async def _finish(self, placement: Placement) -> Placed | ServiceError:
        try:
            return await placement.finish(self._mender)
        except ServiceError as error:
            return error

    async def _released_meanwhile(self, borrowed: Mapping[str, str]) -> set[str]:
        """Race: `gc` scans while a clip is made. If the lender still holds an object after our commit, no
        scan can have seen it unused, however short the grace period."""
        lost: set[str] = set()
        for holder in set(borrowed.values()):
            names = [name for name, lender in borrowed.items() if lender == holder]
            view = await self._flows.tables.open(holder).view()
            uses = await view.read([rows.uses_of(name, 1) for name in names])
            lost.update(name for name, found in zip(names, uses, strict=True) if not found)
        return lost


async def _batches(
    origin: Flow, start: int, end: int, shift: int, rate: Fraction | None, position: int | None
) -> AsyncIterator[tuple[list[Registration], bool]]:
    """A stretch of `origin`, moved, in batches that fit one commit. Each says whether it is the last."""
    timeline = origin.timeline
    batch: list[Window] = []
    weight = 0
    async for window in timeline.windows(start, end):
        if position is not None and window.segment.position > position:
            continue
        if not batch:
            window = _with(window, lead=await lead_of(timeline, window))
        elif len(batch) >= _WINDOWS_PER_BATCH or weight >= _ROWS_PER_BATCH:
            yield await _references_to(origin, batch, shift, rate), False
            batch, weight = [], 0
        batch.append(window)
        weight += len(window.table)
    if batch:
        batch[-1] = _with(batch[-1], tail=await tail_of(timeline, batch[-1]) or batch[-1].segment.tail)
        yield await _references_to(origin, batch, shift, rate), True


async def _references_to(
    origin: Flow, windows: list[Window], shift: int, rate: Fraction | None
) -> list[Registration]:
    objects = {window.object.name: window.object for window in windows}
    needed = set().union(*(window.segment.objects for window in windows))
    objects |= await origin.timeline.objects(needed - objects.keys())
    if needed - objects.keys():
        raise Conflict(f"Frames of flow {origin.id} were deleted while they were being reused. Try again.")
    return [
        Registration(
            _moved(w, shift, rate), held=[Held(objects[n], origin.incarnation) for n in w.segment.objects]
        )
        for w in windows
    ]


async def _check(flow: Flow, batches: AsyncIterator[tuple[list[Registration], bool]], mender: Mender) -> None:
    """Raise what placing the batches would raise, as the flow stands now."""
    horizon = (await flow.timeline.totals()).horizon
    async for batch, _ in batches:
        if batch[0].window.segment.start < horizon:
            await _placement(flow, batch, b"", dry_run=True).finish(mender)


def _placement(
    flow: Flow, registrations: Sequence[Registration], claim: bytes, *, dry_run: bool = False
) -> Placement:
    first, *along = [(one.window, _admission(flow, one, claim)) for one in registrations]
    strict = registrations[0].same_object_only
    return Placement(flow, *first, whole=True, same_object_only=strict, along=along, dry_run=dry_run)


def _admission(flow: Flow, registration: Registration, claim: bytes) -> Admit:
    offered = [(stored, None) for stored in registration.fresh] + [
        (h.object, h.holder) for h in registration.held
    ]

    async def admit(transaction: Transaction) -> Mapping[str, StoredObject]:
        lacking = {}
        for stored, holder in offered:
            name = stored.name
            record, released, claimed = await transaction.get_many(
                [rows.object_key(name), rows.release_key(name), rows.claim_key(name)]
            )
            if record is not None:
                if claimed not in (None, claim):
                    # This request now relies on the object, so the one that borrowed it may not withdraw it.
                    transaction.delete(rows.claim_key(name))
                if holder is None and record != rows.encode(stored):
                    raise BadRequest(
                        f"Object {name} is already registered with other properties. Leave them out."
                    )
                continue
            if holder == flow.incarnation or (holder is None and released is not None):
                raise unknown_object(name)
            if holder is None:
                try:
                    check_deadline(name)
                except TooSlow as expired:
                    raise BadRequest(str(expired)) from None
            else:
                transaction.put(rows.claim_key(name), claim)
            lacking[name] = stored
        return lacking

    return admit


async def _withdraw(flow: Flow, names: set[str], claim: bytes) -> set[str]:
    """Remove the segments of those objects that no other request has relied on, and return their names."""

    async def change(transaction: Transaction) -> set[str]:
        ours = {name for name in names if await transaction.get(rows.claim_key(name)) == claim}
        keys = set()
        for name in ours:
            async for page in transaction.pages(rows.uses_of(name, 256)):
                keys |= {rows.segment_key_of_use(key) for key, _ in page}
        values = await transaction.get_many(list(keys))
        if removed := [rows.decode_segment(value) for value in values if value]:
            await edit_segments(transaction, await Timeline(transaction).totals(), removed=removed)
        return ours

    return await flow.table.commit(change)


def _with(window: Window, **fields: object) -> Window:
    return window._replace(segment=msgspec.structs.replace(window.segment, **fields))


def _moved(window: Window, shift: int, rate: Fraction | None) -> Window:
    old = window.cut()
    whole = len(window.ranks) == window.segment.count and not shift
    moved = Window.onto(window.object, old.start + shift, old.end + shift, old.ts_offset + shift)
    if rate and (shift or old.grid):
        moved = moved.on_grid(rate)
    return _with(
        moved,
        lead=[(name, ts_offset + shift) for name, ts_offset in old.lead],
        tail=[(name, ts_offset + shift) for name, ts_offset in old.tail],
        also=old.also,
        details=window.segment.details
        if whole and (old.start, old.end) == window.segment.timerange.bounds_ns()
        else {},
    )


def unknown_object(name: str) -> BadRequest:
    return BadRequest(
        f"Object {name[:100]!r} is neither an upload of this flow nor in use by any flow. "
        "Allocate storage from this flow and upload it first."
    )


def not_uploaded(name: str) -> BadRequest:
    return BadRequest(f"Object {name[:100]!r} has not been uploaded. Finish the upload, then register it.")
