"""GET and HEAD of an ingested file."""

import mimetypes

from framewell_service.api import parsing
from framewell_service.api.content import content_type
from framewell_service.api.exchange import Exchange, RawRoute
from framewell_service.api.files.selecting import link_of, select
from framewell_service.api.files.sending import naming_file, send_file
from framewell_service.errors import BadRequest
from framewell_service.files.original import open_original

# Python's own table, not the machine's, so that every instance gives the same answer.
_TYPES = mimetypes.MimeTypes().types_map[True]


async def get_original(exchange: Exchange, flow_id: str) -> None:
    if exchange.query.get("timerange", "_") != "_":
        raise BadRequest("An original is the whole ingested file. Leave timerange out, or ask for file.mp4.")
    if link_of(exchange):
        await select(exchange, flow_id)  # It refuses a link whose frames are gone.
    file = await open_original(exchange.services.flows, exchange.services.reader, parsing.flow_id(flow_id))
    name = file.description.name[:1024]
    extension = name.rpartition(b".")[2].decode(errors="replace").lower()
    headers = [
        (b"content-type", content_type(_TYPES.get(f".{extension}"))),
        naming_file(name),
        (b"file-modified-ns", b"%d" % file.description.modified_ns),
    ]
    await send_file(exchange, file, headers)


_PATH = "/flows/{flow_id}/original"
routes = [
    RawRoute("GET", _PATH, get_original, "Read the ingested file, byte for byte"),
    RawRoute("HEAD", _PATH, get_original, "Describe the ingested file"),
]
