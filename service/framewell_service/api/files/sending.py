"""Answering a GET or HEAD for a file that is a list of pieces."""

from framewell_service.api.content import settle_range
from framewell_service.api.exchange import Exchange, Headers
from framewell_service.api.files.selecting import link_of
from framewell_service.errors import Gone
from framewell_service.files.reading import File, read_file


async def send_file(exchange: Exchange, file: File, headers: Headers) -> None:
    if (link := link_of(exchange)) and link.etag not in (None, file.etag):
        # A player would join its new bytes to the old ones.
        raise Gone("The file that this link opened has changed. Ask for a new link.")
    if (asked := await settle_range(exchange, file.size, b'"%s"' % file.etag.encode(), headers)) is None:
        return
    (status, start, end), services = asked, exchange.services
    if exchange.scope["method"] == "HEAD":
        await exchange.reply(status, headers)
    else:
        await exchange.stream(
            status, headers, read_file(services.reader, services.transfer.budget, file, start, end)
        )
