"""What processes tell each other about a log, to spare the store: its tip, newest root and last entries."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from framewell_service.log import Entry, RootRef, Tip


class News(NamedTuple):
    """All of it was in the store before it was told, but the store may have more."""

    tip: Tip = Tip()
    root: RootRef | None = None
    """None if nothing is known of the log."""
    entries: Sequence[Entry] = ()


class SharedTail:
    """This one shares nothing, and serves `gc` and `scrub`, which go by the store alone."""

    async def read(self, after: int | None) -> News:
        """With as many of the entries that follow position `after` as are kept."""
        return News()

    async def tell(self, tip: Tip, root: RootRef, entries: Sequence[Entry], turn: str = "") -> int:
        """Pass on what the store is known to have, and give up `turn`. Returns the furthest position told."""
        return 0

    async def kept_entries(self) -> dict[int, bytes]:
        """In their stored form, by position."""
        return {}

    async def take_turn(self, turn: str) -> News | None:
        """None while another writer has the turn. Turns only save wasted puts: correctness needs none."""
        return News()

    def resume_turn(self, tip: Tip) -> bool:
        """Whether this process still has the turn in which it made `tip`. Then nobody has written since."""
        return False

    async def end_turn(self, turn: str) -> None:
        pass

    async def take_fold(self, root_number: int) -> bool:
        """False if another process has lately set out to write that root."""
        return True

    async def mark_followed(self) -> None:
        """Let the log's writers know, for the next few seconds, that somebody waits for their commits."""

    @property
    def may_be_followed(self) -> bool:
        """False only if a recent `tell` found no such mark."""
        return True

    def subscribe(self, on_position: Callable[[int], None]) -> Callable[[], None]:
        """Hear of new positions, though maybe not of all. Returns the way to stop."""
        return lambda: None
