"""Playlists, and the initialisation and media segments that they name."""

import re
from collections.abc import AsyncGenerator, Iterator
from itertools import islice
from urllib.parse import quote

from framewell.media.containers.description import describe_header
from framewell.media.muxing.fragments import initialisation
from framewell_service.api.content import INERT
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.files.selecting import select
from framewell_service.api.files.sending import naming_left_out, send_file
from framewell_service.errors import NotFound
from framewell_service.files.hls.growth import is_frozen, is_live
from framewell_service.files.hls.numbering import live_numbers
from framewell_service.files.hls.playlists import LIVE, main_playlist, media_playlist
from framewell_service.files.hls.programme import Programme, playable
from framewell_service.files.hls.segments import open_segment
from framewell_service.files.hls.serving import programme_of, ready_cuts
from framewell_service.files.movie import refusing
from framewell_service.files.selection import Selection

_split_playlist = re.compile(rf"({LIVE})?(video|audio[0-9]+)\.m3u8").fullmatch
_split_initialisation = re.compile(rf"({LIVE})?([0-9a-f]{{8}})\.mp4").fullmatch
_split_segment = re.compile(r"(-?[0-9]{1,19})_(-?[0-9]{1,19})_(-?[0-9]{1,19})\.m4s").fullmatch
_NO_CACHE = (b"cache-control", b"private, no-cache")
_LINES_AT_ONCE = 1024


async def get_playlist(exchange: Exchange, flow_id: str, name: str) -> None:
    selection, services = await select(exchange, flow_id), exchange.services
    query = f"?timerange={quote(text, safe='')}" if (text := exchange.query.get("timerange")) else ""
    if name == "index.m3u8":
        live = await is_live(selection)
        programme = await _programme(exchange, selection, live)
        lines = main_playlist(programme, live, query)
    elif (match := _split_playlist(name)) and not (match[1] and is_frozen(selection)):
        # Asked before the frames are listed, so that a playlist which ends has them all.
        grows = bool(match[1]) and await is_live(selection)
        programme = await _programme(exchange, selection, bool(match[1]))
        rendition = next((one for one in programme.renditions if one.name == match[2]), None)
        if rendition is None:
            raise _unknown(name)
        numbers = None
        if match[1] and services.redis:
            numbers = await live_numbers(services.redis, services.tables.namespace, selection, programme)
        count = ready_cuts(programme) if grows else len(programme.cuts)
        lines = media_playlist(programme, rendition, numbers, count, not grows, query)
    else:
        raise _unknown(name)
    headers = [(b"content-type", b"application/vnd.apple.mpegurl"), _NO_CACHE, *INERT]
    headers += naming_left_out(programme.left_out)
    if exchange.scope["method"] == "HEAD":
        return await exchange.reply(200, headers)
    await exchange.stream(200, headers, _text(lines))


async def get_hls_segment(exchange: Exchange, flow_id: str, track_id: str, name: str) -> None:
    selection = await select(exchange, flow_id)
    track = next((track for track in playable(selection) if track[0].id == track_id), None)
    headers = [(b"content-type", b"video/mp4")]
    if track and (match := _split_segment(name)) and abs(int(match[1]) + int(match[3])) < 1 << 62:
        start, end, shift = map(int, match.groups())
        await send_file(
            exchange,
            await open_segment(exchange.services.reader, selection, track, start, end, shift),
            headers,
        )
    elif track and (match := _split_initialisation(name)):
        programme = await _programme(exchange, selection, bool(match[1]))
        if (header := programme.headers.get((track_id, int(match[2], 16)))) is None:
            raise _unknown(name)
        with refusing():
            data = initialisation(describe_header(header))
        headers += [(b"content-length", b"%d" % len(data)), _NO_CACHE, *INERT]
        await exchange.reply(200, headers, b"" if exchange.scope["method"] == "HEAD" else data)
    else:
        raise _unknown(name)


async def _programme(exchange: Exchange, selection: Selection, live: bool) -> Programme:
    return await programme_of(exchange.context.plans, exchange.services.reader, selection, live=live)


async def _text(lines: Iterator[str]) -> AsyncGenerator[bytes]:
    while some := list(islice(lines, _LINES_AT_ONCE)):
        yield "\n".join([*some, ""]).encode(errors="replace")


def _unknown(name: str) -> NotFound:
    return NotFound(f"The range's playlists name no {name[:80]!r}, or no longer. Start from hls/index.m3u8.")


_QUERY = {"timerange": {"type": "string"}}
routes = [
    RawRoute(method, f"/flows/{{flow_id}}/hls/{path}", handler, f"{verb} an HLS {what}", _QUERY)
    for path, handler, what in (
        ("{name}", get_playlist, "playlist: index.m3u8"),
        ("{track_id}/{name}", get_hls_segment, "segment"),
    )
    for method, verb in (("GET", "Read"), ("HEAD", "Describe"))
]
