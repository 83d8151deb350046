"""The one record that says what a store is."""

import contextlib
import secrets

import msgspec

from framewell_service.errors import CannotStart, NewerFormat, store_gone
from framewell_service.keys import ROOT_KEY
from framewell_service.store import Exists, Missing, Store

VERSION = 2


class _Versioned(msgspec.Struct):
    version: int


class Root(_Versioned):
    id: str
    secret: str
    """Signs /media URLs, so that each works on every instance."""
    floor_period: float
    """How long `gc` waits before it deletes below a floor. Stored, since all processes must agree on it."""


async def read_root(store: Store) -> Root:
    try:
        data = await store.get(ROOT_KEY)
        if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
            raise CannotStart(str(NewerFormat(f"The store {store.url}", version, VERSION)))
        return msgspec.json.decode(data, type=Root)
    except Missing:
        raise CannotStart(f"{store.url} holds no Framewell store. Check --store.") from None
    except msgspec.DecodeError as error:
        raise CannotStart(
            f"{ROOT_KEY} in {store.url} is damaged ({error}). Restore it from a backup."
        ) from None


async def ensure_root(store: Store, floor_period: float = 20) -> Root:
    if await store.stat(ROOT_KEY) is None:
        root = Root(VERSION, secrets.token_hex(16), secrets.token_hex(32), floor_period)
        with contextlib.suppress(Exists):
            await store.create(ROOT_KEY, msgspec.json.encode(root))
    return await read_root(store)


async def check_still_there(store: Store, root: Root) -> None:
    with contextlib.suppress(CannotStart):
        if (await read_root(store)).id == root.id:
            return
    raise store_gone(store.url)
