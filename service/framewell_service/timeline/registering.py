"""Placing windows on objects that are already in the store: a client's upload, or another flow's."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from framewell_service.errors import Conflict, ServiceError
from framewell_service.index import Transaction
from framewell_service.objects.mending import Mender
from framewell_service.objects.references import NewReferences, Reference, References
from framewell_service.objects.rows import uses_of
from framewell_service.timeline import rows
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.placing import Placed, Placement
from framewell_service.timeline.segment import Window
from framewell_service.timeline.timeline import Timeline


@dataclass(slots=True)
class Registration:
    window: Window
    references: list[Reference]
    """To each object that the window's segment needs."""
    same_object_only: bool = False
    """Refuse a repeat whose bytes are in another object: a TAMS client keeps using its own object id."""


class Registrar:
    def __init__(self, references: References, mender: Mender) -> None:
        self._references = references
        self._mender = mender

    async def register_each(
        self, flow: Flow, registrations: Sequence[Registration]
    ) -> list[Placed | ServiceError]:
        """Place each window whole or not at all, in order, in as few log entries as will hold them."""
        new = await self._prepare(flow, registrations)
        placements = [_placement(flow, [registration], new) for registration in registrations]
        outcomes = await asyncio.gather(*map(self._finish, placements))
        lost = await _withdraw(flow, await new.released_meanwhile(), new)
        for at, registration in enumerate(registrations if lost else ()):
            if names := lost & registration.window.segment.objects:
                outcomes[at] = _deleted_meanwhile(names)
        return outcomes

    async def register_all(self, flow: Flow, registrations: Sequence[Registration]) -> None:
        """Place all the windows in one commit, or none."""
        new = await self._prepare(flow, registrations)
        await _placement(flow, registrations, new).finish(self._mender)
        if lost := await _withdraw(flow, await new.released_meanwhile(), new):
            await _withdraw(flow, set(new.shared), new)
            raise _deleted_meanwhile(lost)

    async def check(self, flow: Flow, registrations: Sequence[Registration]) -> None:
        """Raise for any frame that is in the windows' way, as the flow stands now."""
        await _placement(flow, registrations, await self._prepare(flow, ()), dry_run=True).finish(
            self._mender
        )

    async def missing(self, registrations: Sequence[Registration]) -> set[str]:
        """The objects of these windows that the store lacks."""
        objects = {ref.object.name: ref.object for one in registrations for ref in one.references}
        return await self._references.missing(objects.values())

    async def _prepare(self, flow: Flow, registrations: Sequence[Registration]) -> NewReferences:
        references = (reference for one in registrations for reference in one.references)
        return await self._references.prepare(flow.incarnation, references)

    async def _finish(self, placement: Placement) -> Placed | ServiceError:
        try:
            return await placement.finish(self._mender)
        except ServiceError as error:
            return error


def _placement(
    flow: Flow, registrations: Sequence[Registration], new: NewReferences, *, dry_run: bool = False
) -> Placement:
    windows = [(one.window, partial(new.admit, one.references)) for one in registrations]
    strict = registrations[0].same_object_only
    return Placement(flow, windows, whole=True, same_object_only=strict, dry_run=dry_run)


async def _withdraw(flow: Flow, names: set[str], new: NewReferences) -> set[str]:
    """Remove the segments of those objects that only this request has used, and return their names."""

    async def change(transaction: Transaction) -> set[str]:
        ours = await new.withdrawable(names, transaction)
        keys = set()
        for name in ours:
            async for page in transaction.pages(uses_of(name, 256)):
                keys |= {rows.segment_key_of_use(key) for key, _ in page}
        values = await transaction.get_many(list(keys))
        if removed := [rows.decode_segment(value) for value in values if value]:
            await edit_segments(transaction, await Timeline(transaction).totals(), removed=removed)
        return ours

    return await flow.table.commit(change) if names else set()


def _deleted_meanwhile(names: set[str]) -> Conflict:
    return Conflict(f"Object {min(names)} was deleted while it was being reused.")
