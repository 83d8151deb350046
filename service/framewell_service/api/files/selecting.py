"""The one place where the routes for files, playlists and pictures learn what they may show."""

from framewell_service.api import parsing
from framewell_service.api.exchange import Exchange
from framewell_service.files.selection import Selection, open_selection


async def select(exchange: Exchange, flow_id: str) -> Selection:
    """The flow of the path, and the range of `?timerange=`."""
    flow_id, (start, end) = parsing.flow_id(flow_id), parsing.bounds(exchange.query.get("timerange", "_"))
    return await open_selection(exchange.services.flows, flow_id, start, end)
