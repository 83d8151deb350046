"""`framewell scrub`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from framewell.cli.progress import progress
from framewell.model.words import counted
from framewell_service.commands.offline import on_store, store_option

if TYPE_CHECKING:
    from framewell_service.maintenance.scrub import Scrubbed
    from framewell_service.services import Services


@click.command()
@store_option
def scrub(store: str | None) -> None:
    """Read every frame from the store and check its CRC.

    It names each damaged or missing frame, and then exits with 1. It changes nothing, needs no service and no
    Redis, and is safe while the service runs.
    """

    async def check(services: Services) -> Scrubbed:
        from framewell_service.maintenance.scrub import Scrubber

        with progress("scrub", None) as bar:
            return await Scrubber(services, bar.write, bar.update).run(
                lambda total: setattr(bar, "total", total)
            )

    found = on_store(store, check, "scrub stopped before the end.")
    click.echo(
        f"Checked {counted(found.frames, 'frame')} ({found.bytes:,} bytes) in {counted(found.flows, 'flow')}."
    )
    if found.without_crc:
        click.echo(
            f"{found.without_crc:,} were registered with no CRC, so only their size and ETag were checked."
        )
    if found.faults:
        raise click.ClickException(f"Faults found: {found.faults:,}.")
    click.echo("No damage found.")
