"""The iterator that a follow returns, and the cursor from which another carries on."""

import re

from framewell.model.frame import Frame
from framewell.model.time import TimeRange
from framewell.reading.lookup import Lookup
from framewell.reading.reader import Reader
from framewell.reading.streaming import Follow

# The service's cursor, and the range, which the service must be given again. The JS SDK has the same form.
_split_cursor = re.compile(r"([!-?A-~]+)@([-0-9:_()\[\]]+)").fullmatch


def _resumed(cursor: str, timerange: TimeRange | None) -> tuple[TimeRange, str]:
    if not (parts := _split_cursor(cursor.strip())):
        raise ValueError(f"{cursor[:80]!r} is not a follower's cursor. Give one as it came, or None.")
    followed = TimeRange.parse(parts[2])
    if timerange is not None and timerange != followed:
        raise ValueError(
            f"The cursor is from a follow of {followed}, not {timerange}. Leave out one of them."
        )
    return followed, parts[1]


class Follower(Reader[Frame]):
    """A `Reader` that knows how far it has come. Get one from `Flow.follow`."""

    def __init__(self, lookup: Lookup, timerange: TimeRange | None, cursor: str | None) -> None:
        if cursor is not None:
            timerange, cursor = _resumed(cursor, timerange)
        self._timerange = "_" if timerange is None else str(timerange)
        self._follow = Follow(lookup, timerange, cursor)
        super().__init__(self._follow.batches(), self._follow.stop)
        self._ready.extend(next(self._batches))
        self._given: tuple[str, Frame | None] = str(self._follow.cursor), None

    @property
    def cursor(self) -> str:
        """`Flow.follow(cursor=…)` carries on after the last frame that this has given, in any process."""
        cursor, frame = self._given
        if frame is not None:
            # The service's cursor is for a whole batch. Its last field says up to what time that was given.
            cursor = f"{cursor.rpartition('.')[0]}.{frame.timestamp.ns + max(frame.duration.ns, 1)}"
        return f"{cursor}@{self._timerange}"

    def _give(self, frame: Frame) -> Frame:
        self._given = str(self._follow.cursor), frame
        return frame

    def __next__(self) -> Frame:
        return self._give(super().__next__())
