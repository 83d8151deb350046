"""What the commands that work straight on a store share. They import the service only when run."""

from __future__ import annotations

import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import click

from framewell_service.errors import CannotStart, ServiceError

if TYPE_CHECKING:
    from framewell_service.index.connection import Connection
    from framewell_service.services import Services
    from framewell_service.settings import Settings

T = TypeVar("T")

store_option = click.option(
    "--store",
    metavar="URL",
    help="A folder, s3://bucket/prefix or rados://pool/namespace.  [default: ./framewell-data]",
)
redis_option = click.option(
    "--redis",
    metavar="URL",
    help="The service's Redis, which can tell that a log's last entries are lost, and may have copies.",
)


def run_offline(store: str | None, work: Callable[[Settings], Awaitable[T]], if_stopped: str) -> T:
    """Run `work` with the settings for `store`, and turn the service's errors into the command's."""
    import uvloop

    from framewell_service.allocator import keep_freed_memory
    from framewell_service.serving.configuration import load_settings

    async def run() -> T:
        return await work(load_settings({} if store is None else {"store": store}))

    keep_freed_memory()
    try:
        return uvloop.run(run())
    except CannotStart as error:
        raise click.ClickException(str(error)) from None
    except ServiceError as error:
        raise click.ClickException(f"{if_stopped} {error}") from None


def on_store(
    store: str | None, work: Callable[[Services], Awaitable[T]], if_stopped: str, *, may_write: bool = True
) -> T:
    async def run(settings: Settings) -> T:
        async with open_offline(settings, may_write=may_write) as services:
            gc.freeze()
            gc.enable()
            return await work(services)

    # What is loaded at the start lives to the end, and collecting over it would take a quarter of the start.
    gc.disable()
    try:
        from framewell_service.services import open_offline

        return run_offline(store, run, if_stopped)
    finally:
        gc.enable()


@asynccontextmanager
async def redis_if_given(url: str | None) -> AsyncIterator[Connection | None]:
    from framewell_service.index.connection import connect

    redis = None if url is None else await connect(url)
    try:
        yield redis
    finally:
        if redis:
            await redis.close()
