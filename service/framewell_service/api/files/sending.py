"""Answering a GET or HEAD for a file that is a list of pieces."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from framewell_service.api.content import settle_range
from framewell_service.api.exchange import Exchange, Headers
from framewell_service.api.files.selecting import link_of
from framewell_service.errors import Gone, PreconditionFailed
from framewell_service.files.reading import File, read_file


def naming_file(name: bytes) -> tuple[bytes, bytes]:
    """The name exactly, and before it in plain ASCII, which is the only form that `curl -OJ` reads."""
    plain = re.sub(r"^\.|[^\w. -]", "_", name.decode(errors="replace"), flags=re.ASCII)
    value = f"inline; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    return b"content-disposition", value.encode()


def naming_left_out(track_ids: Sequence[str]) -> Headers:
    """For the tracks that a file or a playlist has no place for."""
    return [(b"tracks-left-out", ", ".join(track_ids[:100]).encode())] if track_ids else []


async def send_file(exchange: Exchange, file: File, headers: Headers) -> None:
    if (link := link_of(exchange)) and link.etag not in (None, file.etag):
        # A player would join its new bytes to the old ones.
        raise Gone("The file that this link opened has changed. Ask for a new link.")
    etag = b'"%s"' % file.etag.encode()
    # A client that resumes a download with If-Match would join the bytes of two files.
    if not {tag.strip() for tag in exchange.headers.get(b"if-match", b"*").split(b",")} & {etag, b"*"}:
        raise PreconditionFailed(
            "The file has changed since it had the ETag in If-Match. Read it again from its start, or use a "
            "link, which stays one file while its flow grows."
        )
    if (asked := await settle_range(exchange, file.size, etag, headers)) is None:
        return
    (status, start, end), services = asked, exchange.services
    if exchange.scope["method"] == "HEAD":
        await exchange.reply(status, headers)
    else:
        budget, is_remote = services.transfer.budget, services.store.traits.remote
        chunks = read_file(services.reader, budget, file, start, end, is_remote=is_remote)
        await exchange.stream(status, headers, chunks)
