"""Links: `/links/{token}/NAME` stands for `/flows/{id}/NAME`, for one flow, one range and a few names.

The token is the link itself, sealed with a key from the catalogue. So a link costs no storage, every instance
honours it, and a new key ends them all.
"""

import re
import time
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from framewell_service.access.principal import Principal
from framewell_service.catalogue.catalogue import LINK_KEY, Catalogue
from framewell_service.dates import date_time
from framewell_service.errors import Forbidden
from framewell_service.files.versions import Version
from framewell_service.index import Transaction
from framewell_service.objects.urls import url_bytes, url_text

Kind = Literal["file", "hls", "viewer", "original"]

_NAMES: dict[Kind, re.Pattern[str]] = {
    "file": re.compile(r"file\.(mp4|mov|wav)"),
    "hls": re.compile(r"hls/[^/]+(/[^/]+)?"),
    "viewer": re.compile(r"viewer|pictures/[^/]+|file\.(mp4|mov|wav)"),
    "original": re.compile("original"),
}
"""All that a link can reach. Each of these routes keeps to the link's range by `api/files/selecting.py`."""


class Link(msgspec.Struct, array_like=True):
    kind: Kind
    flow_id: str
    start: int
    end: int
    expires: int
    maker: Principal | None
    """None if there was no authentication."""
    versions: list[Version]
    """Of the flow, and then of its tracks."""
    is_live: bool = False
    """It follows the flow as it grows, and of the versions only the flow's own incarnation counts."""
    etag: str | None = None
    """Of the one file that it opens."""
    file_name: str | None = None
    """Of that file, where the kind has several."""

    def flow_path(self, method: str, name: str) -> str:
        is_own = _NAMES[self.kind].fullmatch(name) and self.file_name in (None, name)
        if method not in ("GET", "HEAD") or not is_own:
            raise Forbidden("This link does not open that. Use it exactly as it was given, with GET or HEAD.")
        return f"/flows/{self.flow_id}/{name}"


class Links:
    def __init__(self, catalogue: Catalogue) -> None:
        self._table = catalogue.table

    async def seal(self, link: Link) -> str:
        key = await self._key() or await self._table.commit(_ensure_key)
        return url_text(_cipher(key).encrypt(msgspec.msgpack.encode(link), None))

    async def open(self, token: str) -> Link:
        try:
            sealed = url_bytes(token)
            # Base64 has several spellings of the same bytes.
            if url_text(sealed) != token or not (key := await self._key()):
                raise InvalidTag
            link = msgspec.msgpack.decode(_cipher(key).decrypt(sealed, None), type=Link)
        except (InvalidTag, ValueError):
            raise Forbidden(
                "This link is not valid: it was cut short or changed, or all links have been ended. "
                "Ask for a new one."
            ) from None
        if link.expires <= time.time():
            raise Forbidden(f"This link expired at {date_time(link.expires)[:19]}Z. Ask for a new one.")
        return link

    async def end_all(self) -> None:
        async def change(rows: Transaction) -> None:
            _new_key(rows)

        await self._table.commit(change)

    async def _key(self) -> bytes | None:
        # Never cached, so that every instance refuses an ended link at once.
        return await self._table.read(lambda view: view.get(LINK_KEY))


def _new_key(rows: Transaction) -> bytes:
    rows.put(LINK_KEY, key := msgspec.json.encode(AESSIV.generate_key(256)))
    return key


async def _ensure_key(rows: Transaction) -> bytes:
    return await rows.get(LINK_KEY) or _new_key(rows)


def _cipher(key: bytes) -> AESSIV:
    return AESSIV(msgspec.json.decode(key, type=bytes))
