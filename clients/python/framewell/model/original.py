"""How an ingested file is kept beside its tracks. docs/storage-format.md gives the format.

An original is a data flow whose time counts bytes. Each of its frames is a `Part` that starts at its own
offset in the file, and the last is the `Description`.
"""

import uuid
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from framewell.model.pieces import Stored

ORIGINAL_OF = "framewell_original_of"
"""The tag of an original: the id of the ingested flow, and then those of its tracks."""
MOST_PART_BYTES = 2 << 20


class TrackFrame(msgspec.Struct, array_like=True, gc=False):
    track: int
    """Its flow's place in the tag `ORIGINAL_OF`."""
    timestamp: int
    crc32c: int


class Part(msgspec.Struct, array_like=True, tag="part"):
    pieces: list[bytes | Stored[TrackFrame]]


class Description(msgspec.Struct, array_like=True, tag="file"):
    """It is written last, so an original that has one is complete."""

    name: bytes
    modified_ns: int
    xxh64: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    frames: list[int]
    """How many each flow in `ORIGINAL_OF` had."""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Part | Description).decode


def original_id(flow_id: str) -> str:
    """The id of the flow that holds the original of an ingested one."""
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.UUID(flow_id), "original").bytes, version=4))


def original_of(document: Mapping[str, Any]) -> list[str]:
    """The flows whose original this one is. Empty for any other, even one that has copied the tag."""
    ids = document.get("tags", {}).get(ORIGINAL_OF)
    try:
        return ids if isinstance(ids, list) and original_id(ids[0]) == document["id"] else []
    except (ValueError, IndexError):
        return []
