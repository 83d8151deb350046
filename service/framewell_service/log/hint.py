"""A log's one replaceable key, which says where to start looking for its newest floor and root.

Without it that search costs a request for each doubling of their numbers. It may be stale or absent.
"""

from contextlib import suppress

import msgspec

from framewell_service.errors import Damaged
from framewell_service.keys import spread
from framewell_service.log import record
from framewell_service.log.floor import Floor
from framewell_service.log.table_root import RootRef
from framewell_service.store import Store


class Hint(msgspec.Struct, array_like=True, frozen=True):
    floor: Floor = Floor()
    root: RootRef = RootRef()
    is_idle: bool = False
    """The log had ended at that root for a while. The next writer takes this back."""
    copied: int = 0
    """In a copy, a position that the copier has reached."""


def hint_key(log: str) -> str:
    return spread(f"hint.{log}")


async def fetch_hint(store: Store, log: str) -> Hint:
    """Raises if it is damaged."""
    key = hint_key(log)
    return await record.fetch(store, key, lambda data: record.decode(key, data, Hint)) or Hint()


async def read_hint(store: Store, log: str) -> Hint:
    with suppress(Damaged):
        return await fetch_hint(store, log)
    return Hint()


async def write_hint(store: Store, log: str, hint: Hint) -> None:
    await store.put(hint_key(log), record.encode(hint))
