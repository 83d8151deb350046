"""The one record that says what a store is."""

import contextlib
import secrets

import msgspec

from framewell_service.errors import CannotStart, NewerFormat, store_gone
from framewell_service.keys import ROOT_KEY
from framewell_service.store import Exists, Missing, Store

VERSION = 2
_FLOOR_PERIOD = 20


class _Versioned(msgspec.Struct):
    version: int


class Root(_Versioned):
    id: str
    secret: str
    """Signs /media URLs, so that each works on every instance."""
    floor_period: float
    """How long `gc` waits before it deletes below a floor. Stored, since all processes must agree on it."""


class RootLost(CannotStart):
    """The record is missing or damaged, or this was never a store."""


async def read_root(store: Store) -> Root:
    try:
        data = await store.get(ROOT_KEY)
        if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
            raise CannotStart(str(NewerFormat(f"The store {store.url}", version, VERSION)))
        return msgspec.json.decode(data, type=Root)
    except Missing:
        raise RootLost(
            f"{store.url} holds no Framewell store. Check --store. "
            f"If only {ROOT_KEY} is lost, `framewell scrub --repair` replaces it."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RootLost(
            f"{ROOT_KEY} in {store.url} is damaged ({error}). "
            "Put it back from a backup, or run `framewell scrub --repair`."
        ) from None


def _new_root(id_: str | None, floor_period: float) -> bytes:
    return msgspec.json.encode(
        Root(VERSION, id_ or secrets.token_hex(16), secrets.token_hex(32), floor_period)
    )


async def ensure_root(store: Store, floor_period: float = _FLOOR_PERIOD) -> Root:
    if await store.stat(ROOT_KEY) is None:
        with contextlib.suppress(Exists):
            await store.create(ROOT_KEY, _new_root(None, floor_period))
    return await read_root(store)


async def replace_root(store: Store, id_: str | None) -> None:
    await store.put(ROOT_KEY, _new_root(id_, _FLOOR_PERIOD))


async def check_still_there(store: Store, root: Root) -> None:
    with contextlib.suppress(CannotStart):
        if (await read_root(store)).id == root.id:
            return
    raise store_gone(store.url)
