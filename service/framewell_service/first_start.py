"""Deciding whether a place with no store in it is a new store, or one whose disk is not mounted.

Redis remembers each store for that, and so can also tell when two stores would share its keys.
"""

import hashlib
import logging

from framewell_service.errors import CannotStart
from framewell_service.index.connection import Connection
from framewell_service.keys import ROOT_KEY, parts_of
from framewell_service.root import Root
from framewell_service.settings import Settings
from framewell_service.store import Store

# A full Redis takes the SET only after a delete.
_SET = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1])"
_KEEP_FIRST = f"if redis.call('EXISTS', KEYS[1]) == 0 then {_SET} end return redis.call('GET', KEYS[1])"

_logger = logging.getLogger(__name__)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _key(store: Store) -> str:
    return f"framewell:store:{_digest(store.url + store.traits.server)}"


async def check_has_own_keys(redis: Connection, store: Store, root: Root) -> None:
    """Refuse a bucket that another tool has cloned to a second server, if Redis serves the first.

    Redis's keys go by a store's id and URL, and such a clone has both. One server under two names is told
    from two servers by the time at which the store's record was written there.
    """
    if not (server := store.traits.server) or not (stat := await store.stat(ROOT_KEY)):
        return
    key = f"framewell:server:{_digest(f'{store.url} {root.secret} {root.promoted}')}"
    written, _, first = (
        (await redis.run(_KEEP_FIRST, [key], [f"{stat.modified} {server}"])).decode().partition(" ")
    )
    if first != server and float(written) != stat.modified:
        raise CannotStart(
            f"This Redis serves {store.url} on {first}, and the one on {server} is a clone with the same id. "
            "Give it a Redis of its own, or make it with `framewell copy`. If the first is gone, empty Redis."
        )


async def remember_store(redis: Connection, store: Store, root: Root) -> None:
    await redis.run(_SET, [_key(store)], [root.id])


async def remembered_id(redis: Connection, store: Store) -> str | None:
    found = await redis.run("return redis.call('GET', KEYS[1])", [_key(store)], [])
    return str(found.decode()) if found else None


async def holds_logs(store: Store) -> bool:
    async for stat in store.list():
        if parts_of(stat.key)[:1] in (["log"], ["object"]):
            return True
    return False


async def check_may_create(settings: Settings, redis: Connection | None, store: Store) -> None:
    """Passes at once if there is a store already."""
    if await store.stat(ROOT_KEY):
        return
    if settings.create_store is False:
        raise CannotStart(
            f"{store.url} holds no store, and FRAMEWELL_CREATE_STORE=false forbids making one. "
            "Check --store, and that its disk is mounted."
        )
    is_known = redis is not None and settings.create_store is None and await remembered_id(redis, store)
    has_logs = await holds_logs(store)
    # Another instance may have made the store since the first look.
    if await store.stat(ROOT_KEY):
        return
    if has_logs:
        raise CannotStart(
            f"{store.url} holds a store that has lost its record {ROOT_KEY}. "
            "Put that back from a backup, or run `framewell scrub --repair`."
        )
    if is_known:
        raise CannotStart(
            f"{store.url} holds no store, but Redis knows of one that was there. Check that its disk is "
            "mounted. To make a new, empty store in its place, set FRAMEWELL_CREATE_STORE=true."
        )
    _logger.warning("Making a new, empty store at %s.", store.url)
