"""Requests to the service, with its token, retries and errors."""

import contextlib
import os
import random
import re
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import msgspec

from framewell.model.buffers import Buffers, Chunk
from framewell.model.crc import crc32c, digest_header, url_crc
from framewell.model.errors import DigestMismatch, FramewellError, Unauthorized, Unavailable, refusal
from framewell.transport.http import Connections, Reply
from framewell.transport.stores.direct import DirectStore
from framewell.transport.tokens import Tokens, TokenSource, check_token
from framewell.transport.tuning import Tuning
from framewell.transport.workers import Lanes, spawn

T = TypeVar("T")
Transfer = Literal["auto", "direct", "proxy"]
Params = Mapping[str, object]

_next_link = re.compile(r'<([^>]*)>\s*;\s*rel="?next"?').search
_PROXY_SECONDS = 300
_SENDS = 8
_S3_MISMATCHES = (b"BadDigest", b"InvalidDigest", b"XAmzContentChecksumMismatch")
_MAX_TRANSFERS = 64
_MAX_ASYNC_CALLS = 32
_FOLLOW_START_SECONDS = 2

_starting_follows: dict[Future[Any], str] = {}
"""The flow's path, for each follower that is connecting in the background."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_starting_follows.clear)


def hold_writes(flow_path: str, until: Future[Any]) -> None:
    """Make this process's writes to a flow wait until a new follower has connected, or it would miss them."""
    _starting_follows[until] = flow_path
    until.add_done_callback(_starting_follows.pop)


def _wait_for_followers(path: str) -> None:
    starting = [future for future, flow in _starting_follows.copy().items() if path.startswith(flow)]
    wait(starting, _FOLLOW_START_SECONDS)


@dataclass(frozen=True)
class Options:
    url: str
    token: TokenSource | None
    transfer: Transfer
    timeout: float
    retry_for: float
    hedge: bool
    part_size: int | None
    concurrency: int | None
    store: str | None = None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or not re.fullmatch(r"[!-~]+", self.url) or re.search("[@?#]", self.url):
            raise ValueError("The service's URL must be like http://127.0.0.1:8080, with no user or query.")
        if self.token and not callable(self.token):
            check_token(self.token)
        if self.transfer not in ("auto", "direct", "proxy"):
            raise ValueError(f'transfer must be "auto", "direct" or "proxy", not {self.transfer!r}.')
        if not self.timeout > 0 or not self.retry_for >= 0:
            raise ValueError("timeout must be above 0 seconds, and retry_for 0 or more.")
        if any(choice is not None and choice < 1 for choice in (self.concurrency, self.part_size)):
            raise ValueError("concurrency and part_size must be at least 1.")
        if self.store and self.transfer == "proxy":
            raise ValueError('A store is read directly, which the transfer "proxy" forbids. Leave out one.')


class Backoff:
    """Spaces out the tries of one operation, for `seconds` from its first failure."""

    def __init__(self, seconds: float, sleep: Callable[[float], object] = time.sleep) -> None:
        self._seconds, self._sleep = seconds, sleep
        self.reset()

    def reset(self) -> None:
        """Note progress: the next failure starts the clock again."""
        self.failures = 0
        self._deadline = 0.0

    def pause(self, error: Unavailable) -> None:
        """Wait until the next try, or raise `error` if time is up."""
        if not self.failures:
            self._deadline = time.monotonic() + self._seconds
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise error
        delay = max(min(0.02 * 2 ** min(self.failures, 10), 1), error.retry_after) * random.uniform(1, 1.5)
        self.failures += 1
        self._sleep(min(delay, left))


class ErrorBody(msgspec.Struct):
    type: str
    summary: str
    status: int | None = None


def error_of(reply: Reply, who: str) -> FramewellError:
    body = reply.read()
    try:
        parsed = msgspec.json.decode(body, type=ErrorBody)
        error = refusal(reply.status, parsed.type, parsed.summary)
    except msgspec.DecodeError:
        code = re.search(rb"<Code>(\w+)</Code>", body)
        detail = f" ({code[1].decode()})" if code else ""
        cure = " Check the address." if reply.status < 500 and not code else ""
        kind = None
        if code and code[1] in _S3_MISMATCHES:
            kind, cure = "DigestMismatch", " Bytes keep changing on their way there. Check the network."
        error = refusal(reply.status, kind, f"{who} answered with status {reply.status}{detail}.{cure}")
    seconds = reply.header("Retry-After") or ""
    if isinstance(error, Unavailable) and seconds.isdecimal():
        error.retry_after = float(seconds)
    return error


def until_intact(send: Callable[[], T]) -> T:
    """Send a request again at once when it is refused as damaged on the way, since nothing was done."""
    for _ in range(_SENDS - 1):
        with contextlib.suppress(DigestMismatch):
            return send()
    return send()


def _query(params: Params | None) -> str:
    pairs = [(k, str(v).lower() if isinstance(v, bool) else v) for k, v in (params or {}).items()]
    text = urlencode([pair for pair in pairs if pair[1] is not None], quote_via=quote)
    return f"?{text}" if text else ""


def escape(name: str) -> str:
    """`name` as one segment of a URL's path."""
    if not isinstance(name, str) or not name:
        raise ValueError(f"An id or a tag's name must be a string that is not empty, not {name!r}.")
    return quote(name, safe="")


class Service:
    """All that a client's flows share."""

    def __init__(self, options: Options) -> None:
        self.options = options
        transfers = max(options.concurrency or 0, _MAX_TRANSFERS)
        self.transfers = Lanes(lambda: transfers)
        """Runs the parallel requests of all the client's reads and writes."""
        self.async_calls = Lanes(lambda: _MAX_ASYNC_CALLS)
        # More connections than transfers, so that a lookup or a commit never waits for a large body.
        self.connections = Connections(options.timeout, transfers + _MAX_ASYNC_CALLS)
        self.range_streams: weakref.WeakSet[object] = weakref.WeakSet()
        """The unfinished reads of a range that hold a connection each."""
        self.tuning = Tuning(options.concurrency, options.part_size)
        self.buffers = Buffers()
        self.direct_store = (
            DirectStore(options.store, options.timeout, options.concurrency) if options.store else None
        )
        self.first_retry_for = options.retry_for
        """How long to retry while the service has never answered."""
        self.signs_for_store: bool | None = None
        """Whether signed URLs lead to a bucket, and not back to the service. None until known."""
        self.store_latencies: deque[float] = deque(maxlen=64)
        self._answered = False
        self._proxy_until = 0.0
        self._headers = {"User-Agent": "framewell-python"}
        self.tokens = Tokens(options.token)

    def lanes(self) -> Lanes:
        """For the requests of one read or writer."""
        return Lanes(self.tuning.concurrency, within=self.transfers)

    @property
    def proxied(self) -> bool:
        """Whether bytes go through the service. It has nothing to do with HTTP_PROXY."""
        return self.options.transfer == "proxy" or time.monotonic() < self._proxy_until

    def fall_back(self) -> bool:
        """Go through the service for a while, as the store is out of reach. False if the user forbade it."""
        if self.options.transfer == "auto":
            self._proxy_until = time.monotonic() + _PROXY_SECONDS
        return self.proxied

    @staticmethod
    def is_store(url: str) -> bool:
        """Whether a signed URL leads to the store itself, which signs in the query, or back to /media."""
        return "?" in url or "/media/" not in url

    def backoff(self, sleep: Callable[[float], object] = time.sleep) -> Backoff:
        return Backoff(self.options.retry_for if self._answered else self.first_retry_for, sleep)

    def retrying(self, attempt: Callable[[], T]) -> T:
        backoff = self.backoff()
        while True:
            try:
                return attempt()
            except Unavailable as error:
                backoff.pause(error)

    def open(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: Sequence[Chunk] | None = None,
        headers: dict[str, str] | None = None,
        *,
        stream: bool = False,
    ) -> Reply:
        """One try that arrives intact. Raises all but a 2xx. `stream` is for a reply that the user reads."""
        if _starting_follows and method != "GET" and not path.endswith("/lookup"):
            _wait_for_followers(path)
        target = path + _query(params)
        headers = {**self._headers, "Url-Digest": digest_header(url_crc(method, target)), **(headers or {})}
        url, token = self.options.url + target, self.tokens.headers()
        try:
            return until_intact(lambda: self._send(method, url, token | headers, body, stream))
        except Unauthorized:
            if not self.tokens.is_renewable:
                raise
        # The service checks a token before it does anything, so any request can be sent again.
        fresh = self.tokens.headers(refused=token)
        return until_intact(lambda: self._send(method, url, fresh | headers, body, stream))

    def _send(
        self, method: str, url: str, headers: dict[str, str], body: Sequence[Chunk] | None, stream: bool
    ) -> Reply:
        began = time.monotonic()
        reply = self.connections.send(method, url, headers, body, stream=stream)
        self._answered = True
        if reply.status >= 300:
            with reply:
                raise error_of(reply, self.options.url)
        self.tuning.note_answer(time.monotonic() - began)
        return reply

    def call(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        json: Any = None,
        shape: Any = Any,
        headers: dict[str, str] | None = None,
    ) -> Any:
        """A JSON request, retried. The reply is decoded as `shape`, and is None if it has no body."""
        if json is None:
            return self.exchange(method, path, params, None, headers, shape)[0]
        return self.send_json(method, path, params, json, shape, headers)[0]

    def send_json(
        self,
        method: str,
        path: str,
        params: Params | None,
        json: Any,
        shape: Any,
        headers: dict[str, str] | None = None,
    ) -> tuple[Any, Reply]:
        body = msgspec.json.encode(json)
        headers = {
            "Content-Type": "application/json",
            "Content-Digest": digest_header(crc32c(body)),
            **(headers or {}),
        }
        return self.exchange(method, path, params, [body], headers, shape)

    def exchange(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: Sequence[Chunk] | None = None,
        headers: dict[str, str] | None = None,
        shape: Any = Any,
    ) -> tuple[Any, Reply]:
        def attempt() -> tuple[bytes, Reply]:
            with self.open(method, path, params, body, headers) as reply:
                content = reply.read()
            digest = reply.header("Content-Digest") or ""
            if digest.startswith("crc32c=") and digest != digest_header(crc32c(content)):
                raise Unavailable(
                    f"The replies of {self.options.url} are damaged on the way. Check the network."
                )
            return content, reply

        content, reply = self.retrying(attempt)
        try:
            return msgspec.json.decode(content, type=shape) if content else None, reply
        except msgspec.DecodeError as error:
            raise FramewellError(
                f"{self.options.url} did not answer as Framewell does ({error}). Check the address."
            ) from None

    def page(self, path: str, params: Params, shape: Any = Any) -> tuple[Any, Params | None]:
        """A page of a list, and the query of the next."""
        items, reply = self.exchange("GET", path, params, shape=shape)
        link = _next_link(reply.header("Link") or "")
        # Only the link's query is used, so the token never goes to another host.
        return items, dict(parse_qsl(urlsplit(link[1]).query, keep_blank_values=True)) if link else None

    def pages(self, path: str, params: Params | None, shape: Any = Any) -> Iterator[Any]:
        """Each page is fetched while the one before is in use."""
        coming = None if params is None else spawn(self.page, path, params, shape)
        while coming:
            items, params = coming.result()
            coming = None if params is None else spawn(self.page, path, params, shape)
            yield items
