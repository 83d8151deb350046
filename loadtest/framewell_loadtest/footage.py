"""Made-up frames, each different from its neighbours, and the check that they came back intact."""

import io
import random
from collections.abc import Iterable

from framewell import Flow, Frame

# A prime, so that frames misplaced by a regular stride do not land on identical ones.
_VARIANTS = 1021
_SLICE = 1 << 20


class Corrupt(Exception):
    """What was read is not what was written."""


class Footage:
    """Frame n is a window on one block of noise, so making it costs nothing and checking it is a memcmp."""

    def __init__(self, size: int) -> None:
        self.size = size
        total = size + _VARIANTS
        tile = random.Random(size).randbytes(min(total, _SLICE + 7))
        self._noise = b"".join([tile] * (total // len(tile)) + [tile[: total % len(tile)]])
        self._view = memoryview(self._noise)

    def frame(self, number: int) -> memoryview:
        start = number % _VARIANTS
        return self._view[start : start + self.size]

    def file(self, number: int) -> io.RawIOBase:
        return _ViewFile(self.frame(number))

    def check(self, number: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        # In slices, or other threads would wait for the whole comparison.
        self.check_pieces(number, (view[at : at + _SLICE] for at in range(0, len(view), _SLICE)))

    def check_pieces(self, number: int, pieces: Iterable[bytes | memoryview]) -> None:
        done = 0
        for piece in pieces:
            if not self._noise.startswith(piece, number % _VARIANTS + done):
                raise Corrupt(f"Frame {number} came back with other bytes than were written.")
            done += len(piece)
        if done != self.size:
            raise Corrupt(f"Frame {number} came back with {done} bytes, not {self.size}.")

    def check_next(self, number: int, frame: Frame | None) -> None:
        if frame is None:
            raise Corrupt(f"The read ended before frame {number}.")
        self.check(number, frame.data)

    def record(self, flow: Flow, numbers: Iterable[int]) -> Flow:
        """Write these frames with one `writer()`."""
        with flow.writer() as writer:
            for number in numbers:
                writer.write(flow.timestamp_of(number), self.frame(number))
        return flow


class _ViewFile(io.RawIOBase):
    """BytesIO would copy the whole frame first."""

    def __init__(self, view: memoryview) -> None:
        self._view = view
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, len(self._view))[whence]
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        piece = self._view[self._at : None if size is None or size < 0 else self._at + size]
        self._at += len(piece)
        return piece.tobytes()
