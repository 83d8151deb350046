"""Trying again what could not be copied because the source had lost it, or held it wrong."""

from contextlib import suppress
from functools import partial

from framewell_service.errors import Damaged
from framewell_service.maintenance.copy.notes import LACKING, LACKING_PIN
from framewell_service.maintenance.copy.rounds import Copier
from framewell_service.maintenance.copy.together import for_each
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.objects.record import StoredObject
from framewell_service.objects.rows import read_record
from framewell_service.services import Services

_AT_ONCE = 16


async def retry_lacking(copier: Copier, *, noted_before: float) -> int:
    """Name and count what is still damaged, and still in use. A round must have ended at `noted_before`."""
    retries = _Retries(copier)
    # Pins first, since copying one may note objects.
    for kind, retry in ((LACKING_PIN, retries.pin), (LACKING, retries.object)):
        async for page in copier.notes.pages(kind):
            await for_each(page, retry, _AT_ONCE)
            await copier.notes.remove(kind, retries.settled, noted_before)
            retries.settled.clear()
    return retries.faults


class _Retries:
    def __init__(self, copier: Copier) -> None:
        self.faults = 0
        self.settled: list[str] = []
        """The notes of what has now been copied, or is no longer needed."""
        self._copier = copier
        self._pins = Pins(copier.source.tables, copier.source.catalogue)

    async def pin(self, note: str) -> None:
        log, _, snapshot = note.partition("/")
        for pin, end in (await self._pins.of(log)).items():
            if pin.snapshot == snapshot:
                try:
                    await self._copier.copy_pin(pin)
                except Damaged as error:
                    if end is None:
                        self._report(f"flow {pin.flow_id} in the snapshot {pin.label!r}: {error}")
                    return
        self.settled.append(note)

    async def object(self, note: str) -> None:
        copier, (log, _, name) = self._copier, note.partition("/")
        is_behind, pinned = log in copier.behind, await self._in_snapshot(log, name)
        if (stored := pinned or await _in_use(copier.target.services, log, name)) is None:
            # The flow has let go of it, so the source's `gc` may be why it is missing.
            if not is_behind:
                self.settled.append(note)
            return
        try:
            await copier.copy_object(log, stored)
            self.settled.append(note)
        except Damaged as error:
            if is_behind or pinned or await _in_use(copier.source, log, name):
                self._report(f"{await copier.title(log)}: {error}, and was not copied.")

    async def _in_snapshot(self, log: str, name: str) -> StoredObject | None:
        for pin, end in (await self._pins.of(log)).items():
            with suppress(Damaged):
                if end is None and (stored := await read_record(await self._pins.state(pin), name)):
                    return stored
        return None

    def _report(self, fault: str) -> None:
        self.faults += 1
        self._copier.on_fault(fault)


async def _in_use(services: Services, log: str, name: str) -> StoredObject | None:
    """The object's record, if the flow uses it."""
    with suppress(Damaged):
        return await services.tables.open(log).read(partial(read_record, name=name))
    return None
