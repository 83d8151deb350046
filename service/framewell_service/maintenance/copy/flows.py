"""Copying a flow's log, which names objects, and relies on rows of the catalogue."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from framewell_service.errors import Damaged
from framewell_service.index.rows import split
from framewell_service.log import Entry, Log, RootRef
from framewell_service.maintenance.copy.logs import LogCopier
from framewell_service.maintenance.copy.notes import AHEAD, LACKING
from framewell_service.maintenance.copy.target import Target
from framewell_service.maintenance.copy.together import for_each
from framewell_service.objects.record import StoredObject
from framewell_service.objects.rows import RECORDS, decode_record
from framewell_service.timeline.rows import IDLE

_OBJECTS_AT_ONCE = 16


class FlowCopier(LogCopier):
    def __init__(
        self,
        source: Log,
        target: Target,
        copy_object: Callable[[StoredObject], Awaitable[None]],
    ) -> None:
        super().__init__(source, target)
        self._notes = target.notes
        self._copy_object = copy_object
        self._turns = asyncio.Semaphore(_OBJECTS_AT_ONCE)
        """Shared by the entries and pages that are being copied side by side."""

    async def copy_pinned(self, root: RootRef) -> None:
        await self._records.copy_pinned(root, self.before_rows)

    async def before_rows(self, adds: Sequence[bytes]) -> None:
        """A damaged object is left out, so that the flow's later frames still get their second copy."""
        lacking = []

        async def copy(row: bytes) -> None:
            if not (stored := decode_record(split(row)[1])).tams.elsewhere:
                try:
                    async with self._turns:
                        await self._copy_object(stored)
                except Damaged:
                    lacking.append(f"{self.source.name}/{stored.name}")

        await for_each([row for row in adds if row.startswith(RECORDS)], copy, _OBJECTS_AT_ONCE)
        await self._notes.add(LACKING, lacking)

    async def before_changes(self, entries: Sequence[Entry] | None) -> None:
        if entries is None or not self.tip.position or any(map(self._follows_the_catalogue, entries)):
            await self._notes.add(AHEAD, [self.source.name])

    def _follows_the_catalogue(self, entry: Entry) -> bool:
        """Whether it uses another's object, or wakes an idle flow. The catalogue hears of both first."""
        own = RECORDS + self.source.name.encode()
        return any(row.startswith(RECORDS) and not row.startswith(own) for row in entry.adds) or any(
            start <= IDLE < end for start, end in entry.drops
        )
