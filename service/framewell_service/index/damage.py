"""Looking for damage at a log's end, and recording it where it outlives Redis and reaches every process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from framewell_service.errors import StoreFull, Unavailable
from framewell_service.index.state import State
from framewell_service.index.tail import SharedTail
from framewell_service.log import BelowFloor, Floor, Log, LogDamaged, Tip
from framewell_service.log.floor import Damage
from framewell_service.store import Exists

_LOOK_PAST_TIP = 4

_logger = logging.getLogger(__name__)


async def check_tip(state: State, check_store: Callable[[], Awaitable[None]]) -> None:
    """Raise unless the store still has the state's tip, with no gap just after it."""
    log, tip = state.layout.log, state.tip
    await asyncio.gather(
        log.check_floor(tip.position),
        # An entry that a root holds is only history, and its loss is for `scrub` to report.
        log.check_has(tip) if state.unfolded else _check_has_root(log, state.root.number, check_store),
        log.check_no_gap(tip.position, tip.position + _LOOK_PAST_TIP),
    )


async def _check_has_root(log: Log, number: int, check_store: Callable[[], Awaitable[None]]) -> None:
    """Or this process would go on writing to a log that the store has lost."""
    if not number:
        await check_store()
    elif not await log.roots.exists(number):
        if (await log.floors.refresh()).root > number:
            raise BelowFloor
        raise LogDamaged(log.roots.key(number), "is missing")


async def record_damage(log: Log, floor: Floor, found: LogDamaged, witness: Tip) -> None:
    """Does nothing if `floor` is no longer the newest, since a trim or a repair may explain the finding."""
    _logger.error("Log %s is damaged: %s", log.name, found)
    # If it cannot be recorded, the next request finds it again.
    with suppress(Unavailable, StoreFull):
        await log.floors.publish(replace(floor, damage=Damage(found.key, found.fault, witness)))


async def rescue_entries(log: Log, tail: SharedTail) -> None:
    """Save the entries that Redis has, which may be the only copies, where a repair will look for them.

    The newest go first, in case this is cut short: a root may hold the older ones.
    """
    for position, data in sorted((await tail.kept_entries()).items(), reverse=True):
        with suppress(Exists):
            await log.store.create(log.rescue_key(position), data)
