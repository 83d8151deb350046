"""Checking the CRCs of an object's frames as its bytes go by."""

from collections import deque

from framewell.model.crc import crc32c
from framewell.model.stream_format import HAS_CRC
from framewell_service.objects.record import StoredObject
from framewell_service.store import Bytes

Span = tuple[int, int]
"""Where a frame starts and ends in its object. Frames may share bytes."""


class FrameCheck:
    def __init__(self, stored: StoredObject) -> None:
        frames = stored.table.frames(range(len(stored.table)), 0, stored) if stored.columns else []
        self._waiting = deque(
            sorted((f.offset, f.offset + f.size, f.crc, 0) for f in frames if f.flags & HAS_CRC)
        )
        """Each frame's start, end and CRC, and the CRC of its bytes so far."""
        self.has_crcs = bool(self._waiting)
        self.wrong: set[Span] = set()
        self._at = 0

    def update(self, chunk: Bytes) -> None:
        view, first, unfinished = memoryview(chunk), self._at, []
        self._at += len(view)
        while self._waiting and self._waiting[0][0] < self._at:
            start, end, expected, crc = self._waiting.popleft()
            crc = crc32c(view[max(0, start - first) : end - first], crc)
            if end > self._at:
                unfinished.append((start, end, expected, crc))
            elif crc != expected:
                self.wrong.add((start, end))
        self._waiting.extendleft(reversed(unfinished))

    def wrong_or_lacking(self) -> frozenset[Span]:
        return frozenset(self.wrong | {(start, end) for start, end, _, _ in self._waiting if start < end})
