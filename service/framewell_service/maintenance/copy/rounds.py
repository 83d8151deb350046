"""A round: fix the catalogue's position, copy the flows, then the catalogue. Nothing is deleted in it."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from cachetools import LRUCache

from framewell_service.catalogue import Incarnation, Record, catalogue
from framewell_service.catalogue.snapshots import Pin
from framewell_service.errors import Damaged, NewerFormat, Unavailable
from framewell_service.index import View
from framewell_service.index.rows import split
from framewell_service.keys import is_flow_log
from framewell_service.log import BelowFloor, Log
from framewell_service.maintenance.copy.flows import FlowCopier
from framewell_service.maintenance.copy.logs import Diverged, Extent, LogCopier
from framewell_service.maintenance.copy.notes import AHEAD
from framewell_service.maintenance.copy.objects import ObjectCopier
from framewell_service.maintenance.copy.pins import CatalogueCopier
from framewell_service.maintenance.copy.target import Target
from framewell_service.maintenance.copy.together import for_each
from framewell_service.maintenance.gc_hold import HOLD_KEY, read_hold
from framewell_service.objects import directory
from framewell_service.objects.record import StoredObject
from framewell_service.objects.urls import header_safe
from framewell_service.root import check_still_there
from framewell_service.services import Services
from framewell_service.store.protocol import OCTETS
from framewell_service.webhooks import cursors

_FLOWS_AT_ONCE = 24
_TYPES_KEPT = 4096
_TRIES = 5
_MOST_ENTRIES_TO_SEARCH = 1000
"""With more of the catalogue to copy, a round looks at every flow, and not only at those that it names."""


@dataclass
class Tally:
    flows: int = 0
    entries: int = 0
    objects: int = 0
    bytes: int = 0
    deleted: int = 0
    """Objects."""


class Copier:
    def __init__(
        self,
        source: Services,
        target: Target,
        on_fault: Callable[[str], None],
        on_bytes: Callable[[int], object] = lambda size: None,
    ) -> None:
        """`source` has no Redis, and is only read."""
        self.source = source
        self.target = target
        self.notes = target.notes
        self.tally = Tally()
        self.behind: dict[str, str] = {}
        """The logs that could not be copied to their end, each with the reason."""
        self.on_fault = on_fault
        self._on_bytes = on_bytes
        self._objects = ObjectCopier(source, target, on_bytes)
        self._active: dict[str, LogCopier] = {}
        """Those of the logs that are changing, which remember where the target ends."""
        self._notes_settled_at = -1
        self._content_types: LRUCache[str, str] = LRUCache(_TYPES_KEPT)

    async def copy_all(self) -> None:
        await self._round(None)
        await self.copy_gc_hold()

    async def copy_changed(self, logs: Mapping[str, int]) -> None:
        """Each log comes with a position that it is known to have reached."""
        await self._round(logs)

    async def finish(self, log: str) -> None:
        """Look at a log in full, for what the feed does not tell: damage, a fold or a new floor."""
        self.forget(log)
        if log == catalogue.LOG:
            await self._round({log: 0})
            self._active.clear()
        else:
            await self._visit(log, {log: 0})
            self.forget(log)

    def forget(self, log: str) -> None:
        self._active.pop(log, None)
        self._content_types.pop(log, None)

    async def copy_gc_hold(self) -> None:
        """What a repair or a rollback left unnamed may be in the copy too."""
        reasons, store = await read_hold(self.source.store), self.target.store
        if reasons != await read_hold(store):
            await self.target.confirm()
            await (store.delete(HOLD_KEY) if reasons is None else store.put(HOLD_KEY, reasons.encode()))

    async def _round(self, changed: Mapping[str, int] | None) -> None:
        for _ in range(_TRIES):
            try:
                await self._try_round(changed)
                return
            except BelowFloor:
                # Race: the catalogue is trimmed past the position that was fixed, and may name other flows.
                self._active.pop(catalogue.LOG, None)
                changed = None
        raise _keeps_moving(catalogue.LOG)

    async def _try_round(self, changed: Mapping[str, int] | None) -> None:
        started, is_full = time.time(), changed is None
        listing, fixed = self._copier(catalogue.LOG), None
        if changed is None or catalogue.LOG in changed or self._has_new_notes():
            self._active[catalogue.LOG] = listing
            try:
                fixed = await listing.look(is_thorough=is_full)
            except Diverged:
                await self.notes.set_diverged(catalogue.LOG, True)
                raise
            if changed is not None:
                named = await self._flows_named(listing, fixed)
                changed = None if named is None else {**dict.fromkeys(named, 0), **changed}
        # Webhooks' places in the flows' logs go first, so that none is ahead of its log.
        if changed is None or cursors.LOG in changed:
            await self._visit(cursors.LOG, changed)
        flows = self._all_flows() if changed is None else filter(is_flow_log, changed)
        await for_each(flows, partial(self._visit, changed=changed), _FLOWS_AT_ONCE)
        if changed is None or directory.LOG in changed:
            await self._visit(directory.LOG, changed)
        if fixed:
            await self._copy_catalogue(listing, fixed, started)

    async def _copy_catalogue(self, listing: LogCopier, fixed: Extent, started: float) -> None:
        before = listing.entries_copied
        try:
            await listing.copy(fixed)
            self.behind.pop(catalogue.LOG, None)
        except Damaged as error:
            if listing.tip.position < fixed.end:
                raise
            self._fall_behind(catalogue.LOG, "the catalogue log", error)
        self.tally.entries += listing.entries_copied - before
        await self.notes.set_diverged(catalogue.LOG, False)
        if self._has_new_notes():
            now = time.time()
            is_level = not await listing.source.exists(listing.tip.position + 1)
            async for logs in self.notes.pages(AHEAD):
                await self.notes.remove(AHEAD, logs, now if is_level else started)
            if is_level:
                self._notes_settled_at = self.notes.made

    def _has_new_notes(self) -> bool:
        return self._notes_settled_at != self.notes.made

    async def _flows_named(self, listing: LogCopier, fixed: Extent) -> set[str] | None:
        """By the catalogue's new entries, in case the feed has lost their marks. None for all flows."""
        position, named = listing.tip.position, set[str]()
        if fixed.floor.position > position or fixed.end - position > _MOST_ENTRIES_TO_SEARCH:
            return None
        with suppress(Damaged):
            async for entry in listing.source.entries(position, fixed.end):
                for key, value in map(split, entry.adds):
                    if key.startswith(b"log/"):
                        named.add(msgspec.json.decode(value, type=Incarnation).id)
                    elif key.startswith(b"summary/"):
                        named.add(key.partition(b"/")[2].decode())
                    elif key.startswith(b"flow/"):
                        named.add(msgspec.json.decode(value, type=Record).incarnation)
            return named
        return None

    async def _all_flows(self) -> AsyncIterator[str]:
        """A deleted flow gains no frames, so the target's catalogue says which logs need no look."""
        copied: View | None = None
        async for flow in self.source.catalogue.incarnations():
            if flow.deleted is not None:
                copied = copied or await self.target.services.catalogue.table.view()
                value = await copied.get(catalogue.incarnation_key(flow.id))
                if value and msgspec.json.decode(value, type=Incarnation).deleted is not None:
                    self.behind.pop(flow.id, None)
                    continue
            else:
                self.tally.flows += 1
                self._on_bytes(0)
            yield flow.id

    async def _visit(self, log: str, changed: Mapping[str, int] | None) -> None:
        if changed is None:
            self._active.pop(log, None)
            await self._copy_log(log, self._copier(log))
        # A flow that the catalogue does not name is still being created, or never will be.
        elif log in self._active or not is_flow_log(log) or await self.source.catalogue.incarnation(log):
            copier = self._active[log] = self._copier(log)
            await self._copy_log(log, copier, changed[log], is_thorough=False)

    def _copier(self, name: str) -> LogCopier:
        if (copier := self._active.get(name)) is None:
            if is_flow_log(name):
                copier = self._flow_copier(name)
            elif name == catalogue.LOG:
                copier = CatalogueCopier(self._log(name), self.target, self.copy_pin)
            else:
                copier = LogCopier(self._log(name), self.target)
        copier.has_diverged = name in self.notes.diverged
        return copier

    def _flow_copier(self, name: str) -> FlowCopier:
        return FlowCopier(self._log(name), self.target, partial(self.copy_object, name))

    def _log(self, name: str) -> Log:
        return Log(self.source.store, name, self.source.root.floor_period)

    async def copy_pin(self, pin: Pin) -> None:
        await self._flow_copier(pin.log).copy_pinned(pin.root)

    async def _copy_log(
        self, log: str, copier: LogCopier, reached: int = 0, *, is_thorough: bool = True
    ) -> None:
        before = copier.entries_copied
        try:
            for _ in range(_TRIES):
                with suppress(BelowFloor):
                    is_thorough = is_thorough or log in self.behind
                    await copier.copy(await copier.look(reached=reached, is_thorough=is_thorough))
                    break
                is_thorough = True
            else:
                raise _keeps_moving(log)
            if is_flow_log(log) and not copier.tip.position:
                raise copier.source.missing(1)
            self.behind.pop(log, None)
            await self.notes.set_diverged(log, False)
        except (Damaged, NewerFormat) as error:
            await check_still_there(self.source.store, self.source.root)
            if isinstance(error, Diverged):
                await self.notes.set_diverged(log, True)
            self._fall_behind(log, await self.title(log), error)
        self.tally.entries += copier.entries_copied - before

    def _fall_behind(self, log: str, title: str, error: Exception) -> None:
        if self.behind.get(log) != (line := f"{title}: {error}"):
            self.behind[log] = line
            self.on_fault(line)

    async def title(self, log: str) -> str:
        flow = await self.source.catalogue.incarnation(log) if is_flow_log(log) else None
        return f"flow {flow.flow_id}" if flow else f"the {log} log"

    async def copy_object(self, log: str, stored: StoredObject) -> None:
        if await self._objects.copy(stored, await self._content_type(log)):
            self.tally.objects += 1
            self.tally.bytes += stored.size

    async def _content_type(self, log: str) -> str:
        """It is only a label in a bucket, so one that is a little old will do."""
        if known := self._content_types.get(log):
            return known
        record = await catalogue.flow_of_log(self.source.catalogue.table.view_from(0), log)
        if record is None:
            return OCTETS
        found = self._content_types[log] = header_safe(record.document.get("container") or OCTETS)
        return found


def _keeps_moving(log: str) -> Unavailable:
    return Unavailable(f"Log {log} keeps being trimmed while it is copied. Give gc a longer grace period.")
