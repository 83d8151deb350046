"""A store in a Ceph pool, through python-rados.

A small object is one RADOS object. A large one is stripes named `KEY~UPLOAD~N` and, written last, an empty
head under its own key whose extended attribute names them. A replaced object's old stripes are left for gc.

python-rados can send no checksum of ours. Ceph's own protocol checks each message, and sends it again.
"""

import asyncio
import errno
import logging
import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from framewell.model.stripes import LAYOUT_ATTRIBUTE, STRIPE, Layout, ceph_user
from framewell_service.errors import CannotStart, StoreFull, Unavailable
from framewell_service.store.body import Body, Bytes
from framewell_service.store.protocol import (
    KEY,
    OCTETS,
    Changed,
    Exists,
    Missing,
    Stat,
    Store,
    Traits,
    Unfinished,
    Upload,
    checked,
)
from framewell_service.store.stripes import decode_layout, pieces

try:
    import rados
except ImportError as error:
    raise CannotStart(
        "A rados:// store needs Ceph's Python module, which is not on PyPI. Install python3-rados (apt or "
        "dnf), and run Framewell in a virtual environment made with --system-site-packages."
    ) from error

T = TypeVar("T")
_logger = logging.getLogger(__name__)

OPERATION_SECONDS = 15
_CONNECT_SECONDS = 8
_THREADS = 64
_STRIPE_NAME = re.compile(rf"({KEY.pattern})~([0-9a-f]{{16}}-[0-9]+)~[0-9]+")
_FIRST_READ = 64 << 10
_PAGE = 1000
# librados's FULL_TRY: on a full pool, fail a write instead of waiting for room, and let a delete through.
_EVEN_IF_FULL = 64


class RadosStore(Store):
    signer = None
    traits = Traits(remote=True, stripe=STRIPE)

    def __init__(self, url: str, cluster: Any, pool: Any, is_erasure_coded: bool) -> None:
        self._is_erasure_coded = is_erasure_coded
        self._url = url
        self._cluster = cluster
        self._pool = pool
        self._threads = ThreadPoolExecutor(_THREADS, "rados")

    @classmethod
    async def open(cls, pool: str, namespace: str) -> "RadosStore":
        url = f"rados://{pool}/{namespace}".rstrip("/")
        return cls(url, *await asyncio.to_thread(_connect, url, pool, namespace))

    @property
    def url(self) -> str:
        return self._url

    async def _in_thread(self, job: Callable[..., T], *args: object) -> T:
        try:
            # librados times each operation out. This also bounds the wait for a thread.
            async with asyncio.timeout(2 * OPERATION_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, job, *args)
        except (rados.TimedOut, TimeoutError) as error:
            raise Unavailable("Ceph gave no answer in time. Retry later, and check `ceph status`.") from error
        except rados.Error as error:
            number = abs(getattr(error, "errno", None) or errno.EIO)
            if number in (errno.ENOSPC, errno.EDQUOT):
                raise StoreFull("The Ceph pool is full. Free some space or raise its quota.") from error
            raise Unavailable(
                f"Ceph refused ({os.strerror(number)}). Check `ceph status` and the client's capabilities."
            ) from error

    def _apply(self, operation: Any, name: str) -> None:
        # With no time given, python-rados dates the object 1970, and gc would take it for abandoned.
        self._pool.operate_write_op(operation, name, mtime=int(time.time()), flags=_EVEN_IF_FULL)

    def _create(
        self, key: str, chunks: Sequence[Bytes], exclusive: bool, layout: Layout | None = None
    ) -> None:
        with rados.WriteOpCtx() as operation:
            if exclusive:
                operation.new(rados.LIBRADOS_CREATE_EXCLUSIVE)
            operation.write_full(b"".join(chunks))
            if layout is not None:
                operation.set_xattr(LAYOUT_ATTRIBUTE, layout.encode())
            elif not exclusive:
                # It may replace a head. Removing an attribute that is absent would fail the whole write.
                operation.set_xattr(LAYOUT_ATTRIBUTE, b"")
                operation.rm_xattr(LAYOUT_ATTRIBUTE)
            try:
                self._apply(operation, checked(key))
            except rados.ObjectExists:
                raise Exists(key) from None

    def _write(self, name: str, offset: int, chunks: Sequence[Bytes]) -> None:
        with rados.WriteOpCtx() as operation:
            operation.write(b"".join(chunks), offset)
            self._apply(operation, name)

    def _rewrite(self, name: str, offset: int, chunks: Sequence[Bytes]) -> None:
        """An erasure-coded pool refuses a write into part of an object, unless it is an aligned append."""
        data, stripe = b"".join(chunks), bytearray()
        with suppress(rados.ObjectNotFound):
            stripe += self._pool.read(name, STRIPE)
        stripe = stripe.ljust(offset, b"\0")
        stripe[offset : offset + len(data)] = data
        with rados.WriteOpCtx() as operation:
            operation.write_full(bytes(stripe))
            self._apply(operation, name)

    def _remove(self, name: str) -> None:
        with rados.WriteOpCtx() as operation, suppress(rados.ObjectNotFound):
            operation.remove()
            self._apply(operation, name)

    def _layout(self, key: str) -> Layout | None:
        """None for an object in one piece."""
        try:
            return decode_layout(key, self._pool.get_xattr(checked(key), LAYOUT_ATTRIBUTE))
        except rados.NoData:
            return None
        except rados.ObjectNotFound:
            raise Missing(key) from None

    async def prove_checksums(self) -> None:
        if self._cluster.conf_get("ms_crc_data") != "true":
            _logger.warning("Ceph has ms_crc_data off, so it may store bytes damaged on the way. Turn it on.")

    async def put_body(self, key: str, body: Body, content_type: str, *, exclusive: bool) -> Stat:
        if body.size <= STRIPE:
            await self._in_thread(self._create, key, tuple(body.chunks), exclusive)
            return Stat(key, body.size, "", time.time())
        upload = await self.begin(key, body.size, content_type, exclusive=exclusive)
        try:
            await upload.put_part(1, 0, body)
            return await upload.finish()
        except Exception:
            with suppress(Unavailable):
                await upload.abort()
            raise

    async def create(self, key: str, data: Bytes) -> None:
        await self.put_body(key, Body(data), OCTETS, exclusive=True)

    async def begin(self, key: str, size: int, content_type: str, *, exclusive: bool) -> Upload:
        return _StripedUpload(self, Layout(checked(key), secrets.token_hex(8), size), exclusive)

    def _read(self, key: str, offset: int, length: int | None) -> Sequence[bytes]:
        try:
            if length is None:
                first: bytes = self._pool.read(checked(key), _FIRST_READ, offset)
                if 0 < len(first) < _FIRST_READ:
                    return [first]
            if not length:
                found = self._stat(key)
                if found is None:
                    raise Missing(key)
                if found.size < offset:
                    raise Changed(key)
                if length == 0 or found.size == offset:
                    return []
                length = found.size - offset
            if offset + length <= STRIPE:
                data: bytes = self._pool.read(checked(key), length, offset)
                if len(data) == length:
                    return [data]
            layout = self._layout(key)
            if layout is None or offset + length > layout.size:
                raise Changed(key)
            chunks = [self._pool.read(name, size, at) for name, at, size in layout.locate(offset, length)]
        except rados.ObjectNotFound:
            raise Missing(key) from None
        if sum(map(len, chunks)) != length:
            raise Changed(key)
        return chunks

    async def get(self, key: str, offset: int = 0, length: int | None = None, etag: str = "") -> bytes:
        return b"".join(await self._in_thread(self._read, key, offset, length))

    async def get_chunks(self, key: str, offset: int, length: int, etag: str = "") -> Sequence[bytes]:
        return await self._in_thread(self._read, key, offset, length)

    def _stat(self, key: str) -> Stat | None:
        try:
            size, modified = self._pool.stat(checked(key))
            layout = None if size else self._layout(key)
        except (rados.ObjectNotFound, Missing):
            return None
        return Stat(key, layout.size if layout else size, "", time.mktime(modified))

    async def stat(self, key: str) -> Stat | None:
        return await self._in_thread(self._stat, key)

    async def settle(self, key: str) -> None:
        """What RADOS shows is already durable."""

    async def delete(self, key: str) -> None:
        with suppress(Missing):
            layout = await self._in_thread(self._layout, key)
            # The head goes first: stripes with no head are found as unfinished, and cannot be misread.
            await self._in_thread(self._remove, key)
            if layout is not None:
                await self._remove_stripes(layout)

    async def _remove_stripes(self, layout: Layout) -> None:
        for name, _, _ in layout.locate(0, layout.size):
            await self._in_thread(self._remove, name)

    async def _scan(self, look: Callable[[str], T | None]) -> AsyncIterator[T]:
        names: Iterator[str] = (found.key for found in await self._in_thread(self._pool.list_objects))
        while page := await self._in_thread(tuple, islice(names, _PAGE)):
            for start in range(0, len(page), 16):
                looks = [self._in_thread(look, name) for name in page[start : start + 16]]
                for result in await asyncio.gather(*looks):
                    if result is not None:
                        yield result

    def list(self) -> AsyncIterator[Stat]:
        return self._scan(lambda name: self._stat(name) if KEY.fullmatch(name) else None)

    def _is_finished(self, key: str, upload_id: str) -> bool:
        with suppress(Missing):
            layout = self._layout(key)
            return layout is not None and layout.upload_id == upload_id
        return False

    def _orphan(self, name: str) -> Unfinished | None:
        match = _STRIPE_NAME.fullmatch(name)
        if match and not self._is_finished(match[1], match[2]):
            with suppress(rados.ObjectNotFound):
                return Unfinished(match[1], match[2], time.mktime(self._pool.stat(name)[1]))
        return None

    async def list_unfinished(self) -> AsyncIterator[Unfinished]:
        seen = set()
        async for upload in self._scan(self._orphan):
            if (upload.key, upload.upload_id) not in seen:
                seen.add((upload.key, upload.upload_id))
                yield upload

    async def abort(self, upload: Unfinished) -> None:
        if not await self._in_thread(self._is_finished, upload.key, upload.upload_id):
            await self._remove_stripes(Layout.of_upload(upload.key, upload.upload_id))

    async def close(self) -> None:
        def shut_down() -> None:
            self._threads.shutdown(cancel_futures=True)
            self._pool.close()
            self._cluster.shutdown()

        await asyncio.to_thread(shut_down)


class _StripedUpload:
    def __init__(self, store: RadosStore, layout: Layout, exclusive: bool) -> None:
        self._store = store
        self._exclusive = exclusive
        self._layout = layout
        self._head_may_land = False
        self._rewriting = asyncio.Lock()

    async def put_part(self, number: int, offset: int, body: Body) -> None:
        places = tuple(self._layout.locate(offset, body.size))
        cuts = pieces(body.chunks, [size for _, _, size in places])
        store = self._store
        for (name, at, size), chunks in zip(places, cuts, strict=True):
            offset += size
            is_whole_stripe = at == 0 and (size == STRIPE or offset == self._layout.size)
            if is_whole_stripe or not store._is_erasure_coded:
                await store._in_thread(store._write, name, at, chunks)
            else:
                async with self._rewriting:
                    await store._in_thread(store._rewrite, name, at, chunks)

    async def finish(self) -> Stat:
        self._head_may_land = True
        try:
            await self._store._in_thread(self._write_head)
        except (Exists, StoreFull):
            self._head_may_land = False
            raise
        return Stat(self._layout.key, self._layout.size, "", time.time())

    def _write_head(self) -> None:
        # gc may have taken a very slow upload for abandoned. It removes the first stripe first.
        first, _, _ = next(self._layout.locate(0, self._layout.size))
        try:
            self._store._pool.stat(first)
        except rados.ObjectNotFound:
            self._head_may_land = False
            raise Unavailable("This upload outlasted gc's grace period. Send it again.") from None
        self._store._create(self._layout.key, (), self._exclusive, self._layout)

    async def abort(self) -> None:
        # A head whose write timed out can still appear, and must then have its stripes. gc decides later.
        if not self._head_may_land:
            await self._store._remove_stripes(self._layout)


def _connect(url: str, pool_name: str, namespace: str) -> tuple[Any, Any, bool]:
    limits = {
        "client_mount_timeout": str(_CONNECT_SECONDS),
        "rados_mon_op_timeout": str(_CONNECT_SECONDS),
        "rados_osd_op_timeout": str(OPERATION_SECONDS),
    }
    user = ceph_user(os.getenv("CEPH_ARGS", ""))
    cluster = None
    try:
        cluster = rados.Rados(rados_id=user, conffile=os.getenv("CEPH_CONF", ""), conf=limits)
        cluster.conf_parse_env()
        cluster.connect()
        pool = cluster.open_ioctx(pool_name)
        pool.set_namespace(namespace)
        is_erasure_coded = bool(pool.alignment())
    except rados.Error as error:
        if cluster is None:
            problem = "Cannot read Ceph's configuration. Set CEPH_CONF to your ceph.conf."
        elif cluster.state == "connected":
            problem = "There is no such pool. Create it, or correct --store."
        else:
            number = abs(getattr(error, "errno", None) or errno.EIO)
            cause = os.strerror(number)
            problem = f"Cannot connect to Ceph ({cause}). Check mon_host and the keyring in CEPH_CONF."
            if number == errno.EIO:  # What librados says of a keyring that it cannot parse.
                problem += " An aes256k key needs librados 19.2.6, 20.2.4 or later."
        if cluster is not None:
            cluster.shutdown()
        raise CannotStart(f"Cannot use {url}: {problem}") from error
    return cluster, pool, is_erasure_coded
