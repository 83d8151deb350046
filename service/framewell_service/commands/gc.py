"""`framewell gc`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

import click
from tqdm import tqdm

from framewell.model.moments import LONGEST_GRACE, local_text
from framewell.model.words import counted
from framewell_service.commands.offline import redis_if_given, redis_option, run_offline, store_option
from framewell_service.errors import StoreFull, store_is_copy

if TYPE_CHECKING:
    from framewell_service.index.connection import Connection
    from framewell_service.maintenance.gc import Report
    from framewell_service.services import Services
    from framewell_service.settings import Settings


@click.command()
@store_option
@redis_option
@click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(min=0),
    help="Keep whatever was in use this recently.  [default: 86400, a day]",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.option("--confirm-repair", is_flag=True, help="Lift the hold that a repair or a rollback put on gc.")
def gc(
    store: str | None, redis: str | None, grace: float | None, dry_run: bool, confirm_repair: bool
) -> None:
    """Apply retention, and reclaim the space that nothing needs.

    It removes unreferenced objects, abandoned uploads and old log entries. It needs no service and no Redis,
    and is safe while the service runs. If it is stopped, the next run goes on from there. `serve` collects
    what has changed every hour, and makes this full pass every week.
    """
    if grace is not None and math.isnan(grace):
        raise click.BadParameter("Give a number of seconds.", param_hint="--grace")

    async def run(settings: Settings) -> None:
        from framewell_service.maintenance.gc_hold import check_not_held, lift_hold
        from framewell_service.services import open_offline

        seconds = settings.gc_grace if grace is None else grace
        async with (
            redis_if_given(redis) as witness,
            open_offline(settings, may_write=not dry_run) as services,
        ):
            if services.root.is_copy:
                raise click.ClickException(f"{store_is_copy()} It gets the deletions of the original's gc.")
            await _describe_mirror(services, seconds)
            if not confirm_repair:
                await check_not_held(services.store)
            elif not dry_run:
                await lift_hold(services.store)
            retain = partial(_retain, settings, witness, seconds, dry_run)
            collect = partial(_collect, services, witness, seconds, dry_run, despite_hold=confirm_repair)
            try:
                await retain()
            except StoreFull:
                # A deletion needs room for its log entry, and collecting may make some.
                await collect()
                await retain()
            if skipped := (await collect()).skipped:
                raise click.ClickException(
                    f"gc skipped {counted(len(skipped), 'log')}, and kept all that might be needed there."
                )

    run_offline(store, run, "gc stopped, and deleted nothing that it was unsure of.")


async def _retain(settings: Settings, redis: Connection | None, grace: float, dry_run: bool) -> None:
    from framewell_service.maintenance.retention import apply_retention
    from framewell_service.services import open_offline

    # Retention is a writer like any other. It needs Redis, or it could fill the place of a lost entry.
    async with open_offline(settings, may_write=not dry_run, redis=redis) as services:
        expired = await apply_retention(services.flows, dry_run=dry_run)
    if expired.flows_deleted or expired.flows_cut:
        click.echo(
            f"Retention {'would delete' if dry_run else 'deleted'} {counted(expired.flows_deleted, 'flow')}, "
            f"and the old frames of {expired.flows_cut:,}."
        )
        if not dry_run:
            click.echo(_how_long_to_undo(grace))


async def _collect(
    services: Services, redis: Connection | None, grace: float, dry_run: bool, *, despite_hold: bool
) -> Report:
    from framewell_service.maintenance.gc import Collector

    with tqdm(unit_scale=True, dynamic_ncols=True, disable=None, delay=0.3, leave=False) as bar:

        def begin_stage(unit: str, total: int | None) -> Callable[[int], object]:
            bar.unit, bar.total = f" {unit}", total
            bar.reset()
            return bar.update

        collector = Collector(services, grace, redis=redis, dry_run=dry_run, progress=begin_stage)
        report = await collector.run(despite_hold=despite_hold)
    _describe(report, dry_run)
    return report


async def _describe_mirror(services: Services, grace: float) -> None:
    from framewell_service.dates import date_time
    from framewell_service.mirror import mirror_to_wait_for

    mirror = await mirror_to_wait_for(services.store, services.settings)
    if mirror and mirror.needs_since() < time.time() - grace:
        click.echo(
            f"Keeping all that was in use after {date_time(mirror.needs_since())}, "
            f"which the mirror {mirror.url} may still lack. FRAMEWELL_MIRROR_MAX_LAG=0 gives that up."
        )


def _describe(report: Report, dry_run: bool) -> None:
    if report.is_resumed:
        click.echo("Went on from where an earlier run had stopped.")
    click.echo(f"{'Would reclaim' if dry_run else 'Reclaimed'} {report}.")
    if report.waiting_bytes:
        click.echo(f"{report.waiting_bytes:,} bytes that no flow uses are still in their grace period.")
    if report.unowned:
        click.echo(f"Kept {counted(report.unowned, 'object')} of flows that the catalogue does not know.")
    for reason in report.skipped.values():
        click.echo(f"Skipped {reason}", err=True)


def _how_long_to_undo(grace: float) -> str:
    if grace <= 0:
        return "With no grace period, that cannot be undone."
    until = datetime.now(UTC) + timedelta(seconds=min(grace, LONGEST_GRACE))
    return f"`framewell undo` can put that back until {local_text(until)}."
