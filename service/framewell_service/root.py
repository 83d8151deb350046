"""The one record that says what a store is."""

import contextlib
import secrets

import msgspec
from msgspec.structs import replace

from framewell_service.errors import CannotStart, NewerFormat, store_gone
from framewell_service.keys import ROOT_KEY
from framewell_service.store import Exists, Missing, Store

VERSION = 2
_FLOOR_PERIOD = 20


class _Versioned(msgspec.Struct):
    version: int


class Root(_Versioned, omit_defaults=True):
    id: str
    secret: str
    """Signs /media URLs, so that each works on every instance."""
    floor_period: float
    """How long `gc` waits before it deletes below a floor. Stored, since all processes must agree on it."""
    copy_of: str = ""
    """The id of the store that this one was copied from."""
    generation: int = 0
    """How many copies lie between this store and the first."""
    is_closed: bool = False
    """A promotion has begun, and nothing more may be copied into it."""
    promoted: float | None = None
    """When the promotion ended."""

    @property
    def is_copy(self) -> bool:
        """Only the copier writes to it."""
        return bool(self.copy_of) and self.promoted is None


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


def _new_root(id_: str | None, floor_period: float) -> Root:
    return Root(VERSION, id_ or secrets.token_hex(16), secrets.token_hex(32), floor_period)


async def _ensure(store: Store, new: Root) -> Root:
    if await store.stat(ROOT_KEY) is None:
        with contextlib.suppress(Exists):
            await store.create(ROOT_KEY, msgspec.json.encode(new))
    return await read_root(store)


async def ensure_root(store: Store, floor_period: float = _FLOOR_PERIOD) -> Root:
    return await _ensure(store, _new_root(None, floor_period))


async def ensure_copy_root(store: Store, source: Root) -> Root:
    """A copy has an id of its own, so that it can share a Redis with its source."""
    new = _new_root(None, source.floor_period)
    return await _ensure(store, replace(new, copy_of=source.id, generation=source.generation + 1))


async def write_root(store: Store, root: Root) -> None:
    await store.put(ROOT_KEY, msgspec.json.encode(root))


async def replace_root(store: Store, id_: str | None) -> None:
    await write_root(store, _new_root(id_, _FLOOR_PERIOD))


def check_copies(root: Root, url: str, source: Root, source_url: str) -> None:
    """Raise unless the store at `url` is a copy of the source that has never been written to."""
    if root.id == source.id:
        raise CannotStart(f"{url} is the same store as {source_url}. Copy into an empty place.")
    if root.copy_of != source.id:
        raise CannotStart(f"{url} holds another store, not a copy of {source_url}. Copy into an empty place.")
    if root.is_closed:
        raise CannotStart(
            f"{url} has been promoted, and may have been written to since. Copy into an empty place."
        )


async def check_still_there(store: Store, root: Root) -> None:
    with contextlib.suppress(CannotStart):
        if (await read_root(store)).id == root.id:
            return
    raise store_gone(store.url)
