"""GET and HEAD of a range as a media file."""

from framewell_service.api.content import PLAYABLE
from framewell_service.api.exchange import Exchange, Handler, RawRoute
from framewell_service.api.files.selecting import link_of, select
from framewell_service.api.files.sending import naming_file, naming_left_out, send_file
from framewell_service.files.movie import SUFFIXES


def _handler(suffix: str) -> Handler:
    async def get_file(exchange: Exchange, flow_id: str) -> None:
        selection, link = await select(exchange, flow_id), link_of(exchange)
        if "track" in exchange.query and not (link and link.etag):
            selection = selection.only(exchange.query["track"])
        movie = await exchange.context.movies.open(selection, suffix)
        name = (selection.document.get("label") or selection.flow.id)[:200] + suffix
        headers = [
            (b"content-type", SUFFIXES[suffix].encode()),
            naming_file(name.encode(errors="replace")),
            PLAYABLE,
        ]
        headers += naming_left_out(movie.left_out)
        await send_file(exchange, movie, headers)

    get_file.__name__ += f"_{suffix[1:]}"
    return get_file


routes = [
    RawRoute(
        method,
        f"/flows/{{flow_id}}/file{suffix}",
        _handler(suffix),
        f"{verb} a range as a {suffix} file",
        {"timerange": {"type": "string"}, "track": {"type": "string"}},
    )
    for suffix in SUFFIXES
    for method, verb in (("GET", "Read"), ("HEAD", "Describe"))
]
