"""`serve --promote`: making a copy a store of its own, which can be written to."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from framewell.model.words import counted
from framewell_service.catalogue import Incarnation, Record
from framewell_service.dates import date_time
from framewell_service.errors import BadRequest, CannotStart, Damaged, FlowNotFound, ServiceError
from framewell_service.maintenance.copy.notes import AHEAD, Notes
from framewell_service.maintenance.copy.target import TRUSTED_SECONDS, read_state
from framewell_service.maintenance.copy.together import for_each
from framewell_service.maintenance.damage.flow_rows import owners_of_objects
from framewell_service.root import write_root
from framewell_service.services import Services, open_offline
from framewell_service.settings import Settings
from framewell_service.timeline import rows

_FLOWS_AT_ONCE = 16
_logger = logging.getLogger(__name__)


async def promote(settings: Settings) -> None:
    """Does nothing to a store that has been promoted. If it is stopped halfway, the store stays read-only."""
    try:
        async with open_offline(settings) as copy:
            if not copy.root.copy_of:
                raise CannotStart(f"{copy.store.url} is not a copy. Check --store, or leave out --promote.")
            if copy.root.is_copy:
                await _promote(copy)
    except ServiceError as error:
        raise CannotStart(f"The promotion stopped, and is safe to run again. {error}") from None


async def _promote(copy: Services) -> None:
    store, root = copy.store, replace(copy.root, is_closed=True)
    await write_root(store, root)
    # Race: a copier is still running. It has heard by then.
    await asyncio.sleep(2 * TRUSTED_SECONDS)
    root = replace(root, promoted=time.time())
    # A flow with no row in the catalogue is expected here, and no sign that the catalogue is damaged.
    services, notes = Services(copy.settings, store, root, None, is_catalogue_behind=True), Notes(copy)
    try:
        async for logs in notes.pages(AHEAD):
            await for_each(logs, partial(_update_catalogue, services), _FLOWS_AT_ONCE)
    finally:
        await asyncio.gather(services.tables.close(), notes.close())
    await write_root(store, root)
    state = await read_state(store)
    _logger.warning(
        "Promoted %s. Nothing more can be copied into it. %s%s",
        store.url,
        f"It has what its source had at {date_time(state.level_at)}."
        if state.level_at
        else "No copy into it ever finished, so flows may be missing or short.",
        f" The last copy left out {counted(state.faults, 'damaged object or log')}." if state.faults else "",
    )


async def _update_catalogue(services: Services, log: str) -> None:
    """Give the catalogue the rows that the flow's log relies on, if the copier stopped before it had."""
    catalogue = services.catalogue
    try:
        view = await services.tables.open(log).view()
        value, document, idle = await view.get_many([rows.HEAD, rows.DOCUMENT, rows.IDLE])
        owners = {owner async for owner in owners_of_objects(view)}
    except Damaged:
        return
    if value is None:
        return
    head = rows.decode_head(value)
    if await catalogue.incarnation(log) is None:
        is_listed = False
        if document:
            # This completes the deletion of an earlier flow with the same id.
            with suppress(FlowNotFound, Damaged):
                await services.flows.open(head.flow_id)
            with suppress(BadRequest):
                is_listed = await catalogue.add_flow(Record(msgspec.json.decode(document), log, head.version))
        if not is_listed and await catalogue.incarnation(log) is None:
            await catalogue.add_deleted(Incarnation(log, head.flow_id, head.deleted or time.time()))
    await catalogue.record_references(owners, log)
    if idle is None:
        await catalogue.set_summary(log, view.position)
