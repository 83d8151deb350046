"""`framewell clip`."""

import json
from datetime import datetime
from typing import Any

import click

from framewell import Client, TimeRange
from framewell.cli.connection import find_flow, with_client
from framewell.cli.past_flows import find_as_of
from framewell.cli.ranges import MOMENT, TIMERANGE, Selection, with_range
from framewell.cli.report import describe_flows, plain
from framewell.model.moments import range_text
from framewell.model.words import counted


@click.command()
@click.argument("name", metavar="FLOW")
@click.argument("extent", metavar="[TR]", type=TIMERANGE, required=False)
@with_range
@click.option("--label", help="The clip's label.")
@click.option(
    "--as-of", type=MOMENT, help="Take the flow as it was then: 2026-03-01T14:03:10, 14:03:10 or -30s."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def clip(
    name: str,
    extent: TimeRange | None,
    selection: Selection,
    label: str | None,
    as_of: datetime | None,
    as_json: bool,
    client: Client,
) -> None:
    """Make a new flow from a range of another, copying no media.

    TR is a timerange such as '[10:0_20:0)'. _ is the whole flow. A clip outlives its origin.
    """
    if (extent is not None) == selection.given:
        raise click.UsageError(
            "Give one range: a timerange (_ is everything), --frames, --timecode, or --from and --to."
        )
    flow = find_as_of(client, name, as_of) if as_of else find_flow(client, name)
    if "deleted" in flow.metadata and (selection.frames or selection.timecode):
        raise click.UsageError(
            "A deleted flow has no frame numbers or timecode. Give a timerange, or undo it."
        )
    made = flow.clip(extent or selection.resolve(flow), label=label, as_of=as_of)
    report = describe_flows(made)
    if as_json:
        click.echo(json.dumps(report))
        return
    for track in report["flows"]:
        kind = track["format"].rpartition(":")[2]
        held = counted(track["frames"], "segment" if _has_whole_segments(client, track) else "frame")
        click.echo(f"{kind}: {held}, {range_text(TimeRange.parse(track['timerange']))}")
    click.echo(f"Flow {made.id}" + (f" ({plain(label)})" if label else ""))


def _has_whole_segments(client: Client, track: dict[str, Any]) -> bool:
    """As a stock TAMS client stores them, with no frame table."""
    first = client.request("GET", f"/flows/{track['id']}/frames?limit=1")
    return bool(first) and first[0]["crc32c"] is None
