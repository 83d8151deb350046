"""`framewell rollback`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from framewell.model.words import counted
from framewell_service.commands.offline import redis_option, store_option
from framewell_service.commands.surveying import on_survey

if TYPE_CHECKING:
    from framewell_service.maintenance.damage.survey import Survey


@click.command()
@click.argument("flows", metavar="[FLOW]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every flow that a repair cannot mend.")
@click.option("--dry-run", is_flag=True, help="Say what would be given up, and change nothing.")
@store_option
@redis_option
def rollback(
    flows: tuple[str, ...], every: bool, dry_run: bool, store: str | None, redis: str | None
) -> None:
    """Put a damaged flow back in use, giving up what its log has lost.

    The flow, or each damaged track of it, goes back to the last entry before the damage. Try a backup and
    `scrub --repair` first. No media is deleted, and gc is held until you confirm. The service may run on.
    """
    if bool(flows) == every:
        raise click.UsageError("Give either a flow's id or label, or --all.")

    async def run(survey: Survey) -> int:
        from framewell_service.maintenance.damage.rollback import roll_back

        return await roll_back(survey, flows, dry_run=dry_run)

    if not (count := on_survey(store, redis, run, "Stopped.", may_write=not dry_run)):
        unasked = "" if redis else " If only Redis knows of later entries, give --redis."
        click.echo(f"No flow needs a rollback.{unasked}")
    elif not dry_run:
        click.echo(
            f"Rolled back {counted(count, 'flow')}. gc is held, so the media that was given up stays. "
            "Once you have all that you need, run `framewell gc --confirm-repair`."
        )
