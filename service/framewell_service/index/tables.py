"""The tables of one store, by the name of their log."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from framewell_service.index.background import Background
from framewell_service.index.committer import BeforeCommit
from framewell_service.index.connection import Connection
from framewell_service.index.damage_reports import DamageReports
from framewell_service.index.feed import Feed, Marker
from framewell_service.index.page_cache import PageCache
from framewell_service.index.redis_tail import RedisTail
from framewell_service.index.replica import Replica, Shared
from framewell_service.index.rows import Weigh
from framewell_service.index.state import Layout
from framewell_service.index.table import Table
from framewell_service.index.tail import SharedTail
from framewell_service.index.transaction import Transaction
from framewell_service.keys import is_flow_log
from framewell_service.log import Log
from framewell_service.root import Root, check_still_there
from framewell_service.settings import Settings
from framewell_service.store import Store

_OWN_TAIL_FACTOR = 32
"""The service's own tables change all over, where a flow grows at its end. A longer tail lets each page
that a fold writes take in more changes."""


class _RecentReplicas(LRUCache[str, Replica]):
    """Bounds the memory that tails take. One that is pushed out is loaded again when it is next needed."""

    def getsizeof(self, value: Replica) -> int:  # type: ignore[override]
        return min(value.memory, int(self.maxsize) // 2)

    def popitem(self) -> tuple[str, Replica]:
        name, replica = super().popitem()
        replica.forget()
        return name, replica


class Tables:
    def __init__(
        self,
        store: Store,
        root: Root,
        redis: Connection | None,
        settings: Settings,
        weigh: Weigh,
        *,
        may_write: bool = True,
    ) -> None:
        """With no Redis, every answer comes from the store itself. See `Layout` for `may_write`."""
        self.store = store
        self._root = root
        self._redis = redis
        self._settings = settings
        self._weigh = weigh
        self.is_copy = root.is_copy
        """Then every commit is refused, and reading writes nothing."""
        self.may_write = may_write and not root.is_copy
        # With the URL in it, a copy of a store can share a Redis with its original.
        self.namespace = hashlib.sha256(f"{root.id} {store.url}".encode()).hexdigest()[:12]
        self.feed = Feed(redis, self.namespace)
        self.damage_reports = DamageReports(redis, self.namespace)
        self.marker = Marker(self.feed)
        self.before_flow_commit: BeforeCommit | None = None
        self._open: WeakValueDictionary[str, Table] = WeakValueDictionary()
        self._pages = PageCache(settings.index_cache_size // 2)
        self._recent = _RecentReplicas(settings.index_cache_size // 2)
        self._background = Background()
        self._shared = Shared(
            self._background,
            asyncio.Semaphore(8),
            settings.tail_idle,
            lambda: check_still_there(store, root),
            lambda replica: self._recent.__setitem__(replica.log.name, replica),
            self.damage_reports.add,
        )

    def open(self, name: str, has_been_written: Callable[[], Awaitable[bool]] | None = None) -> Table:
        """If the log seems empty though `has_been_written` says otherwise, it is damaged."""
        if (table := self._open.get(name)) is None:
            replica = self._recent.get(name) or self._replica(name)
            replica.has_been_written = has_been_written
            table = self._table(replica)
        return table

    def create(self, name: str) -> Table:
        """The table of a name that has never been used."""
        replica = self._replica(name)
        replica.assume_new()
        return self._table(replica)

    def layout(self, name: str) -> Layout:
        settings, log = self._settings, Log(self.store, name, self._root.floor_period)
        tail_size = settings.tail_size * (1 if is_flow_log(name) else _OWN_TAIL_FACTOR)
        return Layout(log, self._pages, self._weigh, settings.tail_entries, tail_size, self.may_write)

    def tail(self, name: str, redis: Connection | None) -> SharedTail:
        if redis is None:
            return SharedTail()
        return RedisTail(redis, f"{self.namespace}:{name}", self._settings.tail_idle)

    async def close(self) -> None:
        await self._background.close()
        await self.marker.close()

    def _table(self, replica: Replica) -> Table:
        table = self._open[replica.log.name] = Table(
            replica, self._background, self.marker, self._before_commit, is_copy=self.is_copy
        )
        return table

    async def _before_commit(self, name: str, transaction: Transaction) -> None:
        if self.before_flow_commit and is_flow_log(name):
            await self.before_flow_commit(name, transaction)

    def _replica(self, name: str) -> Replica:
        return Replica(self.layout(name), self.tail(name, self._redis), self._shared)
