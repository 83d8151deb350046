"""An idle flow has a marker row in its own table, and only then a summary in the catalogue.

The marker is ordered against writes by the flow's log. So every writer finds it, and withdraws the summary.
"""

from framewell_service.catalogue import Catalogue
from framewell_service.catalogue.summaries import Summary
from framewell_service.index import Reader, Transaction, prefix_end
from framewell_service.timeline import rows
from framewell_service.timeline.flow import Flow, read_head
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.removals import removed_bytes
from framewell_service.timeline.timeline import Timeline


async def summarize(reader: Reader, flow_id: str, position: int) -> Summary:
    head, timeline = await read_head(reader, flow_id), Timeline(reader)
    extent, totals = await timeline.extent(), await timeline.totals()
    start, end = extent.bounds_ns()
    return Summary(position, head.version, start, end, totals.frames, totals.size, totals.updated)


async def make_idle(flows: Flows, flow: Flow) -> None:
    """Mark and fold the flow's table, and give the catalogue its summary. Writers may come at any point."""

    async def mark(transaction: Transaction) -> Summary:
        transaction.put(rows.IDLE, b"%d" % transaction.position)
        return await summarize(transaction, flow.id, transaction.position)

    summary = await flow.table.commit(mark)
    await flow.table.fold(is_idle=True)
    # Race: a write shared the marker's entry, and so never found it in the table.
    view = flow.table.view_from(summary.position)
    if await view.get(rows.IDLE) == b"%d" % summary.position:
        record = await flows.catalogue.flow(flow.id)
        if record and record.version < summary.version:
            await flows.copy_to_catalogue(flow)
        await flows.catalogue.set_summary(flow.incarnation, summary, await removed_bytes(view))


async def wake(catalogue: Catalogue, log: str, transaction: Transaction) -> None:
    """Runs before each commit to a flow. It stays idle if head and totals do not change, as under `gc`."""
    changes = transaction.changes
    if changes.is_dropped(rows.TOTALS) or changes.is_dropped(rows.HEAD):
        if marker := await transaction.get_before(rows.IDLE):
            await catalogue.set_summary(log, int(marker))
        if marker or changes.adds_any(rows.IDLE, prefix_end(rows.IDLE)):
            transaction.delete(rows.IDLE)
