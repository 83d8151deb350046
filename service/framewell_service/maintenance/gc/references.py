"""Which objects no flow needs, and none can come to need."""

from collections.abc import Sequence
from typing import NamedTuple

from framewell_service.catalogue import Catalogue, Incarnation
from framewell_service.keys import origin_of
from framewell_service.maintenance.gc.horizon import Horizons
from framewell_service.maintenance.gc.reading import Logs, reading
from framewell_service.objects.rows import decode_release, record_key, release_key
from framewell_service.timeline import rows


class Verdict(NamedTuple):
    garbage: list[str]
    waiting: set[str]
    """No flow uses them, but one did during the grace period."""


class _Use(NamedTuple):
    """What one flow's log said of some objects."""

    horizon: float
    deleted: float | None
    used: set[str]
    released: dict[str, float]
    """When it last stopped using each. A flow's deletion releases all that it used."""

    @property
    def is_long_gone(self) -> bool:
        return self.deleted is not None and self.deleted <= self.horizon


class References:
    def __init__(self, catalogue: Catalogue, logs: Logs, horizons: Horizons) -> None:
        self._catalogue = catalogue
        self._logs = logs
        self._horizons = horizons

    async def judge(self, owner: str, names: Sequence[str]) -> Verdict:
        """Ask every flow that may refer to these objects of one owner. Raises if one is unreadable.

        Race: a clip is made while we ask, and its origin then lets go of the object. So we look twice, and
        keep whatever any flow took up or let go of since the first look. An object that is not kept was
        unused by all at one moment, and nothing can take up an unused object.
        """
        used, waiting = set[str](), set[str]()
        first_look: dict[str, _Use] = {}
        for is_first in (True, False):
            async for referrer in self._catalogue.possible_referrers(owner):
                earlier = first_look.get(referrer)
                if earlier and earlier.deleted is not None:
                    continue
                if (flow := await self._catalogue.incarnation(referrer)) is None:
                    return Verdict([], set())
                use = await self._use(flow, names, is_first)
                used |= use.used
                if is_first:
                    waiting.update(name for name, at in use.released.items() if at > use.horizon)
                    first_look[referrer] = use
                else:
                    known = earlier.released if earlier else {}
                    waiting.update(name for name, at in use.released.items() if known.get(name) != at)
            if used.issuperset(names):
                break
        own = first_look.get(owner)
        unused = [name for name in names if name not in used and name not in waiting]
        return Verdict([name for name in unused if own and not _may_register(own, name)], waiting - used)

    async def _use(self, flow: Incarnation, names: Sequence[str], is_first: bool) -> _Use:
        horizon = (await self._horizons.of(flow.id)).time
        # Its log is not read, so that deleting a damaged flow frees its objects.
        if is_first and flow.deleted is not None and flow.deleted <= horizon:
            return _Use(horizon, flow.deleted, set(), {})
        opened = await self._logs.open_flow(flow)
        with reading(flow.id):
            # In one read, so that all these rows are of one position.
            keys = [rows.HEAD, *map(record_key, names), *map(release_key, names)]
            head, *values = await opened.rows.get_many(keys)
        if opened.head.deleted is None and head and rows.decode_head(head).deleted is not None:
            # Race: the flow was deleted after it was opened, and its rows no longer say what it used.
            return await self._use(flow, names, is_first)
        used = [name for name, value in zip(names, values, strict=False) if value is not None]
        releases = zip(names, values[len(names) :], strict=True)
        released = {name: decode_release(value) for name, value in releases if value is not None}
        if (deleted := opened.head.deleted) is not None:
            return _Use(horizon, deleted, set(), released | dict.fromkeys(used, deleted))
        return _Use(horizon, None, set(used), released)


def _may_register(owner: _Use, name: str) -> bool:
    """Its owner cannot register an object as an upload once it has released it, or has been deleted."""
    origin = origin_of(name)
    return origin is None or not (
        origin.deadline <= owner.horizon or name in owner.released or owner.is_long_gone
    )
