"""What a stretch of a log does to a sorted set of rows: drop some ranges, then add some rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable

_ROW_OVERHEAD = 64
"""About what a row or the edge of a range costs in memory, beyond its bytes."""
_MOST_INSERTED = 256
"""More rows than this are merged in with one sort."""


class Changes:
    """Applying it to the state at any point of its stretch gives the state at the stretch's end."""

    def __init__(self, drops: Iterable[tuple[bytes, bytes]] = (), adds: Iterable[bytes] = ()) -> None:
        """`drops` are in order and apart, and `adds` are distinct, as another `Changes` gives them."""
        self.adds = sorted(adds)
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

    def added(self, start: bytes, end: bytes, limit: int | None = None, reverse: bool = False) -> list[bytes]:
        adds = self.adds
        low, high = bisect_left(adds, start), bisect_left(adds, end)
        if limit is not None and high - low > limit:
            low, high = (high - limit, high) if reverse else (low, low + limit)
        return adds[low:high][::-1] if reverse else adds[low:high]

    def value_of(self, key: bytes) -> bytes | None:
        """Of the row that is added with this key."""
        start = key + b"\0"
        at = bisect_left(self.adds, start)
        return (
            self.adds[at][len(start) :] if at < len(self.adds) and self.adds[at].startswith(start) else None
        )

    def adds_any(self, start: bytes, end: bytes) -> bool:
        return bisect_left(self.adds, start) < bisect_left(self.adds, end)

    def drop(self, start: bytes, end: bytes) -> None:
        if start >= end:
            return
        adds, edges = self.adds, self._edges
        if (low := bisect_left(adds, start)) < (high := bisect_left(adds, end)):
            self._added_bytes -= sum(map(len, adds[low:high]))
            del adds[low:high]
        left, right = bisect_left(edges, start), bisect_right(edges, end)
        edges[left:right] = [start] * (left % 2 == 0) + [end] * (right % 2 == 0)

    def then(self, drops: Iterable[tuple[bytes, bytes]], adds: Collection[bytes]) -> None:
        """A row that is there already is not added again: format 1's checkpoints may overlap."""
        for start, end in drops:
            self.drop(start, end)
        rows, later = self.adds, []
        for row in adds:
            at = bisect_left(rows, row)
            if at == len(rows) or rows[at] != row:
                self._added_bytes += len(row)
                if len(adds) > _MOST_INSERTED:
                    later.append(row)
                else:
                    rows.insert(at, row)
        if later:
            rows += later
            rows.sort()
