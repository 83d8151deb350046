"""Replacing the record that says what a store is."""

from collections.abc import Callable

from framewell_service.first_start import holds_logs, remembered_id
from framewell_service.index.connection import Connection
from framewell_service.keys import ROOT_KEY
from framewell_service.root import RootLost, read_root, replace_root
from framewell_service.settings import Settings
from framewell_service.store import open_store


async def repair_store_record(
    settings: Settings, redis: Connection | None, say: Callable[[str], None]
) -> None:
    store = await open_store(settings, create=False)
    try:
        await read_root(store)
    except RootLost:
        if not await holds_logs(store):
            raise
        # The id is a part of Redis's keys, so with the old one Redis stays a witness to every log.
        await replace_root(store, await remembered_id(redis, store) if redis else None)
        say(
            f"Made a new store record, {ROOT_KEY}, with a new secret. Links and signed /media URLs that were "
            "given out before have ended. Restart every instance."
        )
    finally:
        await store.close()
