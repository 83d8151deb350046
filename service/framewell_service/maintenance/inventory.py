"""What a store holds, by kind."""

from collections import defaultdict
from dataclasses import dataclass, field

from framewell_service.catalogue import catalogue
from framewell_service.keys import parts_of
from framewell_service.log import Log
from framewell_service.objects import directory
from framewell_service.store import Stat, Store
from framewell_service.webhooks import cursors

OWN_LOGS = (catalogue.LOG, directory.LOG, cursors.LOG)
"""The logs that are no flow's."""


@dataclass
class LogFiles:
    entries: dict[int, Stat] = field(default_factory=dict)
    summaries: list[tuple[int, Stat]] = field(default_factory=list)
    """Format 1's checkpoints and snapshot parts, each with the position that it leads to."""
    roots: dict[int, Stat] = field(default_factory=dict)
    pages: dict[str, Stat] = field(default_factory=dict)

    @property
    def last(self) -> int:
        return max([*self.entries, *(position for position, _ in self.summaries)], default=0)

    @property
    def size(self) -> int:
        return sum(stat.size for _, stat in [*self.entries.items(), *self.summaries, *self.roots.items()])

    def check_reached(self, log: Log, position: int) -> None:
        """A replay stops at a missing entry as it would at the end. Only a listing can tell them apart."""
        if position < self.last:
            raise log.missing(position + 1)


@dataclass
class Inventory:
    objects: dict[str, int] = field(default_factory=dict)
    """The size of each, by name."""
    logs: defaultdict[str, LogFiles] = field(default_factory=lambda: defaultdict(LogFiles))
    probes: list[Stat] = field(default_factory=list)


async def take_inventory(store: Store) -> Inventory:
    """Keys of any other kind are someone else's, or a later version's, and are never touched."""
    inventory = Inventory()
    async for stat in store.list():
        match parts_of(stat.key):
            case ["object", name]:
                inventory.objects[name] = stat.size
            case ["log", log, position] if position.isdecimal():
                inventory.logs[log].entries[int(position)] = stat
            case ["checkpoint" | "snapshot", log, position, _, *_] if position.isdecimal():
                inventory.logs[log].summaries.append((int(position), stat))
            case ["root", log, number] if number.isdecimal():
                inventory.logs[log].roots[int(number)] = stat
            case ["page", log, number, nonce] if number.isdecimal():
                inventory.logs[log].pages[f"{number}.{nonce}"] = stat
            case [] if stat.key[3:].startswith("probe-"):
                inventory.probes.append(stat)
    return inventory
