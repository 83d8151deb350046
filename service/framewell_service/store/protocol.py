"""What every back end provides. Nothing above this package knows which one is in use.

A key is `xx/name`: two hex digits, a slash, then ASCII letters, digits, dots and dashes.
Every write carries a checksum wherever it crosses a network, and is sent again if it arrives damaged.
After its own retries, a store that cannot answer raises `Unavailable`, and a full one `StoreFull`.
"""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from framewell_service.errors import Unavailable
from framewell_service.store.body import Body
from framewell_service.store.body import Bytes as Bytes

KEY = re.compile(r"[0-9a-f]{2}/[A-Za-z0-9][A-Za-z0-9.-]{0,199}")
OCTETS = "application/octet-stream"


def checked(key: str) -> str:
    """A key of another form could name something outside the store, and `list` would never show it."""
    if not KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a store key")
    return key


class Missing(Exception):
    """No object has this key."""


class Changed(Exception):
    """The object has another ETag than the one expected, or is shorter than the range asked for."""


class Exists(Exception):
    """An exclusive write found the key taken, possibly by its own earlier try."""


@dataclass(frozen=True, slots=True)
class Stat:
    key: str
    size: int
    etag: str
    """May change when the object is replaced or copied. Empty where only this service writes."""
    modified: float
    crc32c: int | None = None
    """Of the whole object, if the store keeps it. A listing never has it."""


@dataclass(frozen=True, slots=True)
class Unfinished:
    """What an upload left behind that is no object: parts, stripes or a temporary file."""

    key: str
    upload_id: str
    started: float


@dataclass(frozen=True, slots=True)
class SignedUrl:
    url: str
    headers: dict[str, str]
    """Headers that the request must carry."""
    expires_in: int
    """Seconds, never beyond the life of the credentials that signed it."""


@dataclass(frozen=True, slots=True)
class PartCrcs:
    """The CRC-32C of an object that goes up in parts, and of each part."""

    whole: int
    parts: Sequence[int]


class Signer(Protocol):
    """Lets clients move bytes straight to and from the store. A URL with a `crc` takes no other bytes."""

    async def checks_crcs(self) -> bool:
        """If not, pass no CRCs: the client must send Content-MD5 instead."""

    async def takes_bare_puts(self) -> bool:
        """Whether a client that adds no headers can upload, and repeat that with no change of ETag.

        Not under Object Lock, which wants a checksum, nor under KMS. Such a client goes through the service.
        """

    async def sign_get(self, key: str, lifetime: int) -> SignedUrl: ...

    async def sign_put(
        self, key: str, lifetime: int, content_type: str, *, exclusive: bool, crc: int | None = None
    ) -> SignedUrl: ...

    async def start_parts(self, key: str, content_type: str, *, with_crcs: bool = False) -> str:
        """Begin a multipart upload, and return its id. `with_crcs` obliges the later steps to give them."""

    async def sign_part(
        self, key: str, upload_id: str, number: int, size: int, lifetime: int, crc: int | None = None
    ) -> SignedUrl:
        """Parts count from 1. The URL takes a body of no other size."""

    async def complete_parts(
        self, key: str, upload_id: str, etags: Sequence[str], crcs: PartCrcs | None = None
    ) -> str:
        """The object's ETag. Safe to repeat. Raises `BadRequest` for an unknown upload or wrong parts."""


class Upload(Protocol):
    """One object on its way in. Nothing is visible before `finish`."""

    async def put_part(self, number: int, offset: int, body: Body) -> None:
        """Parts count from 1, and may be sent at the same time."""

    async def finish(self) -> Stat: ...

    async def abort(self) -> None:
        """Call once no part is in flight. Never removes a finished object."""


@dataclass(frozen=True, slots=True)
class FileRange:
    """Bytes of an open file that are in the page cache, so that sending them waits for no disk."""

    fd: int
    offset: int
    size: int

    def fileno(self) -> int:
        return self.fd


class Stream(Protocol):
    """One range on its way out, with no retry."""

    async def read(self) -> bytes:
        """The next bytes, under 1 MiB of them. Never ask beyond the range. Any failure is `Unavailable`."""

    def close(self) -> None:
        """Give up the connection, and what has arrived unread."""


@dataclass(frozen=True, slots=True)
class Traits:
    """How a back end likes its bytes moved."""

    remote: bool
    """Each request costs a round trip, so read-ahead, caching and hedging pay."""
    stripe: int | None
    """The best size for a write, where a part may have any size. None where S3's rules for parts apply."""
    billed_by_request: bool = False
    """Each write costs money, so fewer and larger objects are worth a wait."""
    server: str = ""
    """Where requests go, if the URL leaves that open. One server may be reached under several names."""
    takes_inflows: bool = False
    """`put_part` also writes what `Body.inflow` gives, until that gives less than it is asked for."""


class Store(Protocol):
    @property
    def url(self) -> str:
        """Where the store is, in a normal form and with no secret."""

    @property
    def signer(self) -> Signer | None: ...

    @property
    def traits(self) -> Traits: ...

    async def prove_checksums(self) -> None:
        """Find a checksum that the server checks, or raise `Unavailable`. Else the first write does."""

    async def put(self, key: str, data: Bytes, content_type: str = OCTETS, crc: int | None = None) -> Stat:
        """Write a whole object durably, in place of any that has the key. `crc` saves a pass over `data`."""
        return await self.put_body(key, Body(data, crc), content_type, exclusive=False)

    async def put_body(self, key: str, body: Body, content_type: str, *, exclusive: bool) -> Stat:
        """`put`, for bytes that are not in one piece.

        If the key is taken, an `exclusive` write raises `Exists`. Any other replaces the object in one step,
        which is how a damaged one is mended.
        """

    async def begin(self, key: str, size: int, content_type: str, *, exclusive: bool) -> Upload:
        """Start to write an object in parts. `exclusive` is as for `put_body`."""

    async def create(self, key: str, data: Bytes) -> None:
        """Put-if-absent, atomic and durable.

        `Exists` and `Unavailable` both leave open whose bytes are there: the log reads the key to learn.
        """

    async def get(self, key: str, offset: int = 0, length: int | None = None, etag: str = "") -> bytes:
        """Exactly the bytes asked for, or `Missing` or `Changed`."""

    async def get_chunks(self, key: str, offset: int, length: int, etag: str = "") -> Sequence[bytes]:
        """`get`, in the pieces that the bytes arrived in, which saves the copy that joins them."""
        return [await self.get(key, offset, length, etag)]

    def get_at_once(self, key: str, offset: int, length: int) -> bytes | None:
        """None if it would have to wait, or for any fault. `get` will tell which."""
        return None

    def lacks_at_once(self, key: str) -> bool:
        """True only if the key is absent, and that could be learnt without waiting."""
        return False

    def open_range(self, key: str, offset: int, length: int) -> FileRange | None:
        """None unless the range is at hand in a file. The caller closes the descriptor."""
        return None

    @property
    def streams_well(self) -> bool:
        """Whether the store has `stream`, and has lately answered as one that is near does."""
        return False

    async def stream(self, key: str, offset: int, length: int, etag: str) -> Stream:
        """One try. Any failure is `Unavailable`, and `get` will tell its cause."""
        raise Unavailable("This store has no streams.")

    async def stat(self, key: str) -> Stat | None: ...

    async def settle(self, key: str) -> None:
        """Make durable an object that another process created, and may have died before syncing."""

    async def delete(self, key: str) -> None:
        """Deleting an absent key is no error."""

    def list(self) -> AsyncIterator[Stat]:
        """Every object, in no order. For maintenance only."""

    def list_unfinished(self) -> AsyncIterator[Unfinished]: ...

    async def abort(self, upload: Unfinished) -> None: ...

    async def close(self) -> None: ...
