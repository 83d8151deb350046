"""Pictures of MPEG-1, MPEG-2 and MPEG-4 Part 2, whose B pictures are shown before the last I or P."""

import re

from framewell.media.containers.picture_headers.picture import Picture, PictureReader
from framewell.model.buffers import Chunk

_MOST_B_PICTURES = 1 << 16
_MPEG2_START = re.compile(b"\0\0\1[\0\xb8]")
_MPEG4_START = re.compile(b"\0\0\1[\xb3\xb6]")
_MPEG4_STUDIO = re.compile(b"\0\0\1\xb0[\xe1-\xe8]")
_NOT_CODED_BYTES = 8


class _AnchorReader(PictureReader):
    def __init__(self, extradata: bytes) -> None:
        self._anchor = self._between = 0
        self._closed = False

    def _picture(self, intra: bool, bidirectional: bool, closed: bool) -> Picture:
        if bidirectional:
            self._between += 1
            return Picture(False, self._between, bidirectional=True, needs_previous_gop=not self._closed)
        self._between, self._closed = self._anchor, closed
        self._anchor += _MOST_B_PICTURES
        return Picture(intra, self._anchor)


class Mpeg2Reader(_AnchorReader):
    def _read(self, data: Chunk, flagged: bool) -> Picture:
        closed = False
        for start in _MPEG2_START.finditer(data):
            at = start.end()
            if not data[at - 1]:
                kind = data[at + 1] >> 3 & 7
                return self._picture(kind == 1, kind == 3, closed)
            closed = bool(data[at + 3] & 0x40)
        return Picture(flagged)


class Mpeg4Reader(_AnchorReader):
    def __init__(self, extradata: bytes) -> None:
        super().__init__(extradata)
        if _MPEG4_STUDIO.search(extradata):
            raise ValueError("the studio profile has other headers")

    def _read(self, data: Chunk, flagged: bool) -> Picture:
        closed = False
        for start in _MPEG4_START.finditer(data):
            at = start.end()
            if data[at - 1] == 0xB6:
                kind = data[at] >> 6
                return self._picture(kind == 0 and len(data) > _NOT_CODED_BYTES, kind == 2, closed)
            closed = bool(data[at + 2] & 0x20)
        return Picture(flagged)
