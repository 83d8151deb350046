"""The frame index: what a data set needs to know of many flows, in about ten bytes a frame.

It is a run of messages, framed as `muxing.wire` frames them. Each flow's head comes before its blocks.
It has no URLs, so a snapshot's never changes, and both the service and the SDK keep it.
"""

import zlib
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from framewell.media.muxing.track import FRAME, Rows
from framewell.media.muxing.wire import Failure
from framewell.model.snapshot import INDEX_VERSION

VERSION = INDEX_VERSION
MEDIA_TYPE = "application/x-framewell-index"
MOST_FLOWS = 128
"""In a request by ids, whose URL then stays within the 8 KiB that proxies allow."""
MOST_URLS = 1000

Content = Literal["video", "stills", "sound", "data", "tracks", "other"]
"""Video and sound are as `ingest` stores them. Data is whatever the SDK cannot decode.
The frames of other flows are left out: originals, trees and tracks of alpha."""


class Parts(msgspec.Struct, tag=True):
    """Opens each part of a snapshot's index. With a count of 0 it is a heartbeat."""

    count: int


class Head(msgspec.Struct, tag=True, gc=False):
    id: str
    original_id: str
    label: str
    content: Content
    coding: str
    """The decoder of stills, or the `data_type` of data."""
    rate: str | None
    tags: dict[str, str]
    """The user's own. A list is joined with commas."""
    members: list[tuple[str, str]]
    """Each track's role and id."""


class Block(msgspec.Struct, tag=True, eq=False, gc=False):
    """About a thousand frames, which are all shown after those of the block before."""

    shown: int
    start: int
    end: int
    packed: memoryview


class IndexedObject(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: str
    size: int
    ticket: bytes
    """Shows that the object is the flow's, so that the service can sign its URL without opening the flow."""
    header: int
    """Its place among the block's headers."""


class Frames(NamedTuple):
    rows: Rows
    """In decode order, with the hidden frames that decoding needs."""
    objects: list[IndexedObject]
    headers: list[bytes]
    """An empty one could not be read, or is not needed."""


class WantedUrl(msgspec.Struct, array_like=True, gc=False):
    flow_id: str
    name: str
    size: int
    ticket: bytes


class Urls(msgspec.Struct):
    expires_in: int
    urls: list[tuple[str, str] | None]
    """Each with its ETag. None where the flow no longer has the object."""


decode = msgspec.msgpack.Decoder(Parts | Head | Block | Failure).decode
_decode_packed = msgspec.msgpack.Decoder(tuple[bytes, list[IndexedObject], list[bytes]]).decode


def pack(frames: Frames) -> memoryview:
    """Differences, sorted by their byte's place in a row, leave little but the sizes and the CRCs."""
    rows = frames.rows.copy()
    rows["dts"] -= rows["pts"]
    rows["offset"] -= np.cumsum(rows["size"]) - rows["size"]
    for name in ("pts", "offset"):
        rows[name] = np.diff(rows[name], prepend=0)
    planes = rows.view(np.uint8).reshape(-1, FRAME.itemsize).T.tobytes()
    return memoryview(zlib.compress(msgspec.msgpack.encode((planes, frames.objects, frames.headers)), 3))


def unpack(packed: memoryview) -> Frames:
    planes, objects, headers = _decode_packed(zlib.decompress(packed))
    rows = np.frombuffer(planes, np.uint8).reshape(FRAME.itemsize, -1).T.copy().view(FRAME).reshape(-1)
    for name in ("pts", "offset"):
        rows[name] = np.cumsum(rows[name])
    rows["offset"] += np.cumsum(rows["size"]) - rows["size"]
    rows["dts"] += rows["pts"]
    return Frames(rows, objects, headers)
