"""`framewell undo`."""

import click
import msgspec

from framewell import Client, RestoredFlow
from framewell.cli.connection import with_client
from framewell.cli.past_flows import find_last_to_lose
from framewell.model.words import counted


@click.command()
@click.argument("name", metavar="FLOW")
@click.option("--removal", metavar="ID", help="Undo this one of those that history lists, not the last.")
@click.option(
    "--drop-retention", is_flag=True, help="Also remove the retention tags, which might delete it again."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def undo(name: str, removal: str | None, drop_retention: bool, as_json: bool, client: Client) -> None:
    """Put back what the last removal took: frames, or the whole flow with its tracks.

    Run again, it takes the removal before. Frames that were written since are never replaced. A fix by
    `ingest --replace` counts as a removal, and is swapped back. FLOW may be a deleted flow's id or label.
    """
    flow = find_last_to_lose(client, name, removal)
    undone = flow.undo(removal, drop_retention=drop_retention)
    if as_json:
        click.echo(msgspec.json.encode(undone).decode())
    for one in undone.flows:
        if not as_json:
            _describe(one)
        if one.expired:
            click.echo(
                f"Warning: the tag segment_retention_offset will remove {one.expired:,} of them again. "
                "To keep those, remove the tag. If they have gone by then, undo again.",
                err=True,
            )
    if undone.original and not as_json:
        click.echo("Brought back the original file too")
    if lost := sum(one.lost for one in undone.flows):
        raise click.ClickException(f"{counted(lost, 'frame')} cannot come back: the store lacks the bytes.")


def _describe(flow: RestoredFlow) -> None:
    frames = counted(flow.restored, "frame")
    if flow.revived:
        click.echo(f"Brought back flow {flow.id}" + (f" and its {frames}" if flow.restored else ""))
    else:
        click.echo(f"Put back {frames} in flow {flow.id}")
    if flow.withdrawn:
        click.echo(f"Took out the fix's {counted(flow.withdrawn, 'frame')}")
    if flow.superseded:
        click.echo(f"Left out {counted(flow.superseded, 'frame')}, where others have been written since")
