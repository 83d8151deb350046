"""`framewell snapshot`."""

import json

import click

from framewell import Client, Snapshot
from framewell.cli.connection import with_client
from framewell.cli.report import date_text, plain, print_table, size_text, tag_filter
from framewell.model.words import counted


@click.command()
@click.argument("label", required=False)
@click.option("--tag", "tags", metavar="NAME[=VALUE]", multiple=True, help="Only flows with this tag.")
@click.option("--list", "listing", is_flag=True, help="List the snapshots, or the flows of LABEL.")
@click.option("--remove", is_flag=True, help="Remove it, so that gc can reclaim what only it kept.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_client
def snapshot(
    label: str | None, tags: tuple[str, ...], listing: bool, remove: bool, as_json: bool, client: Client
) -> None:
    """Keep flows as they are now, under LABEL, copying nothing.

    A snapshot has every flow, or those with the tags given, and their tracks. It outlives edits, deletion,
    retention and gc. Its flows have ids of their own, which --list shows, and any command can read them.
    """
    if bool(tags) + listing + remove > 1:
        raise click.UsageError("--tag is for taking a snapshot. Give only one of --tag, --list and --remove.")
    if label is None:
        if not listing:
            raise click.UsageError("Give the snapshot's LABEL, or --list to see those that there are.")
        _list_snapshots(client.snapshots(), as_json)
    elif listing:
        _list_flows(client.snapshot(label), as_json)
    elif remove:
        (removed := client.snapshot(label)).remove()
        said = f"Removed snapshot {plain(label)}. After its grace period, gc reclaims what only it kept."
        click.echo(json.dumps(removed.metadata) if as_json else said)
    else:
        held = client.create_snapshot(label, tags=tag_filter(tags)).metadata
        counts = f"{counted(held['flows'], 'flow')}, {counted(held['frames'], 'frame')}"
        said = f"Took snapshot {plain(label)}: {counts}, {size_text(held['bytes'])}."
        click.echo(json.dumps(held) if as_json else said)


def _when(taken: Snapshot) -> str:
    return date_text(taken.metadata["created"])


def _list_snapshots(snapshots: list[Snapshot], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([one.metadata for one in snapshots]))
    elif not snapshots:
        click.echo("There are no snapshots. `framewell snapshot LABEL` takes one.", err=True)
    else:
        rows = (
            [s.label, _when(s), s.metadata["flows"], s.metadata["frames"], size_text(s.metadata["bytes"])]
            for s in snapshots
        )
        print_table(["LABEL", "CREATED", "FLOWS", "FRAMES", "SIZE"], rows)


def _list_flows(taken: Snapshot, as_json: bool) -> None:
    flows = taken.flows()
    if as_json:
        click.echo(json.dumps([flow.metadata for flow in flows]))
    else:
        rows = ([flow.id, flow.label, flow.format.rpartition(":")[2], flow.original_id] for flow in flows)
        print_table(["ID", "LABEL", "FORMAT", "TAKEN OF"], rows)
