"""What `scrub` and `rollback` share. They import the service only when run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, TypeVar

import click
from tqdm import tqdm

from framewell_service.errors import CannotStart, ServiceError, store_is_copy

if TYPE_CHECKING:
    from framewell_service.maintenance.damage.survey import Survey

T = TypeVar("T")

redis_option = click.option(
    "--redis",
    metavar="URL",
    help="The service's Redis, which can tell that a log's last entries are lost, and may have copies.",
)


def _say(line: str) -> None:
    with tqdm.external_write_mode():
        click.echo(line)


def on_survey(
    store: str | None,
    redis_url: str | None,
    work: Callable[[Survey], Awaitable[T]],
    if_stopped: str,
    *,
    may_write: bool,
    mend_record: bool = False,
    mirror: str | None = None,
) -> T:
    import asyncio

    from framewell_service.index.connection import connect
    from framewell_service.maintenance.damage.store_record import repair_store_record
    from framewell_service.maintenance.damage.survey import Survey
    from framewell_service.services import open_offline
    from framewell_service.serving.configuration import load_settings

    async def run() -> T:
        settings, redis = load_settings({} if store is None else {"store": store}), None
        async with AsyncExitStack() as stack:
            if redis_url is not None:
                redis = await connect(redis_url)
                stack.push_async_callback(redis.close)
            if mend_record:
                await repair_store_record(settings, redis, mirror, _say)
            services = await stack.enter_async_context(open_offline(settings, may_write=may_write))
            if may_write and services.root.is_copy:
                raise click.ClickException(str(store_is_copy()))
            return await work(Survey(services, redis, _say))

    try:
        return asyncio.run(run())
    except CannotStart as error:
        raise click.ClickException(str(error)) from None
    except ServiceError as error:
        raise click.ClickException(f"{if_stopped} {error}") from None
