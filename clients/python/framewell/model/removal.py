"""What a flow's history lists, and what an undo reports."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from framewell.model.time import TimeRange


@dataclass(frozen=True, slots=True)
class Removal:
    """Frames, or whole flows, that were removed together."""

    id: str
    time: datetime
    kind: Literal["frames", "flow", "replacement"]
    by: str | None
    """The name on the token, or `retention`."""
    flow_ids: list[str]
    frames: int
    bytes: int
    timerange: TimeRange
    undone: bool
    undo_until: datetime
    """After this, `gc` may collect it."""


@dataclass(frozen=True, slots=True)
class RestoredFlow:
    """What an undo did to one flow. The counts are of frames."""

    id: str
    revived: bool
    """The flow itself had been deleted."""
    restored: int
    superseded: int
    """Left out, since others have been written in their place."""
    lost: int
    """Left out, since the store no longer has their bytes."""
    expired: int
    """Restored, but so old that the flow's retention will remove them again."""
    withdrawn: int = 0
    """Taken out, since they came with the replacement that was undone."""


@dataclass(frozen=True, slots=True)
class Undone:
    removal: str
    flows: list[RestoredFlow]
    original: bool = False
    """The ingested file came back with them."""

    @property
    def restored(self) -> int:
        """Frames, in all the flows."""
        return sum(flow.restored for flow in self.flows)
