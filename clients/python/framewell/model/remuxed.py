"""What the remux of one stock segment gives: for each track, an object such as `ingest` stores."""

from typing import Any

import msgspec


class RemuxedTrack(msgspec.Struct, array_like=True):
    name: str
    """`v1` for the first video, `a2` for the second sound."""
    index: int
    id: int
    """Its place in the container, and its PID or track id there."""
    document: dict[str, Any]
    rows: list[tuple[int, int, int, int, int, int, int]]
    """Timestamp, duration, decode timestamp, flags, CRC, offset and size, in the media's own time."""
    data: memoryview


class Remuxed(msgspec.Struct, array_like=True):
    tracks: list[RemuxedTrack]
    """Empty if the video lacks its parameters, as it does with no keyframe."""
    is_transport_stream: bool
    left_out: list[str]
    """The tracks that are neither video nor sound."""
