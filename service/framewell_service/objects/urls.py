"""URLs that let their bearer move one object's bytes, for a while, with no other credentials."""

import base64
import hmac
import time
from dataclasses import replace
from typing import Literal

import msgspec

from framewell.model.crc import digest_header
from framewell_service.errors import Forbidden
from framewell_service.keys import object_key
from framewell_service.objects.remux_names import is_remuxed
from framewell_service.store import SignedUrl, Store


class Grant(msgspec.Struct, array_like=True):
    """What a /media URL allows."""

    method: Literal["GET", "PUT"]
    name: str
    expires: int
    content_type: str
    size: int | None


def header_safe(media_type: str) -> str:
    """TAMS allows a container that no HTTP header could carry."""
    fits = media_type.isascii() and media_type.isprintable() and len(media_type) < 256
    return media_type if fits else "application/octet-stream"


def url_text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def url_bytes(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


class ObjectUrls:
    """The store's own signed URLs where it has them, else this service's /media."""

    def __init__(self, store: Store, secret: str, lifetime: int) -> None:
        self._signer = store.signer
        self._secret = secret.encode()
        self.lifetime = lifetime

    async def for_get(
        self, base_url: str, name: str, content_type: str, size: int, *, proxy: bool = False
    ) -> SignedUrl:
        # A remux may have to be made again, which only the service can do.
        if self._signer and not proxy and not is_remuxed(name):
            return await self._signer.sign_get(object_key(name), self.lifetime)
        return self._media(base_url, "GET", name, content_type, size)

    async def proxies_bare_puts(self) -> bool:
        return not (self._signer and await self._signer.takes_bare_puts())

    async def for_put(
        self,
        base_url: str,
        name: str,
        content_type: str,
        size: int | None,
        *,
        exclusive: bool,
        proxy: bool = False,
        crc: int | None = None,
    ) -> SignedUrl:
        """`exclusive` and `crc` have the client send headers, which stock TAMS clients cannot."""
        if self._signer and not proxy:
            return await self._signer.sign_put(
                object_key(name), self.lifetime, header_safe(content_type), exclusive=exclusive, crc=crc
            )
        signed = self._media(base_url, "PUT", name, content_type, size)
        return signed if crc is None else replace(signed, headers={"Content-Digest": digest_header(crc)})

    def check(self, token: str, method: str) -> Grant:
        payload, _, signature = token.partition(".")
        if not self.signed(payload, signature):
            raise Forbidden("This URL was not signed by this store. Use it exactly as it was given.")
        grant = msgspec.msgpack.decode(url_bytes(payload), type=Grant)
        if grant.method != ("GET" if method == "HEAD" else method):
            raise Forbidden(f"This URL is signed for {grant.method}, not {method}.")
        if grant.expires < time.time():
            raise Forbidden("This URL has expired. Ask the service for a new one.")
        return grant

    def _media(
        self, base_url: str, method: Literal["GET", "PUT"], name: str, content_type: str, size: int | None
    ) -> SignedUrl:
        grant = Grant(method, name, int(time.time()) + self.lifetime + 1, header_safe(content_type), size)
        payload = url_text(msgspec.msgpack.encode(grant))
        return SignedUrl(f"{base_url}/media/{payload}.{self.signature(payload)}", {}, self.lifetime)

    def signed(self, payload: str, signature: str) -> bool:
        return hmac.compare_digest(self.signature(payload).encode(), signature.encode(errors="replace"))

    def signature(self, payload: str) -> str:
        return url_text(hmac.digest(self._secret, payload.encode(errors="replace"), "sha256"))
