"""What `scrub` and `rollback` share. They import the service only when run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click
from tqdm import tqdm

from framewell_service.commands.offline import redis_if_given, run_offline
from framewell_service.errors import store_is_copy

if TYPE_CHECKING:
    from framewell_service.maintenance.damage.survey import Survey
    from framewell_service.settings import Settings

T = TypeVar("T")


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
    from framewell_service.maintenance.damage.store_record import repair_store_record
    from framewell_service.maintenance.damage.survey import Survey
    from framewell_service.services import open_offline

    async def run(settings: Settings) -> T:
        async with redis_if_given(redis_url) as redis:
            if mend_record:
                await repair_store_record(settings, redis, mirror, _say)
            async with open_offline(settings, may_write=may_write) as services:
                if may_write and services.root.is_copy:
                    raise click.ClickException(str(store_is_copy()))
                return await work(Survey(services, redis, _say))

    return run_offline(store, run, if_stopped)
