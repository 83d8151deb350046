"""`framewell tail`."""

import itertools
import json
import sys

import click

from framewell import Client
from framewell.cli.connection import find_flow, main_track, with_client
from framewell.cli.ranges import Selection, with_range
from framewell.cli.report import frame_fields, frame_headings, frame_line
from framewell.sequences.layout import Layout


@click.command()
@click.argument("name", metavar="FLOW")
@with_range
@click.option("--count", type=click.IntRange(1, sys.maxsize), metavar="N", help="Stop after N frames.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each frame, one to a line.")
@with_client
def tail(name: str, selection: Selection, count: int | None, as_json: bool, client: Client) -> None:
    """Print a line for each new frame, until Ctrl-C.

    With a range, such as --from -30s, it begins with the frames that are already there.
    """
    flow = find_flow(client, name)
    track = main_track(flow)
    layout = Layout.of_flow(track)
    with track.follow(selection.resolve(flow) if selection.given else None) as frames:
        click.echo(f"Following flow {track.id}. Ctrl-C stops.", err=True)
        for at, frame in enumerate(itertools.islice(frames, count)):
            fields = frame_fields(layout, frame)
            if at == 0 and not as_json:
                click.echo(frame_headings(fields), err=True)
            click.echo(json.dumps(fields) if as_json else frame_line(fields))
