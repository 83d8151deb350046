"""`framewell history`."""

import click
import msgspec

from framewell import Client, Removal
from framewell.cli.connection import with_client
from framewell.cli.past_flows import find_last_to_lose
from framewell.cli.report import print_table, size_text
from framewell.model.moments import local_text, range_text


@click.command()
@click.argument("name", metavar="FLOW")
@click.option("--limit", type=click.IntRange(1, 1000), default=100, help="How many to list (default 100).")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@with_client
def history(name: str, limit: int, as_json: bool, client: Client) -> None:
    """List what was removed from a flow and its tracks, newest first, and until when it can be undone.

    FLOW may be a deleted flow.
    """
    flow = find_last_to_lose(client, name)
    if as_json:
        listed = client.request("GET", f"/flows/{flow.id}/history", params={"limit": limit})
        click.echo(msgspec.json.encode(listed["removals"]).decode())
    elif removals := flow.history(limit=limit):
        headings = "REMOVAL", "TIME", "BY", "WHAT", "FRAMES", "SIZE", "TIMERANGE", "UNDO UNTIL"
        print_table(headings, map(_row, removals))
        if len(removals) == limit:
            click.echo(f"These are the latest {limit:,}. --limit sets how many are listed.", err=True)
    else:
        click.echo(f"Flow {flow.id} has no removals that can be undone.", err=True)


def _row(removal: Removal) -> tuple[object, ...]:
    took = (
        (removal.frames, size_text(removal.bytes), range_text(removal.timerange))
        if removal.frames
        else (0, None, None)
    )
    until = "undone" if removal.undone else local_text(removal.undo_until)
    return removal.id, local_text(removal.time), removal.by, removal.kind, *took, until
