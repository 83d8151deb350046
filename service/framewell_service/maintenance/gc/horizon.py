"""The one place where `gc` decides how much of a log's past it may collect."""

import time
from typing import NamedTuple

from framewell_service.mirror import MirrorStatus
from framewell_service.webhooks.registry import GIVE_UP_SECONDS

_STRAY_SECONDS = 3600
"""The least age of something that no deadline covers, however short the grace period."""
_FLOORS_PER_GRACE = 4
"""Floors are never deleted, so they are raised seldom."""


class Horizon(NamedTuple):
    time: float
    """Objects that the flow used, or could register, after this are kept."""
    history: float
    """Entries written after this are kept."""
    position: int
    """The floor may rise no further than this."""


class Horizons:
    """Those of one run. Whatever must hold `gc` back from a flow does it in `of`."""

    def __init__(self, grace: float) -> None:
        self.started = time.time()
        self.cutoff = self.started - grace
        """No horizon is later."""
        self.strays = min(self.cutoff, self.started - _STRAY_SECONDS)
        """What belongs to no flow goes if it was written by then."""
        self.between_floors = grace / _FLOORS_PER_GRACE
        self.mirror: MirrorStatus | None = None
        """What it still lacks is kept."""
        self._history = self.cutoff

    def keep_history_for_webhooks(self) -> None:
        """Their events are read from the logs."""
        self._history = min(self.cutoff, self.started - 2 * GIVE_UP_SECONDS)

    async def of(self, log: str, position: int = 0) -> Horizon:
        """`position` is as far as the caller has read the log. `gc` never trims what it has not read."""
        needed = self.mirror.needs_since(log) if self.mirror else self.cutoff
        return Horizon(min(self.cutoff, needed), min(self._history, needed), position)
