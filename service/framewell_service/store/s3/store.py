"""The store's operations, and signed URLs, in S3's terms."""

import hashlib
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from xml.etree import ElementTree

from framewell.model.crc import as_base64, combine
from framewell_service.errors import BadRequest, ServiceError, Unavailable
from framewell_service.keys import new_probe_key
from framewell_service.outage_lock import OutageLock
from framewell_service.store.body import Body, Bytes
from framewell_service.store.protocol import (
    KEY,
    OCTETS,
    Changed,
    Exists,
    Missing,
    PartCrcs,
    SignedUrl,
    Signer,
    Stat,
    Store,
    Stream,
    Traits,
    Unfinished,
    Upload,
    checked,
)
from framewell_service.store.s3.account import Account
from framewell_service.store.s3.checksums import (
    CRC_HEADER,
    SHOW_CHECKSUM,
    WHOLE_OBJECT,
    Checksum,
    arrived_intact,
    stored_crc,
)
from framewell_service.store.s3.encryption import encryption_headers, has_random_etag
from framewell_service.store.s3.sigv4 import Endpoint, presign
from framewell_service.store.s3.stream import SocketStream
from framewell_service.store.s3.wire import Reply, Wire

_IF_ABSENT = {"if-none-match": "*"}
_PARTS_WITH_CRCS = {"x-amz-checksum-algorithm": "CRC32C", **WHOLE_OBJECT}
_HEADER_TEXT = re.compile(r"[!-~]([ -~]{0,253}[!-~])?")
_PART_ETAG = re.compile(r"[\w+/=.-]{1,200}", re.ASCII)
_UPLOAD_ID = re.compile(r"[!-~]{1,1024}")
_WRONG_PARTS = {"InvalidPart", "InvalidPartOrder", "EntityTooSmall", "MalformedXML", "InvalidArgument"}
_LONGEST_URL_LIFE = 7 * 86400
_READS = 3


def _media_type(content_type: str) -> str:
    """The type is only a label in the bucket, so one that no header can carry is no reason to fail."""
    return content_type if _HEADER_TEXT.fullmatch(content_type) else OCTETS


def _crc_header(crc: int | None) -> dict[str, str]:
    return {} if crc is None else {CRC_HEADER: as_base64(crc)}


def _part_list(etags: Sequence[str], crcs: PartCrcs | None) -> Body:
    parts = []
    for at, etag in enumerate(etags):
        crc = f"<ChecksumCRC32C>{as_base64(crcs.parts[at])}</ChecksumCRC32C>" if crcs else ""
        parts.append(f'<Part><PartNumber>{at + 1}</PartNumber><ETag>"{etag}"</ETag>{crc}</Part>')
    return Body(f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>".encode())


def _field(reply: Reply, name: str) -> str:
    try:
        text = ElementTree.fromstring(b"".join(reply.chunks).strip()).findtext(f"{{*}}{name}")
    except ElementTree.ParseError:
        text = None
    if text is None:
        raise Unavailable(f"S3's reply has no {name}. Retry later.")
    return text


def _joined_etag(etags: Sequence[str]) -> str:
    """The ETag that S3 gives to an object made of these parts."""
    try:
        digests = bytes.fromhex("".join(etags))
    except ValueError:
        return ""
    return f"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(etags)}"


class S3Store(Store):
    def __init__(self, account: Account, public: Endpoint, encryption: Mapping[str, str]) -> None:
        self._encryption = dict(encryption)
        self._takes_bare_puts: bool | None = False if encryption else None
        self._account = account
        self._public = public
        self._traits = Traits(remote=True, stripe=None, billed_by_request=True, server=account.endpoint.host)
        self._wire = Wire(account)
        self._checksum: Checksum | None = None
        self._proving = OutageLock()

    @classmethod
    async def open(
        cls, bucket: str, prefix: str, public_endpoint: str | None, options: Mapping[str, str]
    ) -> "S3Store":
        encryption = encryption_headers(options.get("sse"), options.get("kms_key"))
        account = Account(bucket, prefix, options.get("profile"))
        try:
            await account.connect()
            return cls(account, account.seen_from(public_endpoint), encryption)
        except BaseException:
            await account.close()
            raise

    @property
    def traits(self) -> Traits:
        return self._traits

    @property
    def url(self) -> str:
        return self._account.url

    @property
    def signer(self) -> Signer:
        return self

    async def prove_checksums(self) -> None:
        await self._proven_checksum()

    async def checks_crcs(self) -> bool:
        return await self._proven_checksum() is Checksum.CRC32C

    async def takes_bare_puts(self) -> bool:
        async with self._proving:
            if self._takes_bare_puts is None:
                key = new_probe_key()
                reply = await self._wire.request("PUT", key, body=Body(b"bare"))
                self._takes_bare_puts = reply.status == 200 and not has_random_etag(reply.headers)
                with suppress(ServiceError):
                    await self.delete(key)
            return self._takes_bare_puts

    async def _proven_checksum(self) -> Checksum:
        async with self._proving:
            untried = list(Checksum)
            while self._checksum is None:
                if not untried:
                    raise Unavailable(
                        "The S3 server checks neither x-amz-checksum-crc32c nor Content-MD5, so it would "
                        "acknowledge bytes damaged on the way. Upgrade it, or check any proxy."
                    )
                if await self._is_checked(checksum := untried.pop(0)):
                    self._checksum = checksum
            return self._checksum

    async def _is_checked(self, checksum: Checksum) -> bool:
        """Whether the server takes right bytes with this checksum, and refuses wrong ones."""
        key, right = new_probe_key(), Body(b"right")
        headers = await checksum.header_for(right) | self._encryption
        try:
            wrong = await self._wire.request(
                "PUT", key, headers=headers, body=Body(b"wrong"), damaged_on_purpose=True
            )
            if wrong.status not in (200, 400, 501):
                raise wrong.refusal()
            if wrong.status != 400:
                return False
            if checksum is Checksum.CRC32C and not await self._takes_whole_object_crcs(key):
                return False
            # A server that refuses the header itself, as unknown, refuses this too.
            reply = await self._wire.request("PUT", key, headers=headers, body=right)
            if reply.status not in (200, 400):
                raise reply.refusal()
            return reply.status == 200
        finally:
            with suppress(ServiceError):  # Credentials that may not delete are enough to serve.
                await self.delete(key)

    async def _takes_whole_object_crcs(self, key: str) -> bool:
        """Some servers check a CRC on a PUT, but keep none for a whole upload in parts."""
        headers = _PARTS_WITH_CRCS | self._encryption
        reply = await self._wire.request("POST", key, query={"uploads": ""}, headers=headers)
        if reply.status == 200:
            with suppress(ServiceError):
                await self.abort(Unfinished(key, _field(reply, "UploadId"), 0))
        return reply.status == 200 and all(reply.headers.get(n) == v for n, v in WHOLE_OBJECT.items())

    async def put_body(self, key: str, body: Body, content_type: str, *, exclusive: bool) -> Stat:
        headers = {"content-type": _media_type(content_type), **(_IF_ABSENT if exclusive else {})}
        headers |= await (await self._proven_checksum()).header_for(body) | self._encryption
        reply = await self._wire.request("PUT", key, headers=headers, body=body)
        if reply.status == 412:
            raise Exists(key)
        if reply.status != 200:
            raise reply.refusal()
        return Stat(key, body.size, reply.etag, time.time(), stored_crc(reply.headers))

    async def create(self, key: str, data: Bytes) -> None:
        await self.put_body(key, Body(data), OCTETS, exclusive=True)

    async def begin(self, key: str, size: int, content_type: str, *, exclusive: bool) -> Upload:
        upload_id = await self.start_parts(key, content_type, with_crcs=await self.checks_crcs())
        return _Multipart(self, key, size, upload_id, exclusive)

    async def get(self, key: str, offset: int = 0, length: int | None = None, etag: str = "") -> bytes:
        return b"".join(await self.get_chunks(key, offset, length, etag))

    async def get_chunks(self, key: str, offset: int, length: int | None, etag: str = "") -> Sequence[bytes]:
        if length == 0:
            return await self._get_nothing(key, offset, etag)
        last = "" if length is None else offset + length - 1
        if offset or length:
            reply = await self._wire.request("GET", key, headers={"range": f"bytes={offset}-{last}"})
        else:
            reply = await self._get_whole(key)
        if reply.status == 404 and reply.code != "NoSuchBucket":
            raise Missing(key)
        if reply.status == 416:
            if length is None:
                return await self._get_nothing(key, offset, etag)
            raise Changed(key)
        if reply.status not in (200, 206):
            raise reply.refusal()
        # The ETag is compared here because servers disagree on the form of If-Match.
        if etag and reply.etag != etag:
            raise Changed(key)
        if length is not None and sum(map(len, reply.chunks)) != length:
            raise Changed(key)
        if offset and not reply.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise Unavailable("S3 answered with another range than the one asked for. Check any proxy.")
        return reply.chunks

    async def _get_whole(self, key: str) -> Reply:
        """Read again what was damaged on the way. The caller's own check names damage in the store."""
        for _ in range(_READS):
            reply = await self._wire.request("GET", key, headers=SHOW_CHECKSUM)
            if reply.status != 200 or arrived_intact(reply.headers, reply.chunks, self._checksum):
                break
        return reply

    @property
    def streams_well(self) -> bool:
        return self._account.endpoint.scheme == "http" and not self._account.proxy and self._wire.is_near

    async def stream(self, key: str, offset: int, length: int, etag: str) -> Stream:
        return await SocketStream.open(self._account, key, offset, length, etag)

    async def _get_nothing(self, key: str, offset: int, etag: str) -> Sequence[bytes]:
        """HTTP cannot ask for an empty range."""
        found = await self.stat(key)
        if found is None:
            raise Missing(key)
        if found.size < offset or etag not in ("", found.etag):
            raise Changed(key)
        return []

    async def stat(self, key: str) -> Stat | None:
        reply = await self._wire.request("HEAD", key, headers=SHOW_CHECKSUM)
        if reply.status == 404:
            return None
        if reply.status != 200:
            raise reply.refusal()
        modified = parsedate_to_datetime(reply.headers["Last-Modified"]).timestamp()
        size = int(reply.headers.get("Content-Length", 0))
        return Stat(key, size, reply.etag, modified, stored_crc(reply.headers))

    async def settle(self, key: str) -> None:
        """What S3 shows is already durable."""

    async def delete(self, key: str) -> None:
        await self._delete(key, {})

    async def abort(self, upload: Unfinished) -> None:
        if upload.upload_id:  # With none, the request would delete the object.
            await self._delete(upload.key, {"uploadId": upload.upload_id})

    async def _delete(self, key: str, query: Mapping[str, str]) -> None:
        reply = await self._wire.request("DELETE", key, query=query)
        if reply.status not in (200, 204, 404):
            raise reply.refusal()

    def _own_key(self, name: str) -> str | None:
        key = name[len(self._account.prefix) :]
        return key if name.startswith(self._account.prefix) and KEY.fullmatch(key) else None

    async def list(self) -> AsyncIterator[Stat]:
        async for entry in self._account.listing("list_objects_v2", "Contents", Prefix=self._account.prefix):
            if key := self._own_key(entry["Key"]):
                yield Stat(key, entry["Size"], entry["ETag"].strip('"'), entry["LastModified"].timestamp())

    async def list_unfinished(self) -> AsyncIterator[Unfinished]:
        # With no prefix, which MinIO would take for one object's whole name.
        async for entry in self._account.listing("list_multipart_uploads", "Uploads"):
            if key := self._own_key(entry["Key"]):
                yield Unfinished(key, entry["UploadId"], entry["Initiated"].timestamp())

    async def close(self) -> None:
        await self._wire.close()
        await self._account.close()

    async def sign_get(self, key: str, lifetime: int) -> SignedUrl:
        return await self._presign("GET", key, {}, {}, lifetime)

    async def sign_put(
        self, key: str, lifetime: int, content_type: str, *, exclusive: bool, crc: int | None = None
    ) -> SignedUrl:
        headers = {"Content-Type": _media_type(content_type), **({"If-None-Match": "*"} if exclusive else {})}
        return await self._presign("PUT", key, {}, headers | _crc_header(crc) | self._encryption, lifetime)

    async def sign_part(
        self, key: str, upload_id: str, number: int, size: int, lifetime: int, crc: int | None = None
    ) -> SignedUrl:
        query = {"partNumber": str(number), "uploadId": _checked_upload_id(upload_id)}
        signed = await self._presign(
            "PUT", key, query, {"Content-Length": str(size), **_crc_header(crc)}, lifetime
        )
        # Every client sends Content-Length by itself, and a browser lets no page set it.
        return replace(signed, headers=_crc_header(crc))

    async def _presign(
        self, method: str, key: str, query: Mapping[str, str], headers: dict[str, str], lifetime: int
    ) -> SignedUrl:
        keys = await self._account.keys()
        lifetime = min(lifetime, _LONGEST_URL_LIFE)
        if keys.expires is not None:
            lifetime = max(1, min(lifetime, int(keys.expires - time.time())))
        url = presign(keys, self._public, method, checked(key), query, headers, lifetime)
        return SignedUrl(url, headers, lifetime)

    async def start_parts(self, key: str, content_type: str, *, with_crcs: bool = False) -> str:
        headers = {"content-type": _media_type(content_type), **(_PARTS_WITH_CRCS if with_crcs else {})}
        reply = await self._wire.request(
            "POST", key, query={"uploads": ""}, headers=headers | self._encryption
        )
        if reply.status != 200 or reply.code:
            raise reply.refusal()
        return _field(reply, "UploadId")

    async def complete_parts(
        self, key: str, upload_id: str, etags: Sequence[str], crcs: PartCrcs | None = None
    ) -> str:
        bare = [etag.strip('"') for etag in etags]
        if not bare or not all(map(_PART_ETAG.fullmatch, bare)):
            raise BadRequest(
                "The parts' ETags are missing or malformed. Send each part's ETag header, in order."
            )
        try:
            return await self._complete(key, _checked_upload_id(upload_id), bare, crcs, exclusive=True)
        except Exists:
            raise BadRequest(
                "This object is already finished, with other parts. Start a new upload."
            ) from None

    async def _complete(
        self, key: str, upload_id: str, etags: Sequence[str], crcs: PartCrcs | None, *, exclusive: bool
    ) -> str:
        headers = {"content-type": "application/xml", **(_IF_ABSENT if exclusive else {})}
        if crcs:
            headers |= _crc_header(crcs.whole) | WHOLE_OBJECT
        query, body = {"uploadId": upload_id}, _part_list(etags, crcs)
        # The list of parts has no checksum, so a list that is refused may have been damaged on the way.
        for _ in range(2):
            reply = await self._wire.request("POST", key, query=query, headers=headers, body=body)
            if reply.code not in _WRONG_PARTS:
                break
        if reply.status == 200 and not reply.code:
            if etag := _field(reply, "ETag").strip('"'):
                return etag
            # Ceph's gateway leaves that field empty.
            if found := await self.stat(key):
                return found.etag
        taken = reply.status == 412 or reply.code == "PreconditionFailed"
        if not taken and reply.code != "NoSuchUpload" and reply.code not in _WRONG_PARTS:
            raise reply.refusal()
        # An earlier try may have succeeded and lost its reply.
        found = await self.stat(key)
        if found and (found.etag == _joined_etag(etags) or (crcs and found.crc32c == crcs.whole)):
            return found.etag
        if taken:
            raise Exists(key)
        raise BadRequest(
            f"S3 cannot complete this upload ({reply.code}). Send every part, each but the last of at least "
            "5 MiB, and their ETags in order; or start a new upload."
        )


def _checked_upload_id(upload_id: str) -> str:
    if not _UPLOAD_ID.fullmatch(upload_id):
        raise BadRequest("That is not an upload's id. Start a new upload.")
    return upload_id


class _SentPart(NamedTuple):
    etag: str
    size: int
    crc: int


class _Multipart:
    def __init__(self, store: S3Store, key: str, size: int, upload_id: str, exclusive: bool) -> None:
        self._store = store
        self._key = key
        self._size = size
        self._id = upload_id
        self._exclusive = exclusive
        self._parts: dict[int, _SentPart] = {}

    async def put_part(self, number: int, offset: int, body: Body) -> None:
        query = {"partNumber": str(number), "uploadId": self._id}
        headers = await (await self._store._proven_checksum()).header_for(body)
        reply = await self._store._wire.request("PUT", self._key, query=query, headers=headers, body=body)
        if reply.status != 200:
            raise reply.refusal()
        self._parts[number] = _SentPart(reply.etag, body.size, body.crc32c)

    async def finish(self) -> Stat:
        # Ceph's gateway ignores If-None-Match on this call.
        if self._exclusive and await self._store.stat(self._key):
            raise Exists(self._key)
        parts, whole = [part for _, part in sorted(self._parts.items())], 0
        for part in parts:
            whole = combine(whole, part.crc, part.size)
        etags = [part.etag for part in parts]
        crcs = PartCrcs(whole, [part.crc for part in parts]) if await self._store.checks_crcs() else None
        try:
            etag = await self._store._complete(self._key, self._id, etags, crcs, exclusive=self._exclusive)
        except BadRequest as error:
            raise Unavailable("S3 lost the parts of this upload. Send it again.") from error
        return Stat(self._key, self._size, etag, time.time(), whole if crcs else None)

    async def abort(self) -> None:
        await self._store.abort(Unfinished(self._key, self._id, 0))
