"""Copying what snapshots keep. A pin reaches the target's catalogue after its root, pages and objects."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from framewell_service.catalogue.snapshots import PINS, Pin, decode_pin
from framewell_service.errors import Damaged
from framewell_service.index.rows import split
from framewell_service.log import Log
from framewell_service.maintenance.copy.logs import LogCopier
from framewell_service.maintenance.copy.notes import LACKING_PIN
from framewell_service.maintenance.copy.target import Target
from framewell_service.maintenance.copy.together import for_each

_PINS_AT_ONCE = 16


class CatalogueCopier(LogCopier):
    def __init__(self, source: Log, target: Target, copy_pin: Callable[[Pin], Awaitable[None]]) -> None:
        super().__init__(source, target)
        self._notes = target.notes
        self._copy_pin = copy_pin
        self._turns = asyncio.Semaphore(_PINS_AT_ONCE)

    async def before_rows(self, adds: Sequence[bytes]) -> None:
        """A root that is gone is only noted: its snapshot may have been removed since, and collected."""
        lacking = []

        async def copy(pin: Pin) -> None:
            try:
                async with self._turns:
                    await self._copy_pin(pin)
            except Damaged:
                lacking.append(f"{pin.log}/{pin.snapshot}")

        await for_each(
            (decode_pin(split(row)[1]) for row in adds if row.startswith(PINS)), copy, _PINS_AT_ONCE
        )
        await self._notes.add(LACKING_PIN, lacking)
