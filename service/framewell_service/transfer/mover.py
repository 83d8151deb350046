"""The one object through which a process uploads and downloads."""

from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from framewell.model.crc import RunningCrc
from framewell_service.settings import Settings
from framewell_service.store import Bytes, FileRange, InflowSource, Stat, Store
from framewell_service.transfer.budget import Budget
from framewell_service.transfer.cache import RangeCache
from framewell_service.transfer.download import Downloader, GetRange, read_local, read_or_open_local
from framewell_service.transfer.relay import relay
from framewell_service.transfer.shared import SharedRanges
from framewell_service.transfer.upload import Uploader, bulk_part_size, part_size


class Transfer:
    def __init__(self, store: Store, settings: Settings, *, bulk: bool = False) -> None:
        """With `bulk`, many objects move and nobody waits for any one, so cost counts before delay."""
        self._bulk = bulk
        self.budget = Budget(settings.max_bytes_in_flight)
        self._store = store
        self._settings = settings
        self._remote = store.traits.remote
        self._cache = RangeCache(store, settings.cache_size, SharedRanges.inherited)

    async def upload(
        self,
        key: str,
        chunks: AsyncIterator[Bytes],
        size: int,
        content_type: str,
        *,
        exclusive: bool = False,
        crc: RunningCrc | None = None,
        source: InflowSource | None = None,
    ) -> Stat:
        """Store exactly `size` bytes. Chunks are not copied, so the caller must not reuse their buffers.

        The object appears only after `chunks` has ended. If it raises, nothing is left in the store.
        `crc` takes in each chunk before the next is asked for. So `chunks` can check it at its end, and the
        sender's checksum and the store's cost one pass between them.
        `source` is where `chunks` come from. Bytes may then pass them by, and only `crc` sees those.
        """
        # Far away it takes many connections to fill the link. Nearby, each part only costs both ends.
        is_near = self._bulk and size > self._settings.part_size and self._store.streams_well
        step = self._store.traits.stripe or (bulk_part_size if is_near else part_size)(size, self._settings)
        uploader = Uploader(
            self._store,
            self._settings,
            self.budget,
            key,
            size,
            step,
            content_type,
            exclusive,
            crc or RunningCrc(),
        )
        stat = await uploader.run(chunks, source)
        self._cache.forget(key)
        return stat

    def read(
        self, key: str, offset: int, length: int, etag: str = "", *, cached: bool = True
    ) -> AsyncGenerator[Bytes]:
        """The range in order, in chunks of at most 1 MiB. Close it when leaving early (`aclosing`).

        An empty range asks nothing of the store.
        """
        if not self._remote:
            return read_local(self._store, self.budget, key, offset, length, etag)
        get = self._source(key, length, etag, cached)

        def in_ranges(start: int, size: int) -> AsyncGenerator[Bytes]:
            return Downloader(get, self._settings, self.budget, start, size).chunks()

        if length > self._settings.part_size and not self._keeps(length, cached) and self._store.streams_well:
            open_stream = partial(self._store.stream, key, offset, length, etag)
            return relay(open_stream, in_ranges, self.budget, offset, length, bulk=self._bulk)
        return in_ranges(offset, length)

    def read_or_open(
        self, key: str, offset: int, length: int, etag: str = ""
    ) -> AsyncGenerator[Bytes | FileRange]:
        """`read`, for a caller that does not look at the bytes, and can send them from an open file."""
        if self._remote:
            return self.read(key, offset, length, etag)
        return read_or_open_local(self._store, self.budget, key, offset, length, etag)

    async def fetch(
        self, key: str, offset: int, length: int, etag: str = "", *, cached: bool = True
    ) -> Bytes:
        """The range in one piece. The caller answers for its memory."""
        if not length:
            return b""
        if not self._remote:
            return await self._store.get(key, offset, length, etag)
        chunks = await self._source(key, length, etag, cached)(offset, length)
        return chunks[0] if len(chunks) == 1 else b"".join(chunks)

    def forget(self, key: str) -> None:
        """Drop what is cached of an object, as when its bytes failed their CRC."""
        self._cache.forget(key)

    def _keeps(self, length: int, cached: bool) -> bool:
        # A few longer reads would push out everything, and memory that is kept is slow to use again.
        return cached and length <= self._cache.limit // 7

    def _source(self, key: str, length: int, etag: str, cached: bool) -> GetRange:
        if self._keeps(length, cached):
            return partial(self._cache.get, key, etag)
        return partial(self._store.get_chunks, key, etag=etag)
