"""Objects that clients upload: straight to the store where it signs URLs, and otherwise through /media."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

import msgspec

from framewell.model.crc import RunningCrc, combine
from framewell_service.errors import AlreadyUploaded, BadRequest, NotFound
from framewell_service.keys import object_key
from framewell_service.objects.allocation import allocate, check_deadline, owner_of
from framewell_service.objects.multipart import LARGEST_PART, MOST_PARTS, SMALLEST_PART, Multipart
from framewell_service.objects.reading import FrameReader, same_bytes
from framewell_service.objects.record import Crc, StoredObject
from framewell_service.objects.urls import ObjectUrls, header_safe
from framewell_service.store import Bytes, Exists, InflowSource, PartCrcs, Store
from framewell_service.transfer import Transfer


class UploadRequest(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=0)]
    part_size: Annotated[int, msgspec.Meta(ge=1)] | None = None
    content_type: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+/[!-~]+$", max_length=200)] | None = None
    crc32c: Annotated[list[Crc], msgspec.Meta(min_length=1, max_length=MOST_PARTS)] | None = None
    """Of each `part_size` bytes."""

    def part_sizes(self, default: int) -> list[int]:
        """A wish is bent to S3's limits, but parts that come with CRCs cannot be cut elsewhere."""
        size = self.size
        if self.crc32c is None:
            step = min(max(self.part_size or default, SMALLEST_PART, -(-size // MOST_PARTS)), LARGEST_PART)
        else:
            step = self.part_size or size or 1
            if len(self.crc32c) != (count := max(1, -(-size // step))):
                raise BadRequest(
                    f"crc32c has {len(self.crc32c)} items, for {count} parts. Give one for each."
                )
            if min(step, size) > LARGEST_PART or (count > 1 and step < SMALLEST_PART):
                raise BadRequest("part_size: with crc32c, give parts of 5 MiB to 5 GiB.")
        return [min(step, size - offset) for offset in range(0, size or 1, step)]


class Part(msgspec.Struct):
    offset: int
    size: int
    url: str
    headers: dict[str, str]


class Upload(msgspec.Struct, omit_defaults=True):
    id: str
    object_id: str
    expires_in: int
    parts: list[Part]
    md5: bool = False
    """The store checks no CRC, so each part needs a Content-MD5 header."""


class Uploads:
    def __init__(
        self, store: Store, transfer: Transfer, reader: FrameReader, urls: ObjectUrls, part_size: int
    ) -> None:
        self._store = store
        self._transfer = transfer
        self._reader = reader
        self._urls = urls
        self._part_size = part_size

    async def start(
        self, owner: str, container: str, asked: UploadRequest, base_url: str, *, proxy: bool
    ) -> Upload:
        proxy = proxy or (not asked.crc32c and await self._urls.proxies_bare_puts())
        size, signer, urls = asked.size, None if proxy else self._store.signer, self._urls
        media_type, sizes = asked.content_type or container, asked.part_sizes(self._part_size)
        name = allocate(owner, url_lifetime=urls.lifetime)
        md5 = bool(asked.crc32c and signer and not await signer.checks_crcs())
        crcs = None
        if asked.crc32c and not md5:
            whole = 0
            for crc, length in zip(asked.crc32c, sizes, strict=True):
                whole = combine(whole, crc, length)
            crcs = PartCrcs(whole, asked.crc32c)
        if signer is None or len(sizes) == 1:
            signed = await urls.for_put(
                base_url,
                name,
                media_type,
                size,
                exclusive=True,
                proxy=proxy,
                crc=crcs.whole if crcs else None,
            )
            return Upload(name, name, signed.expires_in, [Part(0, size, signed.url, signed.headers)], md5)

        key = object_key(name)
        id_in_store = await signer.start_parts(key, header_safe(media_type), with_crcs=crcs is not None)
        parts = []
        for at, length in enumerate(sizes):
            signed = await signer.sign_part(
                key, id_in_store, at + 1, length, urls.lifetime, crcs.parts[at] if crcs else None
            )
            parts.append(Part(at * sizes[0], length, signed.url, signed.headers))
        upload_id = Multipart(name, size, len(parts), id_in_store, crcs).id(urls)
        return Upload(upload_id, name, signed.expires_in, parts, md5)

    async def complete(self, owner: str, upload_id: str, etags: list[str]) -> str:
        """Returns the object's name."""
        name, _, in_parts = upload_id.partition(".")
        unknown = NotFound(f"This flow has no upload {upload_id[:80]!r}. Use the id that POST /uploads gave.")
        if owner_of(name) != owner:
            raise unknown
        check_deadline(name)
        if in_parts and self._store.signer:
            if (multipart := Multipart.parse(upload_id, self._urls)) is None:
                raise unknown
            await multipart.join(self._store.signer, etags)
        elif await self._store.stat(object_key(name)) is None:
            raise BadRequest(f"Object {name} has not been uploaded. PUT its part first.")
        return name

    async def receive(
        self,
        name: str,
        chunks: AsyncIterator[Bytes],
        size: int,
        content_type: str,
        crc: RunningCrc,
        source: InflowSource | None,
    ) -> None:
        """Store an upload that comes through the service. See `Transfer.upload` for `crc` and `source`."""
        key = object_key(name)
        # Race: the URL is used again after the object is registered. Only the same bytes are accepted.
        taken = AlreadyUploaded(
            "This object is already uploaded, and cannot be replaced. Allocate a new one."
        )
        if earlier := await self._store.stat(key):
            async with aclosing(
                self._reader.chunks(StoredObject(name, earlier.size, "", 0, 0).whole())
            ) as stored:
                if not await same_bytes(_counted(chunks, crc), stored):
                    raise taken
            return await self._store.settle(key)
        try:
            await self._transfer.upload(
                key, chunks, size, content_type, exclusive=True, crc=crc, source=source
            )
        except Exists:
            raise taken from None


async def _counted(chunks: AsyncIterator[Bytes], crc: RunningCrc) -> AsyncIterator[Bytes]:
    async for chunk in chunks:
        crc.update(chunk)
        yield chunk
