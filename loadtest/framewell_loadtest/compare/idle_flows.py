"""Thousands of idle flows in a folder, made by the service's own code with no HTTP in between."""

import asyncio
import uuid
from pathlib import Path

from msgspec.structs import replace

from framewell import Timestamp
from framewell.model.time import SECOND
from framewell_loadtest.compare.long_flows import on_store
from framewell_loadtest.rig import Rig
from framewell_service.index import Transaction
from framewell_service.services import Services
from framewell_service.timeline import rows
from framewell_service.timeline.edit import edit_segments
from framewell_service.timeline.idle import make_idle

_FLOWS_AT_ONCE = 250


def build_idle_flows(store: Path, count: int, tags: dict[str, str]) -> list[Timestamp]:
    """Each has one frame, at a time of its own in the last hours, and all share its object."""
    with Rig() as rig:
        sample = rig.serve(store, workers=1).client().create_flow(rate=1, tags=tags)
        sample.put("0:0", b"frame")
    first = Timestamp.now().ns // SECOND - count
    times = [Timestamp.from_ns((first + number) * SECOND) for number in range(count)]

    async def build(services: Services) -> None:
        flows = services.flows
        origin = await flows.open(sample.id)
        document, (window,) = await origin.document(), [window async for window in origin.timeline.windows()]

        async def add(start: int) -> None:
            async def place(transaction: Transaction) -> None:
                segment = replace(window.segment, start=start, end=start + SECOND, ts_offset=start)
                objects = {window.object.name: window.object}
                await edit_segments(transaction, rows.Totals(), placed=[segment], objects=objects)

            await flows.create(document | {"id": (flow_id := str(uuid.uuid4()))})
            flow = await flows.open(flow_id)
            await flow.change(place)
            await make_idle(flows, flow)

        for at in range(0, count, _FLOWS_AT_ONCE):
            await asyncio.gather(*(add(time.ns) for time in times[at : at + _FLOWS_AT_ONCE]))
        await make_idle(flows, origin)
        await services.catalogue.table.fold(is_idle=True)

    on_store(store, build)
    return times
