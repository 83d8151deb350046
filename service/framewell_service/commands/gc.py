"""`framewell gc`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click
from tqdm import tqdm

from framewell.model.moments import LONGEST_GRACE, local_text
from framewell.model.words import counted
from framewell_service.commands.offline import on_store, store_option
from framewell_service.commands.surveying import redis_option
from framewell_service.errors import StoreFull, store_is_copy

if TYPE_CHECKING:
    from framewell_service.index.connection import Connection
    from framewell_service.maintenance.gc import Report
    from framewell_service.services import Services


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

    async def retain(services: Services, witness: Connection | None) -> None:
        from framewell_service.maintenance.retention import apply_retention
        from framewell_service.services import open_offline

        # Retention is a writer like any other, and must not fill the place of a lost entry either.
        async with open_offline(services.settings, may_write=not dry_run, redis=witness) as writing:
            expired = await apply_retention(writing.flows, dry_run=dry_run)
        if expired.flows_deleted or expired.flows_cut:
            click.echo(
                f"Retention {'would delete' if dry_run else 'deleted'} "
                f"{counted(expired.flows_deleted, 'flow')}, "
                f"and the old frames of {expired.flows_cut:,}."
            )
            if not dry_run:
                click.echo(_how_long_to_undo(services.settings.gc_grace if grace is None else grace))

    async def collect(services: Services, witness: Connection | None) -> Report:
        from framewell_service.maintenance.gc import Collector

        seconds = services.settings.gc_grace if grace is None else grace
        with tqdm(unit_scale=True, dynamic_ncols=True, disable=None, delay=0.3, leave=False) as bar:

            def begin_stage(unit: str, total: int | None) -> Callable[[int], object]:
                bar.unit, bar.total = f" {unit}", total
                bar.reset()
                return bar.update

            collector = Collector(services, seconds, redis=witness, dry_run=dry_run, progress=begin_stage)
            report = await collector.run(despite_hold=confirm_repair)
        _describe(report, dry_run)
        return report

    async def both(services: Services, witness: Connection | None) -> None:
        from framewell_service.maintenance.gc_hold import check_not_held, lift_hold

        if services.root.is_copy:
            raise click.ClickException(f"{store_is_copy()} It gets the deletions of the original's gc.")
        await _describe_mirror(services, services.settings.gc_grace if grace is None else grace)
        if not confirm_repair:
            await check_not_held(services.store)
        elif not dry_run:
            await lift_hold(services.store)
        try:
            await retain(services, witness)
        except StoreFull:
            # A deletion needs room for its log entry, and collecting may make some.
            await collect(services, witness)
            await retain(services, witness)
        if skipped := (await collect(services, witness)).skipped:
            raise click.ClickException(
                f"gc skipped {counted(len(skipped), 'log')}, and kept all that might be needed there."
            )

    async def run(services: Services) -> None:
        from framewell_service.index.connection import connect

        witness = None if redis is None else await connect(redis)
        try:
            await both(services, witness)
        finally:
            if witness:
                await witness.close()

    on_store(store, run, "gc stopped, and deleted nothing that it was unsure of.", may_write=not dry_run)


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
