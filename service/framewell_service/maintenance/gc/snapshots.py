"""Dropping the pins of snapshots that were removed or never finished, with all that only they kept."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from framewell.model.snapshot import INDEX_VERSION
from framewell_service.catalogue import Incarnation
from framewell_service.catalogue.snapshots import (
    Pin,
    count_parts,
    delete_pin,
    end_key,
    ends,
    pins_of_snapshot,
)
from framewell_service.errors import Damaged, NewerFormat, StoreFull
from framewell_service.index import State, Transaction
from framewell_service.keys import index_key
from framewell_service.maintenance.gc.deleting import Deleter, all_of, batches
from framewell_service.maintenance.gc.horizon import Horizons
from framewell_service.maintenance.gc.objects import FlowObjects
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.maintenance.gc.reading import Unreadable
from framewell_service.maintenance.gc.trimming import Trimmer
from framewell_service.services import Services
from framewell_service.timeline import rows

_PINS_AT_ONCE = 16


class EndedSnapshots:
    def __init__(
        self,
        services: Services,
        horizons: Horizons,
        deleter: Deleter,
        trimmer: Trimmer,
        objects_of: Callable[[Incarnation], FlowObjects],
        skip: Callable[[Unreadable], Awaitable[None]],
    ) -> None:
        self._tables = services.tables
        self._catalogue = services.catalogue.table
        self._pins = Pins(services.tables, services.catalogue)
        self._horizons = horizons
        self._deleter = deleter
        self._trimmer = trimmer
        self._objects_of = objects_of
        self._skip = skip

    async def collect(self) -> None:
        view = await self._catalogue.view()
        async for snapshot, end in ends(view):
            if end.time <= self._horizons.cutoff:
                parts = range(await count_parts(view, snapshot))
                await self._deleter.log_files(
                    (index_key(snapshot, INDEX_VERSION, n) for n in parts), count=False
                )
                async for page in pins_of_snapshot(view, snapshot):
                    for pins in batches(page, _PINS_AT_ONCE):
                        await all_of(self._drop(pin, end.time) for pin in pins)
                with suppress(StoreFull):
                    if await self._deleter.may_change():
                        await self._catalogue.commit(partial(_forget_if_empty, snapshot))

    async def _drop(self, pin: Pin, end: float) -> None:
        """The pin goes after its objects, which only it names, and before its pages, which can be listed."""
        if end > (await self._horizons.of(pin.log)).time:
            return
        objects, state = self._objects_of(Incarnation(pin.log, pin.flow_id)), None
        # Removing a damaged snapshot is a way to be rid of it. A full pass then finds what it kept.
        with suppress(Damaged, Unreadable):
            state = await self._pins.state(pin)
            await objects.collect_used_by(state)
        await all_of(map(self._skip, objects.unreadable.values()))
        if objects.unreadable or not await self._deleter.may_change():
            return
        with suppress(StoreFull):
            with suppress(Damaged, NewerFormat):
                await self._tables.open(pin.log).commit(partial(_delete_row, pin))
            await self._catalogue.commit(partial(_delete_pin, pin))
            if state:
                await self._delete_root(pin, state)

    async def _delete_root(self, pin: Pin, state: State) -> None:
        """A root that the floor has not passed is left for trimming. The floor is read before the pins."""
        log = state.layout.log
        with suppress(Damaged, NewerFormat, Unreadable):
            floor = await log.floors.refresh()
            others = await self._pins.states(pin.log)
            if pin.root.number < floor.root and all(other.root != pin.root for other in others):
                trees = [(await log.roots.read(floor.root)).pages, *(other.tree for other in others)]
                await self._trimmer.delete_pages(log, state.tree, trees)
                if await log.store.stat(key := log.roots.pinned_key(pin.root.number)):
                    await self._deleter.log_files([key])


async def _delete_row(pin: Pin, flow: Transaction) -> None:
    if await flow.get(key := rows.pin_key(pin.snapshot)):
        flow.delete(key)


async def _delete_pin(pin: Pin, catalogue: Transaction) -> None:
    delete_pin(catalogue, pin)


async def _forget_if_empty(snapshot: str, catalogue: Transaction) -> None:
    if await anext(pins_of_snapshot(catalogue, snapshot), None) is None:
        catalogue.delete(end_key(snapshot))
