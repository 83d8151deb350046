"""Deleting one flow's unneeded objects: those that its rows name as released, or that a listing shows."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

from framewell_service.catalogue import Incarnation
from framewell_service.errors import StoreFull
from framewell_service.index import Query, Reader
from framewell_service.keys import origin_of
from framewell_service.maintenance.gc.deleting import Deleter
from framewell_service.maintenance.gc.horizon import Horizon
from framewell_service.maintenance.gc.listing import Listing
from framewell_service.maintenance.gc.reading import OpenFlow, Unreadable, pages_of, reading
from framewell_service.maintenance.gc.references import References
from framewell_service.objects import directory
from framewell_service.objects.allocation import owner_of
from framewell_service.objects.rows import RECORDS, RELEASES, decode_release, record_key
from framewell_service.timeline import rows

_RECORDS_AT_ONCE = 256
_RELEASES_AT_ONCE = 1000


class FlowObjects:
    """One visit to one flow."""

    def __init__(
        self, flow: Incarnation, references: References, deleter: Deleter, ids: directory.ObjectDirectory
    ) -> None:
        self._log = flow.id
        self._references = references
        self._deleter = deleter
        self._directory = ids
        self._has_listed_own = False
        self.unreadable: dict[str, Unreadable] = {}
        """The logs for whose sake objects were kept. The flow must be visited again."""
        self.is_held_back = False
        """Whether the flow's horizon could not rise. Then too it must be visited again."""

    async def collect_listed(self, listing: Listing, opened: OpenFlow | None) -> int:
        """Judge all that the flow allocated and does not use now. Returns the bytes that must wait."""
        try:
            waiting_bytes = await self._collect_listed(listing, opened)
        except Unreadable as error:
            self.unreadable[error.log] = error
            return 0
        self._has_listed_own = True
        return waiting_bytes

    async def _collect_listed(self, listing: Listing, opened: OpenFlow | None) -> int:
        waiting_bytes = 0
        for sizes in listing.objects(self._log):
            if opened and opened.head.deleted is None:
                # Both are in order, so each of the flow's pages is read once.
                stretch = Query(record_key(min(sizes)), record_key(max(sizes)) + b"\x01", _RECORDS_AT_ONCE)
                async for page in pages_of(self._log, opened.rows, stretch):
                    for key, _ in page:
                        sizes.pop(key.removeprefix(RECORDS).decode(), None)
            if sizes:
                async for verdict in self._references.judge(self._log, list(sizes)):
                    await self._deleter.objects(verdict.garbage)
                    waiting_bytes += sum(sizes[name] for name in verdict.waiting)
        for entries in listing.directory(self._log):
            verdicts = self._references.judge(self._log, [row[0] for row in entries])
            garbage = {name async for verdict in verdicts for name in verdict.garbage}
            with reading(directory.LOG):
                stale = {key: value for name, key, value in entries if name in garbage}
                await self._deleter.rows(self._directory.table, stale)
        return waiting_bytes

    async def collect_released(self, opened: OpenFlow, horizon: Horizon) -> float:
        """Returns how late `horizon.time` must be for there to be more, if the flow stays as it is."""
        due = math.inf
        async for page in pages_of(self._log, opened.rows, rows.every(RELEASES, _RELEASES_AT_ONCE)):
            old, spent, last = list[str](), dict[bytes, bytes](), 0
            for key, value in page:
                name, (released, position) = key.removeprefix(RELEASES).decode(), decode_release(value)
                # Until the object's deadline, this row is what keeps it from being registered again.
                needed_until = max(released, origin.deadline if (origin := origin_of(name)) else 0)
                if released > horizon.time:
                    due = min(due, released)
                    continue
                old.append(name)
                last = max(last, position)
                if needed_until > horizon.time:
                    due = min(due, needed_until)
                else:
                    spent[key] = value
            # Once these rows are gone, nothing tells a later run that this flow's past needs the objects.
            is_past = await self.pass_horizon(opened, last)
            if await self._collect(old) and is_past and opened.head.deleted is None:
                with reading(self._log):
                    await self._deleter.rows(opened.table, spent)
        return due if opened.head.deleted is None else math.inf

    async def pass_horizon(self, opened: OpenFlow, position: int) -> bool:
        """Raise the flow's horizon to `position`. False if a full store or an undo under way prevents it."""
        with reading(self._log), suppress(StoreFull):
            if position <= opened.horizon:
                return True
            if position <= await self._deleter.raise_horizon(opened.table, position):
                return True
        self.is_held_back = True
        return False

    async def collect_used_by(self, past: Reader) -> None:
        """All that the flow referred to just before its deletion, or in a snapshot that has ended."""
        names: list[str] = []
        async for page in pages_of(self._log, past, rows.every(RECORDS, _RECORDS_AT_ONCE)):
            names += [key.removeprefix(RECORDS).decode() for key, _ in page]
            if len(names) >= _RELEASES_AT_ONCE:
                await self._collect(names)
                names = []
        await self._collect(names)

    async def _collect(self, names: Sequence[str]) -> bool:
        """Whether all could be judged. One that another flow still needs is left for that flow to release."""
        is_whole = True
        for owner, some in groupby(names, owner_of):
            if owner is None or (owner == self._log and self._has_listed_own):
                continue
            try:
                garbage = []
                async for verdict in self._references.judge(owner, list(some)):
                    await self._deleter.objects(verdict.garbage)
                    garbage += verdict.garbage
                if garbage and await self._deleter.may_change():
                    with reading(directory.LOG), suppress(StoreFull):
                        await self._directory.forget(garbage)
            except Unreadable as error:
                self.unreadable[error.log], is_whole = error, False
        return is_whole
