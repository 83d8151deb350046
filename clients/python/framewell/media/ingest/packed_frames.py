"""DivX and Xvid put a B picture in the frame before it, since AVI cannot reorder. This parts them again."""

from typing import Any

import av

from framewell.media.containers.header import Stream, packet_of
from framewell.model.buffers import Chunk

_PLACEHOLDER = bytes.fromhex("000001b6517f")
"""Such a frame, with no picture, takes the turn of one that was packed."""


class PackedFrames:
    def __init__(self, stream: Stream) -> None:
        self._filter: Any = av.bitstream.BitStreamFilterContext("mpeg4_unpack_bframes", stream)

    def unpacked(self, data: Chunk) -> Chunk:
        """The one picture whose turn it is. A stream that is not packed is left as it is."""
        return memoryview(self._filter.filter(packet_of(data))[0])

    def rest(self) -> Chunk:
        """The picture that is still held at the end, if there is one."""
        data = self.unpacked(_PLACEHOLDER)
        return b"" if data == _PLACEHOLDER else data
