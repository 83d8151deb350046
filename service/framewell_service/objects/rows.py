"""The rows that a flow's table has for each object. docs/storage-format.md lists them."""

from typing import NamedTuple

import msgspec

from framewell_service.index import Query, Reader, prefix_end
from framewell_service.objects.record import StoredObject

RECORDS = b"o/"
USES = b"u/"
RELEASES = b"x/"

decode_record = msgspec.msgpack.Decoder(StoredObject).decode


class Release(NamedTuple):
    """When a flow's last reference to an object went."""

    time: float
    position: int = 0
    """Format 1 did not record it."""


_release_decoder = msgspec.msgpack.Decoder(float | Release)


def decode_release(value: bytes) -> Release:
    found = _release_decoder.decode(value)
    return found if isinstance(found, Release) else Release(found)


def record_key(name: str) -> bytes:
    """The row is there exactly while a segment of the flow refers to the object."""
    return RECORDS + name.encode()


def release_key(name: str) -> bytes:
    """The row says when the flow's last reference to the object went."""
    return RELEASES + name.encode()


def request_key(name: str) -> bytes:
    """The row names the request that took the object from another flow, until a second request uses it."""
    return b"b/" + name.encode()


def uses_of(name: str, limit: int) -> Query:
    """A row for each of the flow's segments that refers to the object."""
    prefix = b"%s%s/" % (USES, name.encode())
    return Query(prefix, prefix_end(prefix), limit)


async def read_record(flow_rows: Reader, name: str) -> StoredObject | None:
    """The object's record, if the flow refers to it now."""
    value = await flow_rows.get(record_key(name))
    return None if value is None else decode_record(value)
