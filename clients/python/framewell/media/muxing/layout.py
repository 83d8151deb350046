"""A finished file or fragment: its header, and where each of its other bytes comes from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128

from framewell.media.containers import bitstream
from framewell.media.muxing.sample_table import Parts, bytes_of
from framewell.media.muxing.samples import NONE
from framewell.media.muxing.track import Rows
from framewell.model.buffers import KIB, Chunk
from framewell.model.pieces import Pieces, Stored

VERSION = 1
"""Raise it when the same frames would give other bytes."""
_LONGEST_LITERAL = 256 * KIB
_KEPT = np.dtype([("source", "i8"), ("literal", "i4"), ("track", "u2")])
"""Of a chunk's fields, those that reading needs."""


class Rewritten(NamedTuple):
    """Bytes `start` to `end` of a keyframe, once it has been given parameter sets."""

    stored: Stored[int]
    codec: str
    config: bytes
    start: int
    end: int

    def of(self, frame: Chunk) -> bytes:
        return bitstream.with_parameter_sets(self.codec, self.config, frame)[self.start : self.end]


Piece = bytes | Stored[int] | Rewritten
"""A stored piece is a range of the stream of the track with that number."""


class Source(NamedTuple):
    """What a track's chunks refer to."""

    codec: str
    literals: Sequence[bytes]
    checksum: bytes
    """Of its stream."""


class Layout:
    def __init__(self, head: Parts, chunks: Rows, sources: Sequence[Source], tail: bytes = b"") -> None:
        """`chunks` are in the file's order."""
        self._head, self._sources, self._tail = Pieces(head), sources, tail
        self._chunks = chunks[list(_KEPT.names or ())].astype(_KEPT)
        self._edges = np.concatenate(([self._head.size], chunks["size"]))
        """Where each chunk begins in the file, and where the last ends."""
        np.cumsum(self._edges, out=self._edges)
        self._tail_start = int(self._edges[-1])
        self.size = self._tail_start + len(tail)
        self.memory = self._chunks.nbytes + self._edges.nbytes
        self.memory += sum(len(part) if isinstance(part, bytes) else part.frame.memory for part in head)
        digest = xxh3_128(chunks.data)
        for part in (*head, *(each for source in sources for each in (source.checksum, *source.literals))):
            digest.update(bytes_of([part]))
        self.digest = f"{VERSION}-{digest.hexdigest()}"
        """It changes if any byte does."""

    def extent_in_stream(self, track: int, start: int, end: int) -> tuple[int, int] | None:
        """The range of a track's stream that a range of the file draws on."""
        first, last = np.searchsorted(self._edges[1:], (start, end - 1), "right")
        chunks = self._chunks[first : last + 1]
        own = first + np.flatnonzero((chunks["track"] == track) & (chunks["source"] != NONE))
        edges = [
            piece.stored if isinstance(piece, Rewritten) else piece
            for at in (own[[0, -1]] if len(own) else ())
            for piece in self.pieces(max(start, int(self._edges[at])), min(end, int(self._edges[at + 1])))
            if not isinstance(piece, bytes)
        ]
        return (edges[0].offset, edges[-1].offset + edges[-1].size) if edges else None

    def pieces(self, start: int, end: int) -> Iterator[Piece]:
        """Those of a range, cut to fit. No literal one is long."""
        for at in range(start, min(end, self._head.size), _LONGEST_LITERAL):
            yield bytes_of(self._head.within(at, min(at + _LONGEST_LITERAL, end)))
        for number in range(int(np.searchsorted(self._edges[1:], start, "right")), len(self._chunks)):
            source, literal, track = self._chunks[number].item()
            begins = int(self._edges[number])
            size = int(self._edges[number + 1]) - begins
            if begins >= end:
                break
            low, high = max(start - begins, 0), min(end - begins, size)
            if literal == NONE:
                yield Stored(track, source + low, high - low)
                continue
            codec, data = self._sources[track].codec, self._sources[track].literals[literal]
            if source == NONE:
                for at in range(low, high, _LONGEST_LITERAL):
                    skip, length = at % len(data), min(high - at, _LONGEST_LITERAL)
                    yield (data * ((skip + length) // len(data) + 1))[skip : skip + length]
            else:
                size -= len(bitstream.parameter_sets(codec, data))
                yield Rewritten(Stored(track, source, size), codec, data, low, high)
        if tail := self._tail[max(start - self._tail_start, 0) : max(end - self._tail_start, 0)]:
            yield tail
