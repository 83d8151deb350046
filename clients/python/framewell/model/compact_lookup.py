"""The reply of a lookup with `compact=true`, which names each object and each group of pictures once."""

import msgspec


class CompactObject(msgspec.Struct, array_like=True, gc=False):
    id: str
    url: str
    etag: str
    elsewhere: bool


class CompactFrame(msgspec.Struct, array_like=True, gc=False):
    timestamp: str
    duration: str
    dts: str | None
    flags: int
    """The stream format's keyframe and discard."""
    crc32c: int | None
    object: int
    """Its place in `objects`."""
    offset: int
    size: int


class CompactReply(msgspec.Struct, gc=False):
    objects: list[CompactObject]
    runs: list[list[CompactFrame]]
    """Each is in decode order, from a keyframe."""
    found: list[tuple[CompactFrame, int, int] | None]
    """For each question: the frame, the place of a run, and how many of that run are decoded before it."""
