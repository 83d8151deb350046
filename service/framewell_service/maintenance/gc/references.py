"""Which objects no flow or snapshot needs, and none can come to need."""

import math
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from framewell_service.catalogue import Catalogue, Incarnation
from framewell_service.errors import StoreFull
from framewell_service.index import Table
from framewell_service.keys import origin_of
from framewell_service.maintenance.gc.deleting import Deleter
from framewell_service.maintenance.gc.horizon import Horizons
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.maintenance.gc.reading import Logs, Unreadable, reading
from framewell_service.objects.rows import Release, decode_release, record_key, release_key
from framewell_service.timeline import rows
from framewell_service.timeline.horizon import held_back


class Verdict(NamedTuple):
    garbage: list[str]
    waiting: set[str]
    """No flow uses them, but one did during the grace period, or an undo under way may bring them back."""


class _Use(NamedTuple):
    """What one flow's log said of some objects."""

    cutoff: float
    deleted: float | None
    used: set[str]
    released: dict[str, Release]
    """When it last stopped using each. A flow's deletion releases all that it used."""
    table: Table | None = None
    horizon: int = 0

    @property
    def is_long_gone(self) -> bool:
        return self.deleted is not None and self.deleted <= self.cutoff


class References:
    def __init__(self, catalogue: Catalogue, logs: Logs, horizons: Horizons, deleter: Deleter) -> None:
        self._catalogue = catalogue
        self._logs = logs
        self._horizons = horizons
        self._deleter = deleter
        self._pins = Pins(logs.tables, catalogue)

    async def judge(self, owner: str, names: Sequence[str]) -> AsyncIterator[Verdict]:
        """Ask every flow that may refer to these objects of one owner. Raises if one is unreadable.

        Delete the garbage of each verdict before taking the next.
        """
        try:
            verdict = await self._judge(owner, names, despite_full=False)
        except StoreFull:
            # No horizon can be committed, but nor can an undo, until a deletion makes room. So objects go
            # one at a time, each straight after a commit was refused.
            for name in names:
                yield await self._judge(owner, [name], despite_full=True)
        else:
            yield verdict

    async def _judge(self, owner: str, names: Sequence[str], *, despite_full: bool) -> Verdict:
        """Look, raise the horizon of each flow that let go of them, and look again.

        Race: a clip is made while we ask, and its origin then lets go of the object. So we keep whatever any
        flow took up or let go of since the first look. An object that is not kept was unused by all at one
        moment, and nothing can take up an unused object from below a horizon.
        """
        first_look = await self._look(owner, names)
        if (own := first_look.get(owner)) is None:
            return Verdict([], set())
        used, waiting = set[str](), set[str]()
        for use in first_look.values():
            used |= use.used
            waiting.update(name for name, at in use.released.items() if at.time > use.cutoff)
        unused = [n for n in names if n not in used and n not in waiting and not _may_register(own, n)]
        if not unused:
            return Verdict([], waiting - used)

        for use in first_look.values():
            positions = {name: use.released[name].position for name in unused if name in use.released}
            if use.table and (needed := max(positions.values(), default=0)) > use.horizon:
                with reading(use.table.log.name):
                    try:
                        horizon = await self._deleter.raise_horizon(use.table, needed)
                    except StoreFull:
                        if not despite_full:
                            raise
                        horizon = await held_back(await use.table.view(), needed)
                waiting.update(name for name, position in positions.items() if position > horizon)

        if not (second_look := await self._look(owner, unused)):
            return Verdict([], set())
        for referrer, use in second_look.items():
            used |= use.used
            known = first_look[referrer].released if referrer in first_look else {}
            waiting.update(name for name, at in use.released.items() if known.get(name) != at)
        return Verdict([name for name in unused if name not in used and name not in waiting], waiting - used)

    async def _look(self, owner: str, names: Sequence[str]) -> dict[str, _Use]:
        """By log. Empty if the catalogue lacks one of them."""
        uses = {}
        async for referrer in self._catalogue.possible_referrers(owner):
            if (flow := await self._catalogue.incarnation(referrer)) is None:
                return {}
            cutoff = (await self._horizons.of(flow.id)).time
            try:
                uses[referrer] = await self._use(flow, names, cutoff)
            except Unreadable:
                # Deleting a damaged flow frees its objects. Its log takes no commit, and so no undo.
                uses[referrer] = _Use(cutoff, flow.deleted, set(), {})
                if not uses[referrer].is_long_gone:
                    raise
            # A pin that the second look misses is refused, unless it is at or above the horizon.
            use = uses[referrer]
            unused = [name for name in names if name not in use.used]
            for name, until in (await self._pins.holding(referrer, unused, cutoff)).items():
                if until == math.inf:
                    use.used.add(name)
                else:
                    use.released[name] = Release(until, 0)
        return uses

    async def _use(self, flow: Incarnation, names: Sequence[str], cutoff: float) -> _Use:
        opened = await self._logs.open_flow(flow)
        with reading(flow.id):
            # In one read, so that all these rows are of one position.
            keys = [rows.HEAD, *map(record_key, names), *map(release_key, names)]
            head, *values = await opened.rows.get_many(keys)
        if opened.head.deleted is None and head and rows.decode_head(head).deleted is not None:
            # Race: the flow was deleted after it was opened, and its rows no longer say what it used.
            return await self._use(flow, names, cutoff)
        used = {name for name, value in zip(names, values, strict=False) if value is not None}
        releases = zip(names, values[len(names) :], strict=True)
        released = {name: decode_release(value) for name, value in releases if value is not None}
        if (deleted := opened.head.deleted) is not None:
            released |= dict.fromkeys(used, Release(deleted, opened.head.deleted_position))
            used = set()
        return _Use(cutoff, deleted, used, released, opened.table, opened.horizon)


def _may_register(owner: _Use, name: str) -> bool:
    """Its owner cannot register an object as an upload once it has released it, or has been deleted."""
    origin = origin_of(name)
    return origin is None or not (
        origin.deadline <= owner.cutoff or name in owner.released or owner.is_long_gone
    )
