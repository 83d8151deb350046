"""The parts of one service process, wired together."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator
from functools import partial

from framewell_service.catalogue import Catalogue
from framewell_service.catalogue.reach import Reach
from framewell_service.errors import CannotStart, ServiceError, Unavailable
from framewell_service.first_start import check_has_own_keys, check_may_create, remember_store
from framewell_service.index import Tables
from framewell_service.index.connection import Connection, connect
from framewell_service.keys import ROOT_KEY
from framewell_service.mirror import Mirror
from framewell_service.objects.directory import ObjectDirectory
from framewell_service.objects.mending import Mender
from framewell_service.objects.read_repair import RepairingReader
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.references import References
from framewell_service.objects.restoring import Side
from framewell_service.objects.uploads import Uploads
from framewell_service.objects.urls import ObjectUrls
from framewell_service.objects.writing import ObjectWriter
from framewell_service.pool import Limits, Pool
from framewell_service.remuxing.reading import RemuxingReader
from framewell_service.remuxing.results import Results
from framewell_service.remuxing.tracks import RemuxedTracks
from framewell_service.root import Root, ensure_root, read_root
from framewell_service.settings import MIB, Settings
from framewell_service.store import Store, open_store
from framewell_service.tams.backend import Backend
from framewell_service.tams.deletions import DeletionRequests
from framewell_service.tams.flows import FlowDocuments
from framewell_service.tams.showing import Presenter, Wanted
from framewell_service.timeline.flows import Flows
from framewell_service.timeline.following import Follower
from framewell_service.timeline.idle import wake
from framewell_service.timeline.registering import Registrar
from framewell_service.timeline.rows import frames_in_row
from framewell_service.timeline.single_frames import SingleFrames
from framewell_service.timeline.snapshots import Snapshots
from framewell_service.transfer import Transfer


class Services:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        root: Root,
        redis: Connection | None,
        *,
        may_write: bool = True,
        is_catalogue_behind: bool = False,
        bulk: bool = False,
    ) -> None:
        """With no Redis, tables are read from the store alone. See `Transfer` for `bulk`."""
        self.settings = settings
        self.store = store
        self.root = root
        self.redis = redis
        self.transfer = Transfer(store, settings, bulk=bulk)
        self.pool = Pool(
            Limits(
                settings.decoders, settings.decoder_queue, settings.decoder_memory, settings.decoder_timeout
            )
        )
        self.tables = Tables(store, root, redis, settings, frames_in_row, may_write=may_write)
        self.catalogue = Catalogue(self.tables, is_behind=is_catalogue_behind)
        self.tables.before_flow_commit = partial(wake, self.catalogue)
        self.reader = FrameReader(self.transfer, root.generation, check_etags=settings.check_etags)
        self.mender = Mender(store, self.transfer, self.reader)
        self.writer = ObjectWriter(store, self.transfer)
        references = References(store, self.tables, self.catalogue)
        self.urls = ObjectUrls(store, root.secret, settings.url_lifetime)
        self.uploads = Uploads(store, self.transfer, self.reader, self.urls, settings.part_size)
        self.mirror = Mirror(settings.mirror, settings, store, root) if settings.mirror else None
        # Writes and offline commands must see this store's bytes as they are.
        if self.mirror and redis and not root.is_copy:
            repairing = RepairingReader(self.side, self.mirror, settings, references.to)
            self.reader, references.put_back = repairing, repairing.put_back
        self.follower = Follower(self.reader)
        may_keep = may_write and not root.is_copy
        results = Results(
            store, self.transfer, self.reader, references.to, self.pool, settings.decoders, may_keep
        )
        self.reader = RemuxingReader(self.reader, results, self.transfer)
        self._use(Flows(self.tables, self.catalogue, kept_open=4096 if redis else 1), references, results)
        self.backend = Backend(store, root)
        self.object_directory = ObjectDirectory(self.tables, self.catalogue)
        self._draining = asyncio.Event()

    def _use(self, flows: Flows, references: References, results: Results) -> None:
        """Whatever keeps `flows` or `references` is made here, so that each project has its own."""
        self.reach = flows.reach
        self.flows = flows
        self.references = references
        self.registrar = Registrar(references, self.mender)
        self.single_frames = SingleFrames(flows, self.writer, self.mender)
        self.flow_documents = FlowDocuments(flows)
        self.deletion_requests = DeletionRequests(flows)
        self.snapshots = Snapshots(flows)
        self.remuxed = RemuxedTracks(flows, results)

    def limited_to(self, reach: Reach) -> "Services":
        """For a token with classes. They share all the rest, but find no flow or object outside `reach`."""
        limited, flows = copy.copy(self), self.flows.limited_to(reach)
        limited._use(flows, self.references.limited_to(flows.reaches), self.remuxed.results)
        return limited

    @property
    def draining(self) -> bool:
        return self._draining.is_set()

    def begin_drain(self) -> None:
        self._draining.set()

    @property
    def side(self) -> Side:
        return Side(self.store, self.root, self.transfer)

    async def close(self) -> None:
        self.pool.close()
        self.reader.close()
        await self.tables.close()
        if self.mirror:
            await self.mirror.close()

    def presenter(self, base_url: str, flow_id: str, container: str | None, wanted: Wanted) -> Presenter:
        directory = self.object_directory
        return Presenter(self.backend, directory, self.urls, base_url, flow_id, container or "", wanted)


async def _prepare_start(settings: Settings, redis: Connection | None, store: Store) -> bool:
    """Whether this service will write to the store. A copy can be served with credentials that only read."""
    await check_may_create(settings, redis, store)
    return not (await store.stat(ROOT_KEY) and (await read_root(store)).is_copy)


@contextlib.asynccontextmanager
async def open_services(settings: Settings, *, create: bool = True) -> AsyncIterator[Services]:
    """Without `create`, a place with no store in it is refused."""
    if not create:
        settings = settings.model_copy(update={"create_store": False})
    async with contextlib.AsyncExitStack() as stack:
        redis = None
        if settings.redis:
            redis = await connect(settings.redis.get_secret_value())
            stack.push_async_callback(redis.close)
        store = await open_store(settings, before_writing=partial(_prepare_start, settings, redis))
        stack.push_async_callback(store.close)
        try:
            root = await ensure_root(store)
            if redis:
                # A Redis that fails just now must not stop the service from starting.
                with contextlib.suppress(Unavailable):
                    await check_has_own_keys(redis, store, root)
                    await remember_store(redis, store, root)
        except ServiceError as error:
            raise CannotStart(str(error)) from None
        services = Services(settings, store, root, redis)
        stack.push_async_callback(services.close)
        yield services


@contextlib.asynccontextmanager
async def open_offline(
    settings: Settings, *, may_write: bool = True, redis: Connection | None = None
) -> AsyncIterator[Services]:
    """An existing store with no cache. Without `redis`, every answer comes from the store itself."""
    settings = settings.model_copy(update={"cache_size": 0, "index_cache_size": 16 * MIB})
    async with contextlib.AsyncExitStack() as stack:
        store = await open_store(settings, create=False)
        stack.push_async_callback(store.close)
        services = Services(settings, store, await read_root(store), redis, may_write=may_write, bulk=True)
        stack.push_async_callback(services.close)
        yield services
