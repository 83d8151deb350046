"""`framewell copy`. It imports the service only when run, so that `framewell --help` stays quick."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
from tqdm import tqdm

from framewell.model.words import counted
from framewell_service.commands.offline import on_store

if TYPE_CHECKING:
    from framewell_service.maintenance.copy.rounds import Tally
    from framewell_service.services import Services


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
def copy(source: str, target: str) -> None:
    """Copy a store, to back it up or to move it. Run it again to bring the copy up to date.

    FROM and TO are each a folder, s3://bucket/prefix or rados://pool/namespace. Add ?profile=NAME to an S3
    store that has an endpoint or keys of its own. TO must be empty, or an earlier copy of FROM.

    FROM may be in use, and is only read. Every byte is checked, and what is damaged is named and left out.
    If it is stopped, the next run goes on from there. `serve` serves TO read-only, until --promote.
    """
    if not (source and target):
        raise click.UsageError("FROM and TO must each name a store.")

    def say(line: str) -> None:
        with tqdm.external_write_mode():
            click.echo(line, err=True)

    async def run(services: Services) -> tuple[Tally, int]:
        from framewell_service.maintenance.copy.once import copy_once

        with tqdm(unit="B", unit_scale=True, dynamic_ncols=True, disable=None, delay=0.3, leave=False) as bar:

            def show(tally: Tally, size: int) -> None:
                bar.set_postfix_str(f"{counted(tally.objects, 'object')}, flow {tally.flows:,}", False)
                bar.update(size)

            return await copy_once(services, target, say, show)

    tally, faults = on_store(source, run, "The copy stopped. Run it again to go on.", may_write=False)
    click.echo(
        f"Copied {counted(tally.objects, 'object')} ({tally.bytes:,} bytes) and {tally.entries:,} log "
        f"{'entry' if tally.entries == 1 else 'entries'}, of {counted(tally.flows, 'flow')}."
    )
    if tally.deleted:
        click.echo(f"Deleted {counted(tally.deleted, 'object')} that gc has reclaimed in the source.")
    if faults:
        raise click.ClickException(
            f"Found {counted(faults, 'fault')}, and copied the rest. "
            "`framewell scrub` on FROM names the frames. Mend them, then copy again."
        )
