"""Direct uploads in parts. All that the service must know to join them is in the upload's id."""

import struct
import time
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec

from framewell_service.errors import BadRequest, WrongParts
from framewell_service.keys import object_key
from framewell_service.objects.urls import ObjectUrls, url_bytes, url_text
from framewell_service.store import PartCrcs, Signer, Stat, Store

# S3's own limits.
MOST_PARTS, SMALLEST_PART, LARGEST_PART = 10_000, 5 << 20, 5 << 30
Etags = Annotated[list[str], msgspec.Meta(max_length=MOST_PARTS)]


class SentParts(msgspec.Struct):
    """An upload whose parts have all been sent."""

    id: str
    etags: Etags


class Multipart(NamedTuple):
    name: str
    size: int
    parts: int
    id_in_store: str
    crcs: PartCrcs | None = None

    def id(self, urls: ObjectUrls) -> str:
        """Signed, as the size and CRCs are trusted. Its dots keep it from passing for a /media token."""
        rest = url_text(f"{self.size} {self.parts} {self.id_in_store}".encode())
        payload = f"{self.name}.{rest}"
        if self.crcs:
            payload += "." + url_text(struct.pack(f">{self.parts + 1}I", self.crcs.whole, *self.crcs.parts))
        return f"{payload}.{urls.signature(payload)}"

    @classmethod
    def parse(cls, upload_id: str, urls: ObjectUrls) -> "Multipart | None":
        payload, _, signature = upload_id.rpartition(".")
        name, _, rest = payload.partition(".")
        if not (rest and urls.signed(payload, signature)):
            return None
        rest, _, packed = rest.partition(".")
        crcs = [crc for (crc,) in struct.iter_unpack(">I", url_bytes(packed))]
        size, parts, id_in_store = url_bytes(rest).decode().split(" ", 2)
        return cls(name, int(size), int(parts), id_in_store, PartCrcs(crcs[0], crcs[1:]) if crcs else None)

    async def join(self, signer: Signer, etags: list[str]) -> Stat:
        """Safe to repeat. Each part's URL signs its length, so the size is known without asking the store."""
        if len(etags) != self.parts:
            raise BadRequest(
                f"This upload has {self.parts} parts, not {len(etags)}. Send all their ETags, in order."
            )
        key = object_key(self.name)
        etag = await signer.complete_parts(key, self.id_in_store, etags, self.crcs)
        return Stat(key, self.size, etag, time.time(), self.crcs.whole if self.crcs else None)


class MultipartUploads:
    """One request's uploads, by their objects' names. Each is joined once, however often it is looked for."""

    def __init__(self, store: Store, urls: ObjectUrls, uploads: Mapping[str, SentParts]) -> None:
        self._store = store
        self._urls = urls
        self._uploads = uploads
        self._joined: dict[str, Stat] = {}

    async def stat(self, name: str) -> Stat | None:
        """Joining the parts tells all that a `stat` would, so it saves that round trip."""
        sent, signer = self._uploads.get(name), self._store.signer
        if sent is None or signer is None or sent.id == name:
            return await self._store.stat(object_key(name))
        if name not in self._joined:
            multipart = Multipart.parse(sent.id, self._urls)
            if multipart is None or multipart.name != name:
                raise WrongParts(f"upload: that is not the id that POST /uploads gave for object {name}.")
            try:
                self._joined[name] = await multipart.join(signer, sent.etags)
            except BadRequest as error:
                raise WrongParts(f"upload: {error}") from None
        return self._joined[name]
