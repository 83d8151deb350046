"""Recording that a log is damaged, so that the finding outlives Redis and reaches every process and `gc`."""

import logging
from contextlib import suppress

from msgspec.structs import replace

from framewell_service.errors import StoreFull, Unavailable
from framewell_service.index.tail import SharedTail
from framewell_service.log import Floor, Log, LogDamaged, Tip
from framewell_service.log.floor import Damage
from framewell_service.store import Exists

_logger = logging.getLogger(__name__)


async def record_damage(log: Log, floor: Floor, found: LogDamaged, witness: Tip) -> None:
    """Does nothing if `floor` is no longer the newest, since a trim or a repair may explain the finding."""
    _logger.error("Log %s is damaged: %s", log.name, found)
    # If it cannot be recorded, the next request finds it again.
    with suppress(Unavailable, StoreFull):
        await log.floors.publish(replace(floor, damage=Damage(found.key, found.fault, witness)))


async def rescue_entries(log: Log, tail: SharedTail) -> None:
    """Save the entries that Redis has, which may be the only copies, where a repair will look for them."""
    for position, data in (await tail.kept_entries()).items():
        with suppress(Exists):
            await log.store.create(log.rescue_key(position), data)
