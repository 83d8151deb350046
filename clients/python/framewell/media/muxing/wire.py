"""The reply of GET /flows/{id}/tables: messages, each after its length and CRC-32C. An empty one ends it."""

import struct

import msgspec

from framewell.model.crc import crc32c

MEDIA_TYPE = "application/x-framewell-tables"
PREFIX = struct.Struct(">II")


class ListedObject(msgspec.Struct, array_like=True, gc=False):
    id: str
    url: str
    etag: str
    header: int
    """Its place in the message's headers."""


class Listed(msgspec.Struct, tag=True):
    rows: bytes
    """An array of `track.FRAME`."""
    objects: list[ListedObject]
    headers: list[bytes]


class Failure(msgspec.Struct, tag=True):
    status: int
    kind: str
    summary: str


decode = msgspec.msgpack.Decoder(Listed | Failure).decode


def encode(message: msgspec.Struct | None) -> bytes:
    data = msgspec.msgpack.encode(message) if message else b""
    return PREFIX.pack(len(data), crc32c(data)) + data
