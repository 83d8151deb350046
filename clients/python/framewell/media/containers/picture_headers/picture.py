"""What is known of a picture without decoding it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from framewell.model.buffers import Chunk


@dataclass(slots=True)
class Picture:
    keyframe: bool
    order: int | None = None
    """Pictures are shown in the order of this number. None if it is unknown."""
    restarts: bool = False
    """The numbers begin again here, so it is shown after all that came before."""
    bidirectional: bool = False
    """It is of a type that is usually shown before an earlier one."""
    in_order: bool = False
    """No later picture is shown before it."""
    needs_previous_gop: bool = False
    """It cannot be decoded from its keyframe, if it is shown before that."""
    gradual: bool = False
    """A keyframe of intra refresh, which redraws the picture bit by bit over the frames that follow."""
    incomplete: bool = False
    """The stream began with a gradual keyframe, and not all of the picture has been drawn yet."""
    second_field: bool = False


class PictureReader(ABC):
    """Reads a track's frames in decode order, framed as in MP4."""

    knows_order = True

    @abstractmethod
    def __init__(self, extradata: bytes) -> None: ...

    @abstractmethod
    def _read(self, data: Chunk, flagged: bool) -> Picture: ...

    def read(self, data: Chunk, flagged: bool) -> Picture:
        """`flagged` is the container's keyframe flag. It stands if the frame is too damaged to read."""
        try:
            return self._read(data, flagged)
        except (ValueError, LookupError):
            return Picture(flagged)


def nearest_order(low_bits: int, width: int, previous: int) -> int:
    """A picture order count, of which H.264 and HEVC state only the low bits."""
    half = 1 << width - 1
    return previous + half - (previous + half - low_bits) % (2 * half)
