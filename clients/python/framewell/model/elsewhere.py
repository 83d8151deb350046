"""Naming segments whose objects a TAMS client registered only by their URLs."""

from framewell.model.time import format_ns


class HeldElsewhere:
    """Gathers those that a read passes over, so that it can name them when it has delivered the rest."""

    def __init__(self) -> None:
        self.count = 0
        self._first = ""

    def add(self, object_id: str, start: int) -> None:
        self.count += 1
        self._first = self._first or f"{object_id[:80]!r}, at {format_ns(start)},"

    def __str__(self) -> str:
        others = f" Nor are {self.count - 1:,} more." if self.count > 1 else ""
        return f"Object {self._first} is not in this store.{others} Fetch it by its segment's get_urls."
