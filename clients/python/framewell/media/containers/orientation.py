"""How a display matrix turns and mirrors a picture."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from framewell.media.containers.boxes import find


class Orientation(NamedTuple):
    """For display, the picture is first mirrored left to right, and then turned clockwise."""

    degrees: int = 0
    mirrored: bool = False

    @classmethod
    def of(cls, matrix: Sequence[int]) -> "Orientation":
        a, b, _, c, d = matrix[:5]
        sign = -1 if a * d < b * c else 1
        return cls(round(math.degrees(math.atan2(sign * b, sign * a))) % 360, sign < 0)

    @classmethod
    def of_header(cls, header: bytes) -> "Orientation":
        return cls.of(struct.unpack(">9i", find(header, b"moov", b"trak", b"tkhd")[-44:-8]))
