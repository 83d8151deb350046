"""URLs for the objects that an index names."""

import asyncio
import hmac
from collections.abc import Sequence
from contextlib import suppress

from framewell.media.index_format import Urls, WantedUrl
from framewell_service.catalogue.snapshots import kept_pins
from framewell_service.errors import FlowNotFound
from framewell_service.index import View
from framewell_service.objects.record import StoredObject
from framewell_service.objects.urls import ObjectUrls, url_bytes
from framewell_service.remuxing.tracks import object_of, split_track_id
from framewell_service.services import Services
from framewell_service.store.protocol import OCTETS

_TICKET_BYTES = 12
_FLOWS_AT_ONCE = 32


def ticket_for(urls: ObjectUrls, flow_id: str, name: str, size: int) -> bytes:
    """Only for a snapshot's flow, which keeps its objects for as long as it is there."""
    return url_bytes(urls.signature(f"index {flow_id} {size} {name}"))[:_TICKET_BYTES]


async def sign_urls(services: Services, base_url: str, wanted: Sequence[WantedUrl], proxy: bool) -> Urls:
    """Opening a flow takes longer than decoding some samples, so a ticket needs only the catalogue."""
    by_flow: dict[str, list[WantedUrl]] = {}
    for one in wanted:
        by_flow.setdefault(one.flow_id, []).append(one)
    with_tickets = [
        flow_id
        for flow_id, some in by_flow.items()
        if all(
            hmac.compare_digest(one.ticket, ticket_for(services.urls, flow_id, one.name, one.size))
            for one in some
        )
    ]

    async def still_kept(view: View) -> set[str]:
        pins = zip(
            with_tickets, await kept_pins(view, [split_track_id(id_)[0] for id_ in with_tickets]), strict=True
        )
        return {id_ for id_, pin in pins if pin and await services.flows.reaches_pin(view, pin)}

    kept = await services.catalogue.table.read(still_kept) if with_tickets else set()
    found = {
        (one.flow_id, one.name): StoredObject(one.name, one.size, "", 0, 0)
        for flow_id in kept
        for one in by_flow[flow_id]
    }

    async def look_up(flow_id: str) -> None:
        with suppress(FlowNotFound):
            own_id, track = split_track_id(flow_id)
            flow = await (services.remuxed.open(own_id, track) if track else services.flows.open(own_id))
            for one in by_flow[flow_id]:
                if stored := await object_of(flow, one.name):
                    stored.check_is_here()
                    found[flow_id, one.name] = stored

    others = [flow_id for flow_id in by_flow if flow_id not in kept]
    for at in range(0, len(others), _FLOWS_AT_ONCE):
        await asyncio.gather(*map(look_up, others[at : at + _FLOWS_AT_ONCE]))

    reply = Urls(services.urls.lifetime, [])
    for one in wanted:
        if stored := found.get((one.flow_id, one.name)):
            signed = await services.urls.for_get(base_url, stored.name, OCTETS, stored.size, proxy=proxy)
            reply.expires_in = min(reply.expires_in, signed.expires_in)
            reply.urls.append((signed.url, "" if proxy else services.reader.etag_of(stored)))
        else:
            reply.urls.append(None)
    return reply
