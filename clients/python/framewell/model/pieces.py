"""A file as a list of pieces. Its size is then a sum, and a range of it a search."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Generic, TypeVar

import msgspec

F = TypeVar("F")


class Stored(msgspec.Struct, Generic[F], array_like=True, gc=False):
    """`size` bytes from `offset` of a frame. The frame's CRC checks them. `F` says where the frame is."""

    frame: F
    offset: Annotated[int, msgspec.Meta(ge=0)]
    size: Annotated[int, msgspec.Meta(ge=0)]

    def __len__(self) -> int:
        return self.size


class Pieces(Generic[F]):
    """Each piece is literal bytes, or bytes of a stored frame."""

    def __init__(self, pieces: Sequence[bytes | Stored[F]]) -> None:
        self._pieces = pieces
        self._starts = [0, *accumulate(map(len, pieces))]
        self.size = self._starts[-1]

    def within(self, start: int, end: int) -> list[bytes | Stored[F]]:
        """The pieces of bytes `start` to `end`, the first and the last cut to fit. None is empty."""
        found: list[bytes | Stored[F]] = []
        for at in range(max(bisect_right(self._starts, start) - 1, 0), len(self._pieces)):
            piece, begins = self._pieces[at], self._starts[at]
            if begins >= end:
                break
            low, high = max(start - begins, 0), min(end - begins, len(piece))
            if low < high:
                found.append(
                    Stored(piece.frame, piece.offset + low, high - low)
                    if isinstance(piece, Stored)
                    else piece[low:high]
                )
        return found
