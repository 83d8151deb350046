"""A flow's horizon: the earliest position of its log whose rows and objects are all still there.

Race: `gc` judges an object unused, an undo or a snapshot takes it up, and `gc` deletes it. So `gc` commits
the horizon before it takes its last look. What takes up the past commits to the same log, and is refused
below the horizon. Whichever comes second sees the other.
"""

import time
from collections.abc import AsyncIterator

import msgspec

from framewell_service.errors import Gone
from framewell_service.index import Reader, Transaction
from framewell_service.timeline import rows
from framewell_service.timeline.removals import forget_removals

_HOLDS_AT_ONCE = 256


class Hold(msgspec.Struct, array_like=True):
    """Keeps the horizon from passing a position while a request copies from it."""

    position: int
    until: float
    """So that a request that died holds nothing for long."""


def decode_horizon(value: bytes | None) -> int:
    return int(value or 0)


async def read_horizon(reader: Reader) -> int:
    return decode_horizon(await reader.get(rows.HORIZON))


async def check_horizon(reader: Reader, position: int) -> None:
    """Call it inside the commit that takes up the flow as it was at `position`."""
    if position < await read_horizon(reader):
        raise collected()


def collected() -> Gone:
    return Gone(
        "gc has already collected that part of the flow's past. "
        "FRAMEWELL_GC_GRACE sets how long it is kept. Only a backup or a snapshot can have it now."
    )


async def held_back(reader: Reader, position: int) -> int:
    """As far towards `position` as the holds let the horizon go."""
    async for _, hold in _holds(reader):
        if hold.until > time.time():
            position = min(position, hold.position)
    return position


async def raise_horizon(transaction: Transaction, position: int) -> int:
    """Returns the horizon. It changes neither `head` nor `totals`, so an idle flow stays idle."""
    horizon, position = await read_horizon(transaction), await held_back(transaction, position)
    if position <= horizon:
        return horizon
    transaction.put(rows.HORIZON, b"%d" % position)
    await forget_removals(transaction, position)
    async for key, hold in _holds(transaction):
        if hold.position < position:
            transaction.delete(key)
    return position


async def _holds(reader: Reader) -> AsyncIterator[tuple[bytes, Hold]]:
    async for page in reader.pages(rows.every(rows.HOLDS, _HOLDS_AT_ONCE)):
        for key, value in page:
            yield key, msgspec.msgpack.decode(value, type=Hold)
