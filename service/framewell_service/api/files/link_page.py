"""The page of a viewer link. Its script is built from clients/js/viewer/linked."""

from html import escape

from framewell.media import _tags
from framewell.media.containers.codecs import served_suffix
from framewell.media.decoding.sources import picture_tracks
from framewell.media.muxing.excerpt import is_essence
from framewell.model.time import format_ns
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.files.selecting import link_of, select
from framewell_service.api.viewer import PAGE_HEADERS
from framewell_service.dates import date_time
from framewell_service.errors import BadRequest, FrameNotFound, NotFound
from framewell_service.files.movie import suffix_for
from framewell_service.files.selection import Selection

# Addresses are relative, so that it works under a proxy's path prefix.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<title>{label}</title>
<link rel="icon" href="../../ui/icon.svg">
<link rel="stylesheet" href="../../ui/linked.css">
<script type="module" src="../../ui/linked.js"></script>
<body data-file="{file}" data-sound="{sound}" data-start="{start}" data-end="{end}" data-expires="{expires}">
<header><h1>{label}</h1><span id="until"></span></header>
<main id="stage"><noscript>This page needs JavaScript.</noscript></main>
<p id="note" role="status"></p>
"""


async def _extent_of_pictures(chosen: Selection) -> dict[str, str]:
    edges = []
    for place, *_ in picture_tracks([document for _, document in chosen.tracks]):
        for reverse in (False, True):
            edges += await chosen.tracks[place][0].timeline.first_frames(
                chosen.start, chosen.end, 1, reverse=reverse
            )
    if not edges:
        return {"start": "", "end": ""}
    start, end = min(frame.timestamp for frame in edges), max(frame.end for frame in edges)
    return {"start": format_ns(start), "end": format_ns(end)}


async def _file(exchange: Exchange, chosen: Selection) -> str:
    """Empty if the range cannot be one file, as a sequence cannot."""
    try:
        await exchange.context.movies.open(chosen, suffix := suffix_for(chosen))
    except (BadRequest, FrameNotFound):
        return ""
    return f"file{suffix}"


def _sound(chosen: Selection) -> str:
    """The file of the first sound track, which is played beside decoded pictures."""
    for flow, document in chosen.tracks:
        if is_essence(document) and document["format"].endswith(":audio"):
            suffix = served_suffix([document["tags"][_tags.CODEC]])
            return f"file{suffix}?track={flow.id}" if suffix else ""
    return ""


async def get_page(exchange: Exchange, flow_id: str) -> None:
    if not (link := link_of(exchange)):
        raise NotFound("This page opens only by a link. Make one with `framewell url`, or go to /ui.")
    chosen = await select(exchange, flow_id)
    fields = await _extent_of_pictures(chosen) | {
        "label": chosen.document.get("label") or "Framewell",
        "expires": date_time(link.expires),
        "file": await _file(exchange, chosen),
        "sound": _sound(chosen),
    }
    page = _PAGE.format_map({name: escape(text) for name, text in fields.items()}).encode(errors="replace")
    headers = PAGE_HEADERS | {
        "content-type": "text/html; charset=utf-8",
        "content-length": str(len(page)),
        "referrer-policy": "no-referrer",
    }
    await exchange.reply(200, [(name.encode(), value.encode()) for name, value in headers.items()], page)


routes = [
    RawRoute(method, "/flows/{flow_id}/viewer", get_page, "The page that a viewer link opens")
    for method in ("GET", "HEAD")
]
