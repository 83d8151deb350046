"""Picks a back end by its URL, and proves that it keeps the rules before anything relies on it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from framewell_service.errors import CannotStart, ServiceError, StoreFull
from framewell_service.keys import new_probe_key
from framewell_service.settings import Settings
from framewell_service.store.folder import FolderStore
from framewell_service.store.hedged import HedgedStore
from framewell_service.store.observed import ObservedStore
from framewell_service.store.protocol import Exists, Missing, Store

_Check = Callable[[Store], Awaitable[bool | None]]
"""Raises to refuse the store. False means that nothing will be written, so no write is tried."""

_START_TIMEOUT = 20
_S3_OPTIONS = {
    "profile": "the name of an AWS profile",
    "kms_key": "the id, alias or ARN of a KMS key",
    "sse": "a kind of server-side encryption",
}


async def open_store(
    settings: Settings, *, create: bool = True, make_folder: bool = True, before_writing: _Check | None = None
) -> Store:
    """Without `create`, nothing is written, and a folder that does not exist is refused."""
    store = await _connect(settings, create and make_folder)
    try:
        await _admit(store, create, before_writing)
    except BaseException:
        await store.close()
        raise
    return HedgedStore(store) if settings.hedge and store.traits.remote else ObservedStore(store)


async def _connect(settings: Settings, create: bool) -> Store:
    scheme, is_url, rest = settings.store.partition("://")
    if not is_url:
        # Or a slip of the keys would put the frames in a local folder named `s3:`.
        if slip := re.match(r"(s3|rados|file):", settings.store, re.IGNORECASE):
            raise _no_store(slip[0])
        return FolderStore.open(Path(settings.store), create=create)
    scheme = scheme.lower()
    container, _, inside = rest.partition("/")
    if scheme == "file" and container in ("", "localhost"):
        return FolderStore.open(Path("/", unquote(inside)), create=create)
    if "@" in rest and ":" in container:
        raise CannotStart("A store URL takes no password. Use the AWS_* variables, or CEPH_CONF's keyring.")
    # The vendors' clients are slow to import, and one of them is optional.
    if scheme == "s3" and container:
        from framewell_service.store.s3 import S3Store

        path, options = _s3_options(rest)
        bucket, _, prefix = path.partition("/")
        return await S3Store.open(bucket, prefix.strip("/"), settings.s3_public_endpoint, options)
    if scheme == "rados" and container:
        from framewell_service.store.rados import RadosStore

        return await RadosStore.open(container, inside.strip("/"))
    raise _no_store(f"{scheme}://")


def _s3_options(location: str) -> tuple[str, dict[str, str]]:
    """A prefix may hold a question mark, so only the name of an option makes one the start of a query."""
    path, *query = re.split(rf"\?(?=(?:{'|'.join(_S3_OPTIONS)})=)", location, maxsplit=1)
    options = dict(parse_qsl("".join(query), keep_blank_values=True))
    for name, value in options.items():
        if name not in _S3_OPTIONS:
            raise CannotStart(f"An S3 store has no option {name}. It has {', '.join(_S3_OPTIONS)}.")
        if not value:
            raise CannotStart(f"Give ?{name}= {_S3_OPTIONS[name]}, or leave it out.")
    return path, options


def _no_store(start: str) -> CannotStart:
    return CannotStart(
        f"This {start} URL names no store. "
        "Give --store a path, file:///path, s3://bucket/prefix or rados://pool/namespace."
    )


async def _admit(store: Store, write: bool, before_writing: _Check | None) -> None:
    key = new_probe_key()
    try:
        async with asyncio.timeout(_START_TIMEOUT):
            await store.stat(key)
            if before_writing and await before_writing(store) is False:
                return
            if write:
                # A full store still serves reads, and must start so that gc can make room.
                with suppress(StoreFull):
                    await store.prove_checksums()
                    await _prove_put_if_absent(store, key)
    except ServiceError as error:
        raise CannotStart(f"Cannot use {store.url}: {error}") from error
    except TimeoutError:
        raise CannotStart(
            f"{store.url} gave no answer in {_START_TIMEOUT} s. Check that it is up and within reach."
        ) from None


async def _prove_put_if_absent(store: Store, key: str) -> None:
    await _create(store, key, b"first")
    try:
        accepted = await _create(store, key, b"second")
        kept = await store.get(key)
    except Missing:
        raise CannotStart(f"{store.url} cannot read what was just written. Use a consistent store.") from None
    finally:
        # Credentials that may not delete are enough to serve.
        with suppress(ServiceError):
            await store.delete(key)
    if accepted or kept != b"first":
        raise CannotStart(
            f"{store.url} ignores If-None-Match and overwrote an object, so racing writers would lose "
            "frames. Upgrade the server to one with conditional writes."
        )


async def _create(store: Store, key: str, data: bytes) -> bool:
    try:
        await store.create(key, data)
    except Exists:
        return False
    return True
