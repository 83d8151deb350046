"""`framewell url`."""

from typing import Any, get_args

import click

from framewell import Client, TimeRange
from framewell._flow import LinkKind
from framewell.cli.connection import find_flow, with_client
from framewell.cli.ranges import TIMERANGE, Selection, with_range


@click.command()
@click.argument("name", metavar="FLOW", required=False)
@click.argument("extent", metavar="[TR]", type=TIMERANGE, required=False)
@with_range
@click.option(
    "--as",
    "kind",
    type=click.Choice(get_args(LinkKind)),
    default="file",
    help="What it opens (default file).",
)
@click.option("--expires", metavar="DURATION", help="How long it lasts, such as 90s, 12h or 7d (default 1d).")
@click.option("--end-all", is_flag=True, help="Make none, and end every link so far. Needs the admin scope.")
@with_client
def url(
    name: str | None,
    extent: TimeRange | None,
    selection: Selection,
    kind: Any,
    expires: str | None,
    end_all: bool,
    client: Client,
) -> None:
    """Print a link to a range, which needs no token.

    It opens that range of the flow and its tracks, and nothing else, until it expires. TR is a timerange such
    as '[10:0_20:0)'. With no range, it is the whole flow.
    """
    if end_all:
        if name is not None or selection.given or expires is not None:
            raise click.UsageError("--end-all ends the links to every flow. Give it alone.")
        client._service.call("DELETE", "/links")
        click.echo("Every link made so far has ended.")
        return
    if name is None:
        raise click.UsageError("Give FLOW, an id or a label.")
    if extent is not None and selection.given:
        raise click.UsageError("Give one range: a timerange, --frames, --timecode, or --from and --to.")
    flow = find_flow(client, name)
    click.echo(flow.url(selection.resolve(flow) if extent is None else extent, kind=kind, expires=expires))
