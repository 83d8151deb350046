"""What the commands that work straight on a store share. They import the service only when run."""

from __future__ import annotations

import gc
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from framewell_service.errors import CannotStart, ServiceError

if TYPE_CHECKING:
    from framewell_service.services import Services

T = TypeVar("T")

store_option = click.option(
    "--store",
    metavar="URL",
    help="A folder, s3://bucket/prefix or rados://pool/namespace.  [default: ./framewell-data]",
)


def on_store(
    store: str | None, work: Callable[[Services], Awaitable[T]], if_stopped: str, *, may_write: bool = True
) -> T:
    # What is loaded at the start lives to the end, and collecting over it would take a quarter of the start.
    gc.disable()
    import uvloop

    from framewell_service.allocator import keep_freed_memory
    from framewell_service.services import open_offline
    from framewell_service.serving.configuration import load_settings

    async def run() -> T:
        settings = load_settings({} if store is None else {"store": store})
        async with open_offline(settings, may_write=may_write) as services:
            gc.freeze()
            gc.enable()
            return await work(services)

    keep_freed_memory()
    try:
        return uvloop.run(run())
    except CannotStart as error:
        raise click.ClickException(str(error)) from None
    except ServiceError as error:
        raise click.ClickException(f"{if_stopped} {error}") from None
    finally:
        gc.enable()
