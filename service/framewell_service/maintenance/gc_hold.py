"""The record that stops `gc` after a repair or a rollback, until an operator lifts it.

Both can leave media that no log names any more. `gc` would take it for garbage, and it may be the only copy.
"""

from framewell_service.dates import date_time
from framewell_service.errors import Conflict
from framewell_service.keys import spread
from framewell_service.store import Missing, Store

HOLD_KEY = spread("gc-hold")


class GcHeld(Conflict):
    def __init__(self, reasons: str) -> None:
        super().__init__(
            f"gc is held, since media that no flow names may be the only copy. {reasons} "
            "Once you have all that you need, run `framewell gc --confirm-repair`."
        )


async def read_hold(store: Store) -> str | None:
    """Why `gc` is held, with a line for each reason. None if it is not."""
    try:
        return (await store.get(HOLD_KEY)).decode(errors="replace")
    except Missing:
        return None


async def check_not_held(store: Store) -> None:
    """`gc` calls this first, and again between judging objects and deleting them."""
    if (reasons := await read_hold(store)) is not None:
        raise GcHeld(" ".join(reasons.splitlines()))


async def hold_gc(store: Store, reason: str) -> None:
    """Call before the change that `reason` describes."""
    await store.put(HOLD_KEY, f"{await read_hold(store) or ''}{date_time()}: {reason}\n".encode())


async def lift_hold(store: Store) -> None:
    await store.delete(HOLD_KEY)
