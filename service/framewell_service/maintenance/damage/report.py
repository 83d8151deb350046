"""What a check found in one log, and what follows from that."""

from dataclasses import dataclass, field
from typing import NamedTuple

from framewell_service.log import Entry, Floor, Log, LogDamaged, TableRoot
from framewell_service.maintenance.damage.listing import LogKeys


class Gap(NamedTuple):
    """A break in the chain: the entries do not lead from position `after` to position `until`."""

    after: int
    until: int
    error: LogDamaged
    spare: Entry | None = None
    """What can stand in: Redis's copy of the entry, or a checkpoint of format 1."""
    is_fork: bool = False
    """No entry is lost here, but those on the two sides are from different histories."""

    @property
    def has_copy(self) -> bool:
        return self.spare is not None and (self.spare.after, self.spare.position) == (self.after, self.until)


@dataclass
class LogReport:
    log: Log
    keys: LogKeys
    floor: Floor = field(default_factory=Floor)
    """The newest that can be read, under the number of the newest that there has been."""
    lost_floors: dict[int, LogDamaged] = field(default_factory=dict)
    bad_hint: LogDamaged | None = None
    last_root: int = 0
    """The number of the newest root that there has been."""
    bad_roots: list[tuple[int, LogDamaged]] = field(default_factory=list)
    """Roots and pages that cannot be read, each with the number of a root that this spoils."""
    newest: TableRoot = field(default_factory=TableRoot)
    """The newest root that can be read. Number 0 is the empty table, or format 1's snapshot."""
    whole: TableRoot | None = None
    """The newest root whose pages can all be read too."""
    gaps: list[Gap] = field(default_factory=list)
    end: int = 0
    """The furthest position that the log is known to have reached."""
    contradiction: LogDamaged | None = None
    """The store holds another entry than the one that a witness saw."""

    def reach(self, root: TableRoot) -> int:
        """How far the entries and their spares lead from `root`."""
        position = root.ref.tip.position
        stops = (gap.after for gap in self.gaps if gap.until > position and not gap.spare)
        return max(position, next(stops, self.end))

    @property
    def start(self) -> TableRoot:
        """The root from which the most of the table can be worked out."""
        if self.whole and self.reach(self.whole) >= self.newest.ref.tip.position:
            return self.whole
        return self.newest

    @property
    def has_lost_pages(self) -> bool:
        return self.start is not self.whole

    @property
    def loss(self) -> LogDamaged | None:
        """What keeps the table's newest rows from being worked out. None if a repair loses nothing."""
        if self.has_lost_pages:
            return self.bad_roots[-1][1]
        if (reach := self.reach(self.start)) >= self.end:
            return self.contradiction
        if reach < self.floor.position and self.bad_roots:
            return self.bad_roots[0][1]
        return next(gap.error for gap in self.gaps if gap.until > reach and not gap.spare)

    @property
    def hazard(self) -> LogDamaged | None:
        """Damage after the newest root, which a writer could take for the log's end."""
        position = max(self.newest.ref.tip.position, self.floor.position)
        gaps = (gap for gap in self.gaps if gap.until > position and (gap.has_copy or not gap.spare))
        return next((gap.error for gap in gaps), self.contradiction)

    @property
    def faults(self) -> list[LogDamaged]:
        """Each key once. Entries below the floor are `gc`'s to remove."""
        errors = [
            *self.lost_floors.values(),
            *(error for _, error in self.bad_roots),
            *(gap.error for gap in self.gaps if gap.until > self.floor.position),
            self.contradiction,
            self.bad_hint,
        ]
        return list({error.key: error for error in errors if error}.values())

    @property
    def is_sound(self) -> bool:
        return not self.faults and not self.floor.damage
