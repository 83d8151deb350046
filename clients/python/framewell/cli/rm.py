"""`framewell rm`."""

import click

from framewell import Client, Flow, TimeRange
from framewell._editing import refuse_read_only
from framewell.cli.connection import find_flow, with_client
from framewell.cli.ranges import Selection, with_range
from framewell.model.words import counted


@click.command()
@click.argument("name", metavar="FLOW")
@with_range
@click.option("--all", "everything", is_flag=True, help="Remove the flow itself, with all its frames.")
@with_client
def rm(name: str, selection: Selection, everything: bool, client: Client) -> None:
    """Remove the frames wholly inside a range, or a whole flow.

    For a multi flow, this applies to its tracks. Clips made earlier keep their frames.
    """
    if everything == selection.given:
        raise click.UsageError("Give either a range (--timerange, --frames or --timecode) or --all.")
    flow = find_flow(client, name)
    tracks = flow.tracks()
    if everything:
        _remove_flow(flow, [track for track in tracks if track != flow])
    else:
        _remove_frames(tracks, selection.resolve(flow))


def _remove_frames(tracks: list[Flow], timerange: TimeRange) -> None:
    if timerange.is_empty:
        raise click.UsageError(
            "The range is empty, or ends before it starts. Write one such as '[0:0_10:0)'."
        )
    refuse_read_only(tracks)
    start, end = timerange.bounds_ns()
    for track in tracks:
        # Counted before, not by difference: a live flow grows meanwhile.
        inside = sum(
            start <= info.timestamp.ns <= end - max(info.duration.ns, 1) for info in track.frames(timerange)
        )
        track.delete(timerange)
        click.echo(f"Removed {counted(inside, 'frame')} in {timerange} from flow {track.id}")


def _remove_flow(flow: Flow, tracks: list[Flow]) -> None:
    shared = [track for track in tracks if set(track.metadata.get("collected_by") or ()) - {flow.id}]
    doomed = [*(track for track in tracks if track not in shared), flow]
    refuse_read_only(doomed)
    for track in shared:
        click.echo(f"Kept flow {track.id}, which another flow collects too")
    for one in doomed:
        frames = one.frame_count()
        one.destroy()
        click.echo(f"Removed flow {one.id}" + (f" and its {counted(frames, 'frame')}" if frames else ""))
