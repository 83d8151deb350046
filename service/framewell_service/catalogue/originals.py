"""Finding the flow that holds an ingested file's original."""

from framewell.model.original import original_id, original_of
from framewell_service.catalogue.collections import collectors_of
from framewell_service.catalogue.shelf import FLOWS, Record
from framewell_service.index import Reader


async def possible_originals(rows: Reader, flow_id: str) -> list[str]:
    """The ids that its original would have, as an ingested flow or as a track of one."""
    return [original_id(one) for one in (flow_id, *(await collectors_of(rows, [flow_id]))[0])]


async def find_original(rows: Reader, flow_id: str) -> Record | None:
    records = await FLOWS.get_many(rows, await possible_originals(rows, flow_id))
    return next((one for one in records if one and flow_id in original_of(one.document)), None)
