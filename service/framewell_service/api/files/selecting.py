"""The one place where the routes for files, playlists and pictures learn what they may show."""

from framewell_service.access.links import Link
from framewell_service.api import parsing
from framewell_service.api.exchange import Exchange
from framewell_service.errors import FlowNotFound, Gone
from framewell_service.files.selection import Selection, open_with_tracks, selection_of
from framewell_service.files.versions import at_version
from framewell_service.remuxing.tracks import Opened
from framewell_service.services import Services


def link_of(exchange: Exchange) -> Link | None:
    """The link that the request came by. The guard has checked it."""
    link: Link | None = exchange.scope["state"].get("link")
    return link


async def select(exchange: Exchange, flow_id: str) -> Selection:
    """The flow of the path, and the range of `?timerange=`. A link narrows both to what it was made for."""
    link = link_of(exchange)
    timerange = "_" if link and link.etag else exchange.query.get("timerange", "_")
    flow_id, (start, end) = parsing.flow_id(flow_id), parsing.bounds(timerange)
    if link:
        start = min(max(start, link.start), link.end)
        end = max(min(end, link.end), start)
        opened = await _open_linked(exchange.services, link)
    else:
        opened = await open_with_tracks(exchange.services.flows, exchange.services.remuxed, flow_id)
    return await selection_of(exchange.services.remuxed, opened, start, end)


async def _open_linked(services: Services, link: Link) -> Opened:
    try:
        opened = await open_with_tracks(services.flows, services.remuxed, link.flow_id)
    except FlowNotFound:
        raise _removed() from None
    if opened[0][0].incarnation != link.versions[0].incarnation:
        raise _removed()
    if link.is_live:
        return opened
    now, linked = {flow.incarnation: (flow, document) for flow, document in opened}, []
    for version in link.versions:
        flow, document = now.get(version.incarnation, (None, {}))
        if not (flow := flow and await at_version(flow, version, link.start, link.end)):
            raise _removed()
        linked.append((flow, document))
    return linked


def _removed() -> Gone:
    return Gone("Frames that this link showed have been removed or replaced. Ask for a new link.")
