"""`framewell conform`."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import click
from tqdm import tqdm

from framewell import Client, Flow
from framewell.cli.connection import find_flow, with_client
from framewell.cli.ranges import RATE
from framewell.cli.report import describe_flows, plain
from framewell.media import conform as conforming
from framewell.model.words import counted


@click.command()
@click.argument("path", metavar="EDIT", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--label", required=True, help="The new flow's label.")
@click.option("--rate", type=RATE, help="An EDL's frame rate (default: its sources').")
@click.option(
    "--source",
    "choices",
    metavar="NAME=FLOW",
    multiple=True,
    help="Take the events with this reel, clip name or number from FLOW.",
)
@click.option("--dry-run", is_flag=True, help="Find every source, and make nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def conform(
    path: Path,
    label: str,
    rate: Fraction | None,
    choices: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    client: Client,
) -> None:
    """Make a flow from an edit of cuts: a CMX 3600 EDL or an .otio file.

    Sources are found by reel or name, and timecode. No media is copied but the sound at a cut. If any event
    cannot be placed, each is named and nothing is made.
    """
    sources: dict[str, list[Flow]] = {}
    for name, _, flow in (choice.partition("=") for choice in choices):
        if not name or not flow:
            raise click.UsageError("Write --source NAME=FLOW, such as --source A001=interview.")
        sources.setdefault(name, []).append(find_flow(client, flow))
    with (
        _sigterm_as_ctrl_c(),
        tqdm(desc="Conforming", unit=" cuts", disable=None, leave=False, delay=1) as bar,
    ):

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        result = conforming.conform(
            client, path, label=label, rate=rate, sources=sources, dry_run=dry_run, progress=show
        )
    for note in result.notes:
        click.echo(plain(note), err=True)
    report = describe_flows(result.flow) if result.flow else {"id": None, "flows": []}
    if as_json:
        click.echo(json.dumps(report | {"events": result.events}))
        return
    events = f"{counted(result.events, 'event')} at {result.rate} frames a second, from {result.timecode}"
    click.echo(f"Placed {events}" if result.flow else f"Would place {events}")
    for track in report["flows"]:
        kind = track["format"].rpartition(":")[2]
        click.echo(f"{kind}: {counted(track['frames'], 'frame')}, {track['timerange']}")
    if result.flow:
        click.echo(f"Flow {result.flow.id} ({plain(label)})")


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """So that what was begun is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
