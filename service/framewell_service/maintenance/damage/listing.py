"""Which numbered keys each log has in the store. Only a listing shows a gap of any length."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from framewell_service.keys import parts_of
from framewell_service.store import Store

_BLOCK = 4096


class Numbers:
    """A set of whole numbers that takes a bit for each, so that a log of any length fits in memory."""

    __slots__ = ("_blocks", "last")

    def __init__(self) -> None:
        self._blocks: dict[int, int] = {}
        self.last = 0

    def add(self, number: int) -> None:
        block, bit = divmod(number, _BLOCK)
        self._blocks[block] = self._blocks.get(block, 0) | 1 << bit
        self.last = max(self.last, number)

    def __contains__(self, number: int) -> bool:
        block, bit = divmod(number, _BLOCK)
        return bool(self._blocks.get(block, 0) >> bit & 1)

    def above(self, number: int) -> Iterator[int]:
        for block in sorted(block for block in self._blocks if block >= number // _BLOCK):
            start = block * _BLOCK
            stop = start + self._blocks[block].bit_length()
            yield from filter(self.__contains__, range(max(start, number + 1), stop))


@dataclass(slots=True)
class LogKeys:
    entries: Numbers = field(default_factory=Numbers)
    roots: Numbers = field(default_factory=Numbers)
    floors: Numbers = field(default_factory=Numbers)
    rescued: Numbers = field(default_factory=Numbers)
    last: int = 0
    """The last position that has an entry, or one of format 1's checkpoints or snapshots."""

    @property
    def has_grown(self) -> bool:
        """A flow's log gets a second entry only once the catalogue names it."""
        return self.last > 1


@dataclass
class Listing:
    logs: defaultdict[str, LogKeys] = field(default_factory=lambda: defaultdict(LogKeys))
    media_bytes: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """By the log of the flow that allocated the objects."""


async def list_logs(store: Store, on_key: Callable[[], object] = lambda: None) -> Listing:
    listing = Listing()
    async for stat in store.list():
        on_key()
        match parts_of(stat.key):
            case ["object", name]:
                listing.media_bytes[name.partition("-")[0]] += stat.size
            case ["log" | "checkpoint" | "snapshot" as kind, log, number, *_] if number.isdecimal():
                keys = listing.logs[log]
                keys.last = max(keys.last, int(number))
                if kind == "log":
                    keys.entries.add(int(number))
            case ["root", log, number] if number.isdecimal():
                listing.logs[log].roots.add(int(number))
            case ["floor", log, number] if number.isdecimal():
                listing.logs[log].floors.add(int(number))
            case ["rescued", log, number] if number.isdecimal():
                listing.logs[log].rescued.add(int(number))
    return listing
