"""The store that is copied into: making it, refusing a wrong one, and its record of how far it has got."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec

from framewell_service.errors import CannotStart, Conflict, NoFolder, store_gone
from framewell_service.first_start import holds_logs
from framewell_service.index.feed import Cursor
from framewell_service.keys import ROOT_KEY, spread
from framewell_service.log.floor import elapsed
from framewell_service.maintenance.copy.notes import Notes
from framewell_service.root import RootLost, check_copies, ensure_copy_root, read_root
from framewell_service.services import Services
from framewell_service.store import Missing, Store, open_store

TRUSTED_SECONDS = 1.0
"""A copier writes only this soon after it has seen that the target is not promoted."""
_STATE_KEY = spread("copy")


class NotTheCopy(Conflict):
    """Nothing more may be copied into this target."""


class CopyState(msgspec.Struct):
    level_at: float = 0
    """The copy has all that the source had acknowledged by this Unix time, but for what `faults` counts."""
    faults: int = 0
    behind: dict[str, float] = {}
    """The damaged logs, each with a `level_at` of its own. Only a mirror keeps this and `cursor`."""
    cursor: Cursor | None = None
    is_running: bool = False
    """Still set after a run that was killed, which may have left unfinished uploads."""
    swept: float = 0
    """When the last run of the source's `gc` that has been followed here began."""
    next_sweep: float = 0


async def read_state(store: Store) -> CopyState:
    with suppress(Missing, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(await store.get(_STATE_KEY), type=CopyState)
    return CopyState()


class Target:
    def __init__(self, services: Services, source: Services, state: CopyState) -> None:
        self.services = services
        self.store = services.store
        self.state = state
        self.notes = Notes(services)
        self._source = source
        self._confirmed_at = -math.inf
        self._confirming = asyncio.Lock()

    async def confirm(self, within: float = TRUSTED_SECONDS) -> None:
        """Call before each change. Race: the target is promoted, or its disk goes, while a copy runs."""
        # One caller looks a little early, and the others go on meanwhile.
        if self._confirming.locked() and self._confirmed_at >= elapsed() - within:
            return
        since = elapsed() - within * 3 / 4
        async with self._confirming:
            if self._confirmed_at >= since:
                return
            started = elapsed()
            try:
                root = await read_root(self.store)
                check_copies(root, self.store.url, self._source.root, self._source.store.url)
            except RootLost:
                raise store_gone(self.store.url) from None
            except CannotStart as error:
                raise NotTheCopy(str(error)) from None
            if root.id != self.services.root.id:
                raise store_gone(self.store.url)
            self._confirmed_at = started

    async def save_state(self) -> None:
        await self.confirm()
        await self.store.put(_STATE_KEY, msgspec.json.encode(self.state))


def _mirror_gone(url: str) -> CannotStart:
    return CannotStart(
        f"{url} no longer holds the mirror. Check that its disk is mounted. "
        "To start a new mirror in its place, run `framewell copy` once."
    )


@asynccontextmanager
async def open_target(source: Services, url: str, *, may_create: bool = True) -> AsyncIterator[Target]:
    """A place with nothing in it becomes a copy of `source`. Any other must be one already."""

    async def check(store: Store) -> None:
        if await store.stat(ROOT_KEY):
            check_copies(await read_root(store), store.url, source.root, source.store.url)
        elif not may_create:
            raise _mirror_gone(store.url)
        elif await holds_logs(store) and not await store.stat(ROOT_KEY):
            raise CannotStart(
                f"{store.url} holds a store that has lost its record {ROOT_KEY}. Copy into an empty place."
            )

    settings = source.settings.model_copy(update={"store": url, "mirror": None, "s3_public_endpoint": None})
    async with AsyncExitStack() as stack:
        try:
            store = await open_store(settings, make_folder=may_create, before_writing=check)
        except NoFolder:
            raise _mirror_gone(url) from None
        stack.push_async_callback(store.close)
        target = Target(
            Services(settings, store, await ensure_copy_root(store, source.root), None, bulk=True),
            source,
            await read_state(store),
        )
        stack.push_async_callback(target.notes.close)
        await target.confirm()
        await target.notes.load()
        yield target
