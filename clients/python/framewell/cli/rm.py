"""`framewell rm`."""

import os
from datetime import UTC, datetime

import click

from framewell import Client, Flow, TimeRange, _editing
from framewell._history import new_removal_id
from framewell.cli.connection import find_flow, with_client
from framewell.cli.ranges import Selection, with_range
from framewell.cli.report import plain
from framewell.files.original import find_original
from framewell.model.moments import local_text, range_text
from framewell.model.words import counted
from framewell.trees.index import is_tree


@click.command()
@click.argument("name", metavar="FLOW")
@with_range
@click.option("--all", "everything", is_flag=True, help="Remove the flow itself, with all its frames.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@with_client
def rm(name: str, selection: Selection, everything: bool, dry_run: bool, client: Client) -> None:
    """Remove the frames wholly inside a range, or a whole flow.

    For a multi flow, this applies to its tracks, and for a tree to its movies and sequences. Clips made
    earlier keep their frames. `framewell undo` puts it all back, until the time that this prints.
    """
    if everything == selection.given:
        raise click.UsageError(
            "Give either a range (--timerange, --frames, --timecode, --from or --to) or --all."
        )
    flow = find_flow(client, name)
    if is_tree(flow) and not everything:
        raise click.UsageError("A tree has no ranges. Give --all, or one of its movies or sequences.")
    if everything:
        until = _remove_flow(flow, dry_run)
    else:
        until = _remove_frames(flow, selection.resolve(flow), dry_run)
    if until and until > datetime.now(UTC):
        click.echo(f"`framewell undo {flow.id}` can put that back until {local_text(until)}.")
    elif until:
        click.echo("The service's grace period is over already, so gc may collect that at any moment.")


def _remove_frames(flow: Flow, timerange: TimeRange, dry_run: bool) -> datetime | None:
    if timerange.is_empty:
        raise click.UsageError(
            "The range is empty, or ends before it starts. Write one such as '[0:0_10:0)'."
        )
    flows = _editing.with_tracks(flow)
    tracks = [one for one in flows if not one.format.endswith(":multi") or one.frame_count()] or flows
    _editing.refuse_read_only(flows)
    start, end = timerange.bounds_ns()
    # Counted before, not by difference: a live flow grows meanwhile.
    counts = [
        sum(start <= info.timestamp.ns <= end - max(info.duration.ns, 1) for info in track.frames(timerange))
        for track in tracks
    ]
    originals = _originals([track for track, count in zip(tracks, counts, strict=True) if count], dry_run)
    until = None if dry_run else _editing.delete(flow, timerange)
    verb = "Would remove" if dry_run else "Removed"
    for track, count in zip(tracks, counts, strict=True):
        click.echo(f"{verb} {counted(count, 'frame')} in {range_text(timerange)} from flow {track.id}")
    for line in originals:
        click.echo(line)
    return until if any(counts) else None


def _remove_flow(flow: Flow, dry_run: bool) -> datetime | None:
    plans, removal = _editing.removal_plan(flow), new_removal_id()
    return min(filter(None, [_remove_planned(*plan, removal, dry_run) for plan in plans]), default=None)


def _remove_planned(doomed: list[Flow], shared: list[Flow], removal: str, dry_run: bool) -> datetime | None:
    for track in shared:
        click.echo(f"{'Would keep' if dry_run else 'Kept'} flow {track.id}, which another flow collects too")
    until, verb = None, "Would remove" if dry_run else "Removed"
    originals = _originals(doomed, dry_run)
    for one in doomed:
        held = counted(frames, "frame") if (frames := one.frame_count()) else None
        held = "index and other files" if is_tree(one) else held
        if not dry_run:
            its_until = _editing.destroy(one, removal)
            until = until or its_until
        click.echo(f"{verb} flow {one.id}" + (f" and its {held}" if held else ""))
    for line in originals:
        click.echo(line)
    return until


def _originals(flows: list[Flow], dry_run: bool) -> list[str]:
    """A line for each ingested file that can no longer be exported once these flows lose frames."""
    return [
        f"{'Would release' if dry_run else 'Released'} the original, {plain(os.fsdecode(one.name))}, "
        "which needs every frame"
        for one in dict.fromkeys(filter(None, map(find_original, flows)))
    ]
