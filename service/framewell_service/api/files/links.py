"""Making a link, and ending them all. The guard lets their bearers in."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response

from framewell.media.muxing.excerpt import is_essence
from framewell.model.projects import classes_of
from framewell.model.time import MIN_NS
from framewell.model.units import duration_text
from framewell_service.access.links import Kind, Link, Links
from framewell_service.api import parsing
from framewell_service.api.body import json_response, read_json
from framewell_service.api.context import Context, TheServices, base_url, context_of
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.dates import date_time
from framewell_service.errors import BadRequest, FrameNotFound, TooLarge
from framewell_service.files.hls.growth import is_live
from framewell_service.files.hls.serving import programme_of
from framewell_service.files.movie import no_frames, suffix_for
from framewell_service.files.original import open_original
from framewell_service.files.selection import open_with_tracks, selection_of
from framewell_service.files.versions import take_version
from framewell_service.remuxing.tracks import Opened
from framewell_service.services import Services
from framewell_service.timeline.timeline import END_OF_TIME

router = APIRouter(tags=["Links"])
_USUAL_LIFETIME = 86400
_MOST_TRACKS = 100
"""Each adds up to 60 characters to the URL, and proxies take about 8,000."""


class NewLink(msgspec.Struct, forbid_unknown_fields=True):
    timerange: str = "_"
    kind: Kind = msgspec.field(name="as", default="file")
    expires_in: Annotated[float, msgspec.Meta(gt=0)] | None = None


class MadeLink(msgspec.Struct):
    url: str
    expires: str
    live: bool


@router.post(
    "/flows/{flow_id}/links",
    summary="Make a link to a range, which needs no token",
    status_code=201,
    openapi_extra=takes_json(NewLink, required=False),
    responses=gives_json(MadeLink, 201),
)
async def make_link(request: Request, flow_id: str, services: TheServices) -> Response:
    asked = await read_json(request, NewLink, empty=b"{}")
    start, end = parsing.bounds(asked.timerange)
    expires = _expiry(asked.expires_in, services.settings.max_link_lifetime)
    opened = await open_with_tracks(services.flows, services.remuxed, parsing.flow_id(flow_id))
    if len(opened) > _MOST_TRACKS + 1:
        raise TooLarge(
            f"A link covers at most {_MOST_TRACKS} tracks. Make one for each track that is needed."
        )
    maker = request.state.caller and request.state.caller.as_reader()
    if maker and maker.classes and not maker.is_static:
        # A user may be in hundreds of groups, and the link's URL has to carry those that it keeps.
        maker = replace(
            maker, classes=maker.classes & frozenset().union(*(classes_of(one) for _, one in opened))
        )
    link = Link(asked.kind, flow_id, start, end, expires, maker, [])
    if link.kind == "hls":
        link.is_live = await is_live(await selection_of(services.remuxed, opened, start, end))
    if link.is_live:
        link.versions.append((await take_version(opened[0][0], start, start))[1])
    else:
        for at, (flow, document) in enumerate(opened):
            flow, version = await take_version(flow, start, end)
            opened[at] = flow, document
            link.versions.append(version)
    name = await _complete(context_of(request.scope), link, opened)
    links: Links = request.state.links
    url = f"{base_url(request.scope)}/links/{await links.seal(link)}/{name}"
    return json_response(MadeLink(url, date_time(expires), link.is_live), 201, {"cache-control": "no-store"})


@router.delete("/links", summary="End every link that has been made so far", status_code=204)
async def end_links(request: Request) -> Response:
    links: Links = request.state.links
    await links.end_all()
    return Response(status_code=204)


def _expiry(seconds: float | None, most: int) -> int:
    if seconds and seconds > most:
        raise BadRequest(
            f"A link lasts at most {duration_text(most)} (FRAMEWELL_MAX_LINK_LIFETIME). Give a shorter time."
        )
    return math.ceil(time.time() + (seconds or min(_USUAL_LIFETIME, most)))


async def _complete(context: Context, link: Link, opened: Opened) -> str:
    """The name that its URL ends in. What the link's own route would refuse is refused now, to its maker."""
    if link.kind == "original":
        link.etag = await _original_etag(context.services, link, opened)
        return "original"
    selection = await selection_of(context.services.remuxed, opened, link.start, link.end)
    if not link.is_live and not any(version.frames for version in link.versions):
        raise no_frames(selection)
    if link.kind == "viewer":
        return "viewer"
    if not any(is_essence(document) for _, document in selection.tracks):
        raise BadRequest(
            f"Flow {link.flow_id} is not video or audio from `framewell ingest`, so it has no file or "
            "playlist. For pictures, make the link with --as viewer."
        )
    if link.kind == "hls":
        with suppress(FrameNotFound):  # A live range may begin after the newest frame.
            await programme_of(context.plans, context.services.reader, selection, live=link.is_live)
        return "hls/index.m3u8"
    suffix = suffix_for(selection)
    link.etag, link.file_name = (await context.movies.open(selection, suffix)).etag, f"file{suffix}"
    return link.file_name


async def _original_etag(services: Services, link: Link, opened: Opened) -> str:
    if (link.start, link.end) != (MIN_NS, END_OF_TIME):
        raise BadRequest("An original is the whole ingested file. Leave the range out, or link to a file.")
    original = await open_original(services.flows, services.reader, link.flow_id)
    if not {track.id for track in original.tracks} <= {flow.id for flow, _ in opened}:
        raise BadRequest(
            f"The original holds more than flow {link.flow_id}. "
            f"Link to that of the whole flow, {original.tracks[0].id}, or to this one as a file."
        )
    return original.etag
