"""Reading a flow's log at an earlier position, while `gc` is kept from what is there."""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from framewell_service.errors import ServiceError, Unavailable
from framewell_service.index import State, Table, Transaction
from framewell_service.log import BelowFloor
from framewell_service.log.search import last_where
from framewell_service.timeline import rows
from framewell_service.timeline.horizon import Hold, check_horizon, collected, read_horizon

_HOLD_SECONDS = 600
_MARGIN_SECONDS = 300
"""No commit begins this close to a hold's end. It allows for a slow put, and for clocks that differ."""
_RENEW_SECONDS = 60


async def earliest(table: Table) -> int:
    """The first position that can be brought back. A repair raises the floor without the horizon."""
    return max(await table.read(read_horizon), (await table.log.floors.current()).position)


async def rows_at(table: Table, position: int) -> State:
    try:
        return await table.at(position)
    except BelowFloor:
        raise collected() from None


async def position_at(table: Table, moment: float) -> int:
    """The last position that was committed by a Unix time, or 0 if the log began later."""
    log, first = table.log, max(await earliest(table), 1)

    async def is_by(position: int) -> bool:
        return (entry := await log.entry(position)) is not None and entry.time <= moment

    position = await last_where(is_by, first)
    if position == first and not await is_by(first):
        if first > 1:
            raise collected()
        return 0
    # Format 1 did not record the position at which it released an object, so no horizon guards its past.
    if (following := await log.entry(position + 1)) and following.previous is None:
        raise collected()
    return position


class PastHold:
    """While it lasts, `gc` deletes nothing that the flow had at `position` or later."""

    def __init__(self, table: Table, position: int) -> None:
        self.table = table
        self._position = position
        self._key = rows.HOLDS + secrets.token_hex(8).encode()
        self._until = 0.0
        self.outlasts_request = False
        """Set it if a later request is to go on with the work. The hold then ends by itself."""

    async def renew(self) -> None:
        """Call it before each commit that relies on the hold."""
        if (until := time.time() + _HOLD_SECONDS) - self._until < _RENEW_SECONDS:
            return

        async def change(transaction: Transaction) -> None:
            await check_horizon(transaction, self._position)
            transaction.put(self._key, rows.encode(Hold(self._position, until)))

        await self.table.commit(change)
        self._until = until

    def check(self) -> None:
        """Call it inside that commit."""
        if time.time() > self._until - _MARGIN_SECONDS:
            raise Unavailable("This request stalled for so long that gc may have overtaken it. Try again.")

    async def release(self) -> None:
        async def change(transaction: Transaction) -> None:
            transaction.delete(self._key)

        # The work is done, and a hold that stays only delays gc by minutes.
        with contextlib.suppress(ServiceError):
            await self.table.commit(change)


@contextlib.asynccontextmanager
async def holding(table: Table, position: int) -> AsyncIterator[PastHold]:
    hold = PastHold(table, position)
    await hold.renew()
    try:
        yield hold
    finally:
        if not hold.outlasts_request:
            await hold.release()
