"""The checksums that S3 takes with a write. A server ignores in silence one that it does not know."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from enum import Enum

from framewell.model.crc import as_base64, crc32c
from framewell_service.store.body import Body
from framewell_service.store.s3.encryption import has_random_etag

CRC_HEADER = "x-amz-checksum-crc32c"
SHOW_CHECKSUM = {"x-amz-checksum-mode": "ENABLED"}
WHOLE_OBJECT = {"x-amz-checksum-type": "FULL_OBJECT"}
"""Without it, an object in parts gets a CRC of its parts' CRCs, which depends on where it was cut."""
MISMATCH_CODES = {"BadDigest", "InvalidDigest", "XAmzContentChecksumMismatch"}

_INLINE_MD5 = 64 << 10
_is_one_crc = re.compile(r"[A-Za-z0-9+/]{6}==").fullmatch


class Checksum(Enum):
    """Best first: a CRC is known already, and the store keeps it. MD5 takes a slow pass over the bytes."""

    CRC32C = CRC_HEADER
    MD5 = "content-md5"

    async def header_for(self, body: Body) -> dict[str, str]:
        if self is Checksum.CRC32C:
            return {self.value: as_base64(body.crc32c)}
        md5 = hashlib.md5(usedforsecurity=False)
        async for piece in body.slices():
            if len(piece) > _INLINE_MD5:
                await asyncio.to_thread(md5.update, piece)
            else:
                md5.update(piece)
        return {self.value: base64.b64encode(md5.digest()).decode()}


def stored_crc(headers: Mapping[str, str]) -> int | None:
    """The whole object's CRC, if a reply shows one."""
    text = headers.get(CRC_HEADER, "")
    return int.from_bytes(base64.b64decode(text)) if _is_one_crc(text) else None


def arrived_intact(headers: Mapping[str, str], chunks: Sequence[bytes], checksum: Checksum | None) -> bool:
    """Whether a whole object matches what the store knows of it. True if the store knows nothing."""
    if (crc := stored_crc(headers)) is not None:
        return crc32c(b"".join(chunks)) == crc
    etag = headers.get("ETag", "").strip('"')
    if checksum is Checksum.MD5 and len(etag) == 32 and not has_random_etag(headers):
        return hashlib.md5(b"".join(chunks), usedforsecurity=False).hexdigest() == etag
    return True
