"""Signed requests for one object, with retries and time limits."""

import asyncio
import logging
import math
import random
import re
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import aiohttp
from yarl import URL

from framewell.model.keepalive import drop_when_unheard
from framewell_service.errors import ServiceError, StoreFull, Unavailable
from framewell_service.store.body import Body, Bytes
from framewell_service.store.protocol import checked
from framewell_service.store.s3.account import CURES, Account
from framewell_service.store.s3.checksums import MISMATCH_CODES
from framewell_service.store.s3.sigv4 import sign

_logger = logging.getLogger(__name__)

SILENCE_SECONDS = 10.0
"""A try is given up after this long with no byte moving."""
RETRY_SECONDS = 12.0
"""No new try starts after this long."""

_TRIES = 6
_FIRST_PAUSE = 0.05
_CONNECTIONS = 512
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}
_PASSING_CODES = {"RequestTimeout", "InternalError", "SlowDown", "IncompleteBody"}
_DAMAGED_CODES = {*MISMATCH_CODES, "SignatureDoesNotMatch"}
"""The body changed on the way, or the key or a header did, which the signature covers."""
_FULL_CODES = {"QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "InsufficientCapacity"}
_CODE = re.compile(rb"<Code>([\w.]{1,80})</Code>")
_SMALL_CHUNK = 32 << 10
_CHUNKS_JOINED = 64
_ONE_WRITE = 1 << 20
_NEAR_SECONDS = 0.006
_NOTHING: Mapping[str, str] = {}


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    chunks: list[bytes]
    code: str
    """S3's name for the error, if it gave one."""

    @property
    def etag(self) -> str:
        return self.headers.get("ETag", "").strip('"')

    def refusal(self) -> ServiceError:
        if self.status == 507 or self.code in _FULL_CODES:
            return StoreFull(f"The bucket is full ({self.code}). Free some space or raise its quota.")
        # A reply to HEAD has no body to name the error.
        code = self.code or ("AccessDenied" if self.status == 403 else "")
        return Unavailable(
            f"S3 answered {self.status} {code}".strip() + f". {CURES.get(code, 'Retry later.')}"
        )


def _join_small(chunks: list[bytes]) -> Iterable[bytes]:
    """A slow network delivers packet by packet, and each chunk costs its reader a send."""
    for small, group in groupby(chunks, lambda chunk: len(chunk) < _SMALL_CHUNK):
        run = list(group)
        if small:
            yield from (b"".join(run[n : n + _CHUNKS_JOINED]) for n in range(0, len(run), _CHUNKS_JOINED))
        else:
            yield from run


async def _feed(body: Body, progress: Callable[[], None]) -> AsyncIterator[Bytes]:
    async for piece in body.slices():
        yield piece
        progress()


def _new_socket(address: tuple[Any, ...]) -> socket.socket:
    """Connections that die in the pool then leave it together, and not each at the cost of a try."""
    connection = socket.socket(*address[:3])
    drop_when_unheard(connection, SILENCE_SECONDS)
    return connection


class Wire:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=account.tls, socket_factory=_new_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=3),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            headers={"User-Agent": "framewell"},
            read_bufsize=4 << 20,
            proxy=account.proxy,
        )
        self._recent: deque[float] = deque([math.inf], maxlen=256)

    @property
    def is_near(self) -> bool:
        """Judged by the quickest recent reply, so that a busy moment is not taken for distance."""
        return min(self._recent) < _NEAR_SECONDS

    async def request(
        self,
        method: str,
        key: str,
        *,
        query: Mapping[str, str] = _NOTHING,
        headers: Mapping[str, str] = _NOTHING,
        body: Body | None = None,
        damaged_on_purpose: bool = False,
    ) -> Reply:
        """The first reply that another try would not improve. The caller judges its status."""
        clock = asyncio.get_running_loop().time
        give_up = clock() + RETRY_SECONDS
        for attempt in range(1, _TRIES + 1):
            try:
                reply = await self._try(method, checked(key), query, headers, body)
            except (aiohttp.ClientError, OSError) as error:
                cause = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
                failure: ServiceError = Unavailable(f"S3 is out of reach ({cause}). Retry later.")
            else:
                if reply.code in MISMATCH_CODES and damaged_on_purpose:
                    return reply
                if reply.code in _DAMAGED_CODES:
                    _logger.warning("S3 refused %s of %s as damaged (%s).", method, key, reply.code)
                elif method == "HEAD" and reply.status == 403 and attempt < 3:
                    pass  # With no body to say why, this may be a damaged request too.
                elif reply.status not in _PASSING_STATUSES and reply.code not in _PASSING_CODES:
                    return reply
                failure = reply.refusal()
            if attempt == _TRIES or clock() > give_up or isinstance(failure, StoreFull):
                break
            await asyncio.sleep(_FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1))
        raise failure

    async def _try(
        self, method: str, key: str, query: Mapping[str, str], headers: Mapping[str, str], body: Body | None
    ) -> Reply:
        clock = asyncio.get_running_loop().time
        # Joining the parts of a large object keeps some servers silent for a while.
        silence = SILENCE_SECONDS * (6 if method == "POST" and body else 1)
        moved = began = clock()
        running = True

        def progress() -> None:
            nonlocal moved
            if running and clock() - moved > silence / 10 and not limit.expired():
                moved = clock()
                limit.reschedule(moved + silence)

        async with asyncio.timeout(silence) as limit:
            url, signed = sign(
                await self._account.keys(), self._account.endpoint, method, key, query, headers
            )
            data: Bytes | AsyncIterator[Bytes] | None = None
            if body is not None:
                signed["content-length"] = str(body.size)
                whole = len(body.chunks) == 1 and body.size == body.resident <= _ONE_WRITE
                data = body.chunks[0] if whole else _feed(body, progress) if body.size else b""
            chunks: list[bytes] = []
            try:
                async with self._http.request(
                    method, URL(url, encoded=True), headers=signed, data=data, allow_redirects=False
                ) as response:
                    # Before the body, or a process that reads only large ranges would think any store far.
                    self._recent.append(clock() - began)
                    async for chunk, _ in response.content.iter_chunks():
                        if chunk:
                            chunks.append(chunk)
                            progress()
                        elif response.content.at_eof():
                            break  # For a reply with no body, aiohttp's iterator may never end.
            finally:
                running = False
        # A POST can fail after its 200 has been sent.
        may_be_error = response.status >= 300 or method == "POST"
        code = _CODE.search(b"".join(chunks)) if may_be_error else None
        if len(chunks) > 1:
            chunks = list(_join_small(chunks))
        return Reply(response.status, response.headers, chunks, code[1].decode() if code else "")

    async def close(self) -> None:
        await self._http.close()
