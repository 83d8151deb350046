"""Checksums on HTTP messages, so that a bit flipped on the way is refused and never acted on."""

import base64
import hashlib
import re
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

from starlette.types import Scope

from framewell.model.crc import RunningCrc, crc32c, digest_header, url_crc
from framewell_service.errors import DigestMismatch
from framewell_service.store import Bytes

Digests = dict[str, bytes]
"""By the algorithm's name."""

_split_digest = re.compile(r"\s*([a-z0-9-]+)=:([A-Za-z0-9+/]*={0,2}):\s*").fullmatch
_HASHES = {"crc32c": RunningCrc, "sha-256": hashlib.sha256, "sha-512": hashlib.sha512}


class _Hash(Protocol):
    def update(self, data: Bytes, /) -> None: ...

    def digest(self) -> bytes: ...


def _header(scope: Scope, name: bytes) -> bytes | None:
    return next((value for key, value in scope["headers"] if key == name), None)


def _mismatch(name: str) -> DigestMismatch:
    return DigestMismatch(f"The body does not match its {name} Content-Digest. Send it again.")


def claimed_digests(scope: Scope, *, required: bool = True) -> Digests:
    return parse_digests(_header(scope, b"content-digest"), required=required)


def parse_digests(header: bytes | None, *, required: bool = True) -> Digests:
    """Those in Content-Digest. Unless `required`, a header that has only other algorithms is passed over."""
    if header is None:
        return {}
    found = [_split_digest(member) for member in header.decode("latin-1").split(",")]
    digests = {
        m[1]: base64.b64decode(m[2] + "==") for m in found if m and m[1] in _HASHES and len(m[2]) % 4 == 0
    }
    if (required and not (all(found) and digests)) or len(digests.get("crc32c", b"four")) != 4:
        raise DigestMismatch("Content-Digest must be like sha-256=:BASE64:, with crc32c, sha-256 or sha-512.")
    return digests


async def verified(
    chunks: AsyncIterator[bytes], digests: Mapping[str, bytes], crc: RunningCrc | None = None
) -> AsyncIterator[bytes]:
    """The chunks, and then an error if they differ from a digest. Give `crc` if their reader updates one."""
    ours: dict[str, _Hash] = {
        name: _HASHES[name]()  # type: ignore[operator]
        for name in digests
        if not (crc and name == "crc32c")
    }
    async for chunk in chunks:
        for running in ours.values():
            running.update(chunk)
        yield chunk
    for name, claimed in digests.items():
        if (running_hash := ours.get(name, crc)) and running_hash.digest() != claimed:
            raise _mismatch(name)


def check_body(scope: Scope, body: Bytes) -> None:
    """For a body that is whole in memory."""
    check_digests(claimed_digests(scope, required=False), body)


def check_digests(digests: Digests, body: Bytes) -> None:
    for name, claimed in digests.items():
        running: _Hash = _HASHES[name]()  # type: ignore[operator]
        running.update(body)
        if running.digest() != claimed:
            raise _mismatch(name)


def check_url(scope: Scope) -> None:
    if (claimed := _header(scope, b"url-digest")) is not None:
        target = scope["raw_path"] + b"?" * bool(scope["query_string"]) + scope["query_string"]
        check_url_digest(claimed, scope["method"], target)


def check_url_digest(claimed: bytes | None, method: str, target: bytes) -> None:
    """A timestamp or a timerange with one bit flipped is often still valid, and names other frames."""
    if claimed is not None and claimed != digest_header(url_crc(method, target)).encode():
        raise DigestMismatch(
            "The method, path or query does not match its Url-Digest. Send the request again. "
            "If that fails too, check that no proxy rewrites it."
        )


def reply_digest(body: Bytes) -> str:
    return digest_header(crc32c(body))
