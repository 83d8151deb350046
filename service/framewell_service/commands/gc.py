"""`framewell gc`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import click

from framewell.model.words import counted
from framewell_service.commands.offline import on_store, store_option
from framewell_service.errors import StoreFull

if TYPE_CHECKING:
    from framewell_service.services import Services


@click.command()
@store_option
@click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(min=0),
    help="Keep whatever was in use this recently.  [default: 86400, a day]",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.option("--confirm-repair", is_flag=True, help="Lift the hold that a repair or a rollback put on gc.")
def gc(store: str | None, grace: float | None, dry_run: bool, confirm_repair: bool) -> None:
    """Apply retention, and reclaim the space that nothing needs.

    It removes unreferenced objects, abandoned uploads and old log entries. It needs no service and no Redis,
    and is safe while the service runs. `serve` does the same by itself every hour.
    """
    if grace is not None and math.isnan(grace):
        raise click.BadParameter("Give a number of seconds.", param_hint="--grace")

    async def retain(services: Services) -> None:
        from framewell_service.maintenance.retention import apply_retention

        expired = await apply_retention(services.flows, dry_run=dry_run)
        if expired.flows_deleted or expired.flows_cut:
            click.echo(
                f"Retention {'would delete' if dry_run else 'deleted'} "
                f"{counted(expired.flows_deleted, 'flow')}, "
                f"and the old frames of {expired.flows_cut:,}."
            )

    async def collect(services: Services) -> None:
        from framewell_service.maintenance.gc import Collector

        seconds = services.settings.gc_grace if grace is None else grace
        reclaimed = await Collector(services, seconds, dry_run=dry_run).run()
        click.echo(f"{'Would reclaim' if dry_run else 'Reclaimed'} {reclaimed}.")
        if reclaimed.unowned:
            click.echo(
                f"Kept {counted(reclaimed.unowned, 'object')} of flows that the catalogue does not know."
            )

    async def both(services: Services) -> None:
        from framewell_service.maintenance.gc_hold import lift_hold

        if confirm_repair and not dry_run:
            await lift_hold(services.store)
        try:
            await retain(services)
        except StoreFull:
            # A deletion needs room for its log entry, and collecting may make some.
            await collect(services)
            await retain(services)
        await collect(services)

    on_store(store, both, "gc stopped, and deleted nothing that it was unsure of.")
