"""`framewell copy`: one round over every flow, and then the deletions."""

import time
from collections.abc import Callable

from framewell_service.maintenance.copy.lacking import retry_lacking
from framewell_service.maintenance.copy.rounds import Copier, Tally
from framewell_service.maintenance.copy.sweeping import abort_uploads, sweep_if_due
from framewell_service.maintenance.copy.target import open_target
from framewell_service.services import Services


async def copy_once(
    source: Services,
    url: str,
    on_fault: Callable[[str], None],
    on_bytes: Callable[[Tally, int], None] = lambda tally, size: None,
) -> tuple[Tally, int]:
    """What was copied, and how many logs and objects could not be."""
    async with open_target(source, url) as target:
        state, started = target.state, time.time()
        was_killed, state.is_running = state.is_running, True
        await target.save_state()
        copier: Copier = Copier(source, target, on_fault, lambda size: on_bytes(copier.tally, size))
        await copier.copy_all()
        lacking = await retry_lacking(copier, noted_before=time.time())
        state.level_at, state.faults = started, len(copier.behind) + lacking
        await target.save_state()
        if was_killed:
            await abort_uploads(target)
        await sweep_if_due(copier)
        state.faults, state.is_running = len(copier.behind) + lacking, False
        await target.save_state()
        return copier.tally, state.faults
