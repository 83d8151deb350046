"""Replacing the record that says what a store is."""

import secrets
from collections.abc import Callable

from msgspec.structs import replace

from framewell_service.errors import CannotStart
from framewell_service.first_start import holds_logs, remembered_id
from framewell_service.index.connection import Connection
from framewell_service.keys import ROOT_KEY, is_flow_log, parts_of
from framewell_service.root import Root, RootLost, read_root, replace_root, write_root
from framewell_service.settings import Settings
from framewell_service.store import Store, open_store


async def repair_store_record(
    settings: Settings, redis: Connection | None, mirror: str | None, say: Callable[[str], None]
) -> None:
    store = await open_store(settings, create=False)
    try:
        await read_root(store)
    except RootLost:
        if not await holds_logs(store):
            raise
        # The id is a part of Redis's keys, so with the old one Redis stays a witness to every log.
        if mirror:
            await write_root(store, await _as_the_mirror_knew_it(store, settings, mirror))
        else:
            await replace_root(store, await remembered_id(redis, store) if redis else None)
        say(
            f"Made a new store record, {ROOT_KEY}, with a new secret. Links and signed /media URLs that were "
            "given out before have ended. Restart every instance."
        )
    finally:
        await store.close()


async def _as_the_mirror_knew_it(store: Store, settings: Settings, url: str) -> Root:
    """With any other id, the mirror would no longer be its copy."""
    mirror = await open_store(settings.model_copy(update={"store": url}), create=False)
    try:
        theirs = await read_root(mirror)
        async for stat in store.list():
            if not theirs.copy_of or theirs.is_closed:
                break
            match parts_of(stat.key):
                # A flow's log has a random name, which no other store has.
                case ["log", log, _] if is_flow_log(log) and await mirror.stat(stat.key):
                    secret = secrets.token_hex(32)
                    return replace(
                        theirs, id=theirs.copy_of, secret=secret, copy_of="", generation=theirs.generation - 1
                    )
    finally:
        await mirror.close()
    raise CannotStart(
        f"{store.url} has lost its record {ROOT_KEY}, and {url} is no copy of it, or has been promoted. "
        "Check --mirror, or leave it out."
    )
