"""The store's operations, and signed URLs, in S3's terms."""

import hashlib
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from email.utils import parsedate_to_datetime
from xml.etree import ElementTree

from framewell_service.errors import BadRequest, Unavailable
from framewell_service.store.body import Body, Bytes
from framewell_service.store.protocol import (
    KEY,
    OCTETS,
    Changed,
    Exists,
    Missing,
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
from framewell_service.store.s3.sigv4 import Endpoint, presign
from framewell_service.store.s3.stream import SocketStream
from framewell_service.store.s3.wire import Reply, Wire

_IF_ABSENT = {"if-none-match": "*"}
_HEADER_TEXT = re.compile(r"[!-~]([ -~]{0,253}[!-~])?")
_PART_ETAG = re.compile(r"[\w+/=.-]{1,200}", re.ASCII)
_UPLOAD_ID = re.compile(r"[!-~]{1,1024}")
_WRONG_PARTS = {"InvalidPart", "InvalidPartOrder", "EntityTooSmall", "MalformedXML", "InvalidArgument"}
_LONGEST_URL_LIFE = 7 * 86400


def _media_type(content_type: str) -> str:
    """The type is only a label in the bucket, so one that no header can carry is no reason to fail."""
    return content_type if _HEADER_TEXT.fullmatch(content_type) else OCTETS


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
    traits = Traits(remote=True, stripe=None)

    def __init__(self, account: Account, public: Endpoint) -> None:
        self._account = account
        self._public = public
        self._wire = Wire(account)

    @classmethod
    async def open(cls, bucket: str, prefix: str, public_endpoint: str | None) -> "S3Store":
        account = Account(bucket, prefix)
        try:
            await account.connect()
            return cls(account, account.seen_from(public_endpoint))
        except BaseException:
            await account.close()
            raise

    @property
    def url(self) -> str:
        return self._account.url

    @property
    def signer(self) -> Signer:
        return self

    async def put_body(self, key: str, body: Body, content_type: str, *, exclusive: bool) -> Stat:
        headers = {"content-type": _media_type(content_type), **(_IF_ABSENT if exclusive else {})}
        reply = await self._wire.request("PUT", key, headers=headers, body=body)
        if reply.status == 412:
            raise Exists(key)
        if reply.status != 200:
            raise reply.refusal()
        return Stat(key, body.size, reply.etag, time.time())

    async def create(self, key: str, data: Bytes) -> None:
        await self.put_body(key, Body(data), OCTETS, exclusive=True)

    async def begin(self, key: str, size: int, content_type: str, *, exclusive: bool) -> Upload:
        return _Multipart(self, key, size, await self.start_parts(key, content_type), exclusive)

    async def get(self, key: str, offset: int = 0, length: int | None = None, etag: str = "") -> bytes:
        return b"".join(await self.get_chunks(key, offset, length, etag))

    async def get_chunks(self, key: str, offset: int, length: int | None, etag: str = "") -> Sequence[bytes]:
        if length == 0:
            return await self._get_nothing(key, offset, etag)
        last = "" if length is None else offset + length - 1
        headers = {"range": f"bytes={offset}-{last}"} if offset or length else {}
        reply = await self._wire.request("GET", key, headers=headers)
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
        reply = await self._wire.request("HEAD", key)
        if reply.status == 404:
            return None
        if reply.status != 200:
            raise reply.refusal()
        modified = parsedate_to_datetime(reply.headers["Last-Modified"]).timestamp()
        return Stat(key, int(reply.headers.get("Content-Length", 0)), reply.etag, modified)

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

    async def sign_put(self, key: str, lifetime: int, content_type: str, *, exclusive: bool) -> SignedUrl:
        headers = {"Content-Type": _media_type(content_type), **({"If-None-Match": "*"} if exclusive else {})}
        return await self._presign("PUT", key, {}, headers, lifetime)

    async def sign_part(self, key: str, upload_id: str, number: int, size: int, lifetime: int) -> SignedUrl:
        query = {"partNumber": str(number), "uploadId": _checked_upload_id(upload_id)}
        signed = await self._presign("PUT", key, query, {"Content-Length": str(size)}, lifetime)
        # Every client sends that header by itself, and a browser lets no page set it.
        return replace(signed, headers={})

    async def _presign(
        self, method: str, key: str, query: Mapping[str, str], headers: dict[str, str], lifetime: int
    ) -> SignedUrl:
        keys = await self._account.keys()
        lifetime = min(lifetime, _LONGEST_URL_LIFE)
        if keys.expires is not None:
            lifetime = max(1, min(lifetime, int(keys.expires - time.time())))
        url = presign(keys, self._public, method, checked(key), query, headers, lifetime)
        return SignedUrl(url, headers, lifetime)

    async def start_parts(self, key: str, content_type: str) -> str:
        headers = {"content-type": _media_type(content_type)}
        reply = await self._wire.request("POST", key, query={"uploads": ""}, headers=headers)
        if reply.status != 200 or reply.code:
            raise reply.refusal()
        return _field(reply, "UploadId")

    async def complete_parts(self, key: str, upload_id: str, etags: Sequence[str]) -> str:
        bare = [etag.strip('"') for etag in etags]
        if not bare or not all(map(_PART_ETAG.fullmatch, bare)):
            raise BadRequest(
                "The parts' ETags are missing or malformed. Send each part's ETag header, in order."
            )
        try:
            return await self._complete(key, _checked_upload_id(upload_id), bare, exclusive=True)
        except Exists:
            raise BadRequest(
                "This object is already finished, with other parts. Start a new upload."
            ) from None

    async def _complete(self, key: str, upload_id: str, etags: Sequence[str], *, exclusive: bool) -> str:
        parts = "".join(
            f'<Part><PartNumber>{number}</PartNumber><ETag>"{etag}"</ETag></Part>'
            for number, etag in enumerate(etags, 1)
        )
        reply = await self._wire.request(
            "POST",
            key,
            query={"uploadId": upload_id},
            headers={"content-type": "application/xml", **(_IF_ABSENT if exclusive else {})},
            body=Body(f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()),
        )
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
        if found is not None and found.etag == _joined_etag(etags):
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


class _Multipart:
    def __init__(self, store: S3Store, key: str, size: int, upload_id: str, exclusive: bool) -> None:
        self._store = store
        self._key = key
        self._size = size
        self._id = upload_id
        self._exclusive = exclusive
        self._etags: dict[int, str] = {}

    async def put_part(self, number: int, offset: int, body: Body) -> None:
        query = {"partNumber": str(number), "uploadId": self._id}
        reply = await self._store._wire.request("PUT", self._key, query=query, body=body)
        if reply.status != 200:
            raise reply.refusal()
        self._etags[number] = reply.etag

    async def finish(self) -> Stat:
        # Ceph's gateway ignores If-None-Match on this call.
        if self._exclusive and await self._store.stat(self._key):
            raise Exists(self._key)
        etags = [etag for _, etag in sorted(self._etags.items())]
        try:
            etag = await self._store._complete(self._key, self._id, etags, exclusive=self._exclusive)
        except BadRequest as error:
            raise Unavailable("S3 lost the parts of this upload. Send it again.") from error
        return Stat(self._key, self._size, etag, time.time())

    async def abort(self) -> None:
        await self._store.abort(Unfinished(self._key, self._id, 0))
