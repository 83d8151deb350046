"""Removals as users see them: one for each id, however many commits and tracks it took."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from framewell_service.history.lineage import Lineage
from framewell_service.timeline.removals import Removal


@dataclass
class Listed:
    last: Removal
    first_time: float
    is_undone: bool
    flow_ids: list[str] = field(default_factory=list)
    is_flow: bool = False
    frames: int = 0
    size: int = 0
    stretch: tuple[int, int] | None = None

    def add(self, flow_id: str, removal: Removal) -> None:
        if flow_id not in self.flow_ids:
            self.flow_ids.append(flow_id)
        self.last = max(self.last, removal, key=lambda one: one.order)
        self.first_time = min(self.first_time, removal.time)
        self.is_flow |= removal.is_flow
        self.frames += removal.frames
        self.size += removal.size
        if removal.frames or removal.replacements:
            start, end = self.stretch or (removal.start, removal.end)
            self.stretch = min(start, removal.start), max(end, removal.end)


async def list_removals(lineages: Sequence[Lineage], limit: int) -> list[Listed]:
    """The newest, first. The part of a removal that has been undone is listed apart from the rest."""
    listed: dict[tuple[str, bool], Listed] = {}
    for lineage in lineages:
        most = len(listed) + limit
        async for removal in lineage.removals():
            key = removal.id, removal.is_undone
            if key not in listed and len(listed) < most:
                listed[key] = Listed(removal, removal.time, removal.is_undone)
            if key in listed:
                listed[key].add(lineage.id, removal)
    return sorted(listed.values(), key=lambda one: -one.last.order)[:limit]
