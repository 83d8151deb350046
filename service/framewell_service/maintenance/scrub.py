"""Reading every frame back from the store, to find damage while a backup still has the bytes."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from framewell.model.stream_format import DISCARD, HAS_CRC
from framewell.model.time import MIN_NS, format_ns
from framewell_service.catalogue import Incarnation
from framewell_service.errors import Damaged, FlowNotFound, NewerFormat, Unavailable
from framewell_service.keys import is_flow_log, object_key
from framewell_service.log import BelowFloor
from framewell_service.maintenance.inventory import OWN_LOGS, LogFiles, take_inventory
from framewell_service.objects.reading import RUN_BYTES, next_run
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.rows import RECORDS, decode_record, record_key
from framewell_service.root import read_root
from framewell_service.services import Services
from framewell_service.timeline import rows
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.flow import Flow
from framewell_service.timeline.timeline import END_OF_TIME

_READS_AT_ONCE = 8


@dataclass
class Scrubbed:
    flows: int = 0
    frames: int = 0
    bytes: int = 0
    without_crc: int = 0
    faults: int = 0


class Scrubber:
    def __init__(
        self, services: Services, on_fault: Callable[[str], None], on_bytes: Callable[[int], object]
    ) -> None:
        """`services` has no Redis and no cache."""
        self._services = services
        self._on_fault = on_fault
        self._on_bytes = on_bytes
        self._faulty_objects: set[str] = set()
        self._totals = Scrubbed()

    async def run(self, on_total_bytes: Callable[[int], None]) -> Scrubbed:
        inventory = await take_inventory(self._services.store)
        on_total_bytes(sum(inventory.objects.values()))
        for name in OWN_LOGS:
            await self._check_log(f"the {name} log", name, inventory.logs.pop(name, LogFiles()))
        async for incarnation in self._services.catalogue.incarnations():
            files = inventory.logs.pop(incarnation.id, LogFiles())
            if incarnation.deleted is None:
                await self._check_log(f"flow {incarnation.flow_id}", incarnation.id, files)
                await self._check_flow(incarnation)
        for name, files in inventory.logs.items():
            if is_flow_log(name) and files.last > 1:
                self._fault("the catalogue log", f"It has no flow for log {name}, so it has lost entries.")
        return self._totals

    def _fault(self, where: str, what: object) -> None:
        self._totals.faults += 1
        self._on_fault(f"{where}: {what}")

    async def _check_log(self, where: str, name: str, files: LogFiles) -> None:
        """Each entry is read, since a checkpoint hides a lost one from a replay."""
        log = self._services.tables.open(name).log
        try:
            floor = await log.floors.refresh()
            async with aclosing(log.entries(floor.position, files.last)) as entries:
                async for _ in entries:
                    pass
            if name in OWN_LOGS:
                # For its snapshot. A flow's is read when the flow is opened.
                await self._services.tables.open(name).view()
        except BelowFloor:
            await self._check_log(where, name, files)
        except (Damaged, NewerFormat) as error:
            self._fault(where, error)

    async def _check_flow(self, incarnation: Incarnation) -> None:
        try:
            flow = await self._services.flows.open(incarnation.flow_id, incarnation.id)
            self._totals.flows += 1
            await self._check_frames(flow)
            async for page in flow.view.pages(rows.every(RECORDS, 4 * _READS_AT_ONCE)):
                await asyncio.gather(*(self._check_object(flow, decode_record(row[1])) for row in page))
        except FlowNotFound:
            pass
        except (Damaged, NewerFormat) as error:
            self._fault(f"flow {incarnation.flow_id}", error)

    async def _check_frames(self, flow: Flow) -> None:
        reads: list[asyncio.Task[None]] = []
        try:
            async for batch in decode_order(flow.timeline, MIN_NS, END_OF_TIME):
                frames, at = [frame for frame in batch if not frame.object.tams.elsewhere], 0
                while at < len(frames):
                    run, _ = next_run(frames, at, RUN_BYTES)
                    at += len(run)
                    reads.append(asyncio.create_task(self._check_run(flow, run)))
                    if len(reads) >= _READS_AT_ONCE:
                        await reads.pop(0)
            while reads:
                await reads.pop(0)
        finally:
            for read in reads:
                read.cancel()

    async def _check_run(self, flow: Flow, run: list[Frame]) -> None:
        name = run[0].object.name
        if await self._read(run):
            faults = [fault for frame in run if (fault := await self._read([frame]))]
            # It may have been deleted and collected since the scrub began.
            if faults and await self._still_uses(flow, name):
                self._faulty_objects.add(name)
                for fault in faults:
                    self._fault(f"flow {flow.id}", fault)
        size = sum(frame.size for frame in run)
        self._totals.frames += sum(not frame.flags & DISCARD for frame in run)
        self._totals.without_crc += sum(not frame.flags & HAS_CRC for frame in run)
        self._totals.bytes += size
        self._on_bytes(size)

    async def _read(self, run: list[Frame]) -> Damaged | None:
        try:
            if run[0].size > RUN_BYTES:
                async for _ in self._services.reader.chunks(run[0]):
                    pass
            else:
                await self._services.reader.load(run)
        except Damaged as fault:
            return fault
        except Unavailable as error:
            # This raises if the whole store is away. If it is not, the fault is here, as with a bad sector.
            await read_root(self._services.store)
            time, key = format_ns(run[0].timestamp), object_key(run[0].object.name)
            return Damaged(f"The frame at {time}, in {key}, cannot be read. {error}")
        return None

    async def _check_object(self, flow: Flow, stored: StoredObject) -> None:
        """Finds what frames do not show: a lost initialisation object, or a file cut after its last frame."""
        if stored.tams.elsewhere or stored.name in self._faulty_objects:
            return
        stat = await self._services.store.stat(object_key(stored.name))
        if (stat is None or stat.size != stored.size) and await self._still_uses(flow, stored.name):
            state = f"has {stat.size} bytes, not {stored.size}" if stat else "is missing"
            self._fault(f"flow {flow.id}", f"The object {object_key(stored.name)} {state}.")

    async def _still_uses(self, flow: Flow, name: str) -> bool:
        return await flow.table.read(lambda view: view.get(record_key(name))) is not None
