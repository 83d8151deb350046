"""Answering a GET or HEAD for a file that is a list of pieces."""

from framewell_service.api.content import settle_range
from framewell_service.api.exchange import Exchange, Headers
from framewell_service.files.reading import File, read_file


async def send_file(exchange: Exchange, file: File, headers: Headers) -> None:
    if (asked := await settle_range(exchange, file.size, b'"%s"' % file.etag.encode(), headers)) is None:
        return
    (status, start, end), services = asked, exchange.services
    if exchange.scope["method"] == "HEAD":
        await exchange.reply(status, headers)
    else:
        await exchange.stream(
            status, headers, read_file(services.reader, services.transfer.budget, file, start, end)
        )
