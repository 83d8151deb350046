"""What snapshots keep of a log: roots, the pages under them, and the objects that those name."""

import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager

from cachetools import LRUCache

from framewell_service.catalogue import Catalogue
from framewell_service.catalogue.snapshots import Pin, pins_of_log
from framewell_service.index import State, Tables
from framewell_service.index.frozen import load_pinned
from framewell_service.keys import is_flow_log
from framewell_service.log import Log, LogDamaged, RootRef
from framewell_service.maintenance.gc.reading import reading
from framewell_service.maintenance.gc.trimming import pages_under
from framewell_service.objects.rows import record_key

_MEMORY = 8 << 20


@contextmanager
def reading_pin(pin: Pin, end: float | None) -> Iterator[None]:
    """Only a snapshot with no end must be whole. Another may have a pin that came too late."""
    with reading(pin.log):
        try:
            yield
        except LogDamaged:
            if end is None:
                raise


class Pins:
    def __init__(self, tables: Tables, catalogue: Catalogue) -> None:
        self._tables = tables
        self._catalogue = catalogue
        self._states: LRUCache[RootRef, State] = LRUCache(_MEMORY, lambda state: min(state.memory, _MEMORY))

    async def of(self, log: str) -> dict[Pin, float | None]:
        """Each with its snapshot's end. Only an answer from after the horizon's commit has them all."""
        if not is_flow_log(log):
            return {}
        return await self._catalogue.table.read(lambda view: pins_of_log(view, log))

    async def state(self, pin: Pin) -> State:
        if (state := self._states.get(pin.root)) is None:
            state = self._states[pin.root] = await load_pinned(self._tables.layout(pin.log), pin.root)
        return state

    async def states(self, log: str) -> list[State]:
        found: dict[RootRef, State] = {}
        for pin, end in (await self.of(log)).items():
            with reading_pin(pin, end):
                found[pin.root] = await self.state(pin)
        return list(found.values())

    async def holding(self, log: str, names: Sequence[str], cutoff: float) -> dict[str, float]:
        """Those of the objects that a snapshot keeps beyond `cutoff`, each with the time until which."""
        held: dict[str, float] = {}
        for pin, end in (await self.of(log)).items() if names else ():
            until = math.inf if end is None else end
            if until > cutoff and (left := [name for name in names if held.get(name, cutoff) < until]):
                with reading_pin(pin, end):
                    records = await (await self.state(pin)).get_many(list(map(record_key, left)))
                    held |= {name: until for name, record in zip(left, records, strict=True) if record}
        return held

    async def keys(self, log: Log) -> AsyncIterator[str]:
        """Those of the pinned roots, once they are moved, and of their pages."""
        for pin, end in (await self.of(log.name)).items():
            yield log.roots.pinned_key(pin.root.number)
            with reading_pin(pin, end):
                async for ref in pages_under(log, (await self.state(pin)).tree):
                    yield log.pages.key(ref.name)
