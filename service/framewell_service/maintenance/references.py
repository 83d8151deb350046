"""Which objects no flow needs, and none can come to need."""

from dataclasses import dataclass, field

from framewell_service.catalogue import Catalogue, Incarnation
from framewell_service.index import Tables
from framewell_service.keys import origin_of
from framewell_service.maintenance.inventory import Inventory
from framewell_service.objects.rows import RECORDS, RELEASES, decode_release
from framewell_service.timeline import rows


@dataclass
class FlowUse:
    """What one flow's log said of objects."""

    position: int = 0
    version: int = 0
    deleted: float | None = None
    released: dict[str, float] = field(default_factory=dict)
    """When it last stopped using each."""


class References:
    """Reads logs, never Redis, and raises if one is unreadable."""

    def __init__(self, tables: Tables, catalogue: Catalogue, inventory: Inventory, cutoff: float) -> None:
        """What was in use, or could be registered, after `cutoff` is kept."""
        self._tables = tables
        self._catalogue = catalogue
        self._inventory = inventory
        self._cutoff = cutoff
        self._kept: set[str] = set()
        self.flows: dict[str, FlowUse] = {}
        self.incarnations: dict[str, Incarnation] = {}

    async def survey(self) -> None:
        """Race: a clip is made while we scan, and its origin then lets go of the object.

        The second pass keeps whatever any flow took up or let go of since the first read it. So an object
        that is not kept was unused by all at one moment, and nothing can take up an unused object.
        """
        for first in (True, False):
            async for incarnation in self._catalogue.incarnations():
                self.incarnations[incarnation.id] = incarnation
                known = self.flows.get(incarnation.id)
                if known is None or (known.deleted is None and await self._has_moved(incarnation, known)):
                    await self._read(incarnation, first)

    def is_garbage(self, name: str) -> bool:
        origin = origin_of(name)
        if origin is None or name in self._kept or (owner := self.flows.get(origin.incarnation)) is None:
            return False
        # Its flow cannot register it as an upload once it has released it, or has itself been deleted.
        return origin.deadline <= self._cutoff or name in owner.released or self.is_long_gone(owner)

    def is_long_gone(self, flow: FlowUse) -> bool:
        return flow.deleted is not None and flow.deleted <= self._cutoff

    async def _has_moved(self, incarnation: Incarnation, known: FlowUse) -> bool:
        return not await self._tables.open(incarnation.id).log.ends_at(known.position)

    async def _read(self, incarnation: Incarnation, first: bool) -> None:
        if first and incarnation.deleted is not None and incarnation.deleted <= self._cutoff:
            self.flows[incarnation.id] = FlowUse(deleted=incarnation.deleted)
            return
        table = self._tables.open(incarnation.id)
        view = await table.view()
        self._inventory.logs[incarnation.id].check_reached(table.log, position := view.position)
        state = await table.at(position)
        if (found := await state.get(rows.HEAD)) is None:
            raise table.log.missing(1)
        head = rows.decode_head(found)
        use = FlowUse(position, head.version, head.deleted)
        if use.deleted is not None and not (first and self.is_long_gone(use)):
            state = await table.at(max(position - 1, table.log.floors.known.position))
        earlier = self.flows.get(incarnation.id, FlowUse()).released
        async for page in state.pages(rows.every(RECORDS, 256)):
            self._kept.update(key.removeprefix(RECORDS).decode() for key, _ in page)
        async for page in state.pages(rows.every(RELEASES, 1024)):
            for key, value in page:
                name = key.removeprefix(RELEASES).decode()
                use.released[name] = time = decode_release(value)
                if time > self._cutoff or not (first or earlier.get(name) == time):
                    self._kept.add(name)
        self.flows[incarnation.id] = use
