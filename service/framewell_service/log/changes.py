"""What a stretch of a log does to a sorted set of rows: drop some ranges, then add some rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

_ROW_OVERHEAD = 64
"""About what a row or the edge of a range costs in memory, beyond its bytes."""


class Changes:
    """Applying it to the state at any point of its stretch gives the state at the stretch's end."""

    def __init__(self, drops: Iterable[tuple[bytes, bytes]] = (), adds: Iterable[bytes] = ()) -> None:
        """`drops` are in order and apart, and `adds` are distinct, as another `Changes` gives them."""
        self.adds: SortedList[bytes] = SortedList(adds)
        # The starts and ends of disjoint ranges, alternating.
        self._edges = [edge for drop in drops for edge in drop]
        self._added_bytes = sum(map(len, self.adds))

    def __bool__(self) -> bool:
        return bool(self._edges or self.adds)

    @property
    def drops(self) -> list[tuple[bytes, bytes]]:
        return list(zip(self._edges[::2], self._edges[1::2], strict=True))

    @property
    def size(self) -> int:
        return self._added_bytes + _ROW_OVERHEAD * (len(self.adds) + len(self._edges))

    def copy(self) -> "Changes":
        return Changes(self.drops, self.adds)

    def is_dropped(self, row: bytes) -> bool:
        return bisect_right(self._edges, row) % 2 == 1

    def drops_all(self, start: bytes, end: bytes) -> bool:
        at = bisect_right(self._edges, start)
        return at % 2 == 1 and end <= self._edges[at]

    def drops_any(self, start: bytes, end: bytes) -> bool:
        at = bisect_right(self._edges, start)
        return at % 2 == 1 or (at < len(self._edges) and self._edges[at] < end)

    def added(self, start: bytes, end: bytes, reverse: bool = False) -> Iterator[bytes]:
        return self.adds.irange(start, end, (True, False), reverse)

    def adds_any(self, start: bytes, end: bytes) -> bool:
        return next(self.added(start, end), None) is not None

    def drop(self, start: bytes, end: bytes) -> None:
        if start >= end:
            return
        for row in list(self.added(start, end)):
            self.adds.remove(row)
            self._added_bytes -= len(row)
        left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
        self._edges[left:right] = [start] * (left % 2 == 0) + [end] * (right % 2 == 0)

    def then(self, drops: Iterable[tuple[bytes, bytes]], adds: Iterable[bytes]) -> None:
        for start, end in drops:
            self.drop(start, end)
        # Format 1's checkpoints may overlap, and then repeat rows.
        new = [row for row in adds if row not in self.adds]
        self.adds.update(new)
        self._added_bytes += sum(map(len, new))
