"""`framewell get`."""

import sys
from pathlib import Path
from typing import Any

import click

from framewell import Client, Flow, FrameNotFound
from framewell._flow import tracks_at
from framewell.cli.connection import find_flow, first_video, with_client
from framewell.cli.ranges import resolve_time
from framewell.media.tracks import media_tracks
from framewell.model.containers import is_media_file
from framewell.sequences.formats import picture_type


@click.command()
@click.argument("name", metavar="FLOW")
@click.argument("time", metavar="TS")
@click.option("-o", "--output", metavar="FILE", default="-", help="Where to write (default standard output).")
@click.option(
    "--match",
    type=click.Choice(["exact", "before", "after", "nearest"]),
    help="Choose by start time, not the frame that covers TS.",
)
@click.option(
    "--square-pixels", is_flag=True, help="Stretch an anamorphic picture, for viewers that ignore its ratio."
)
@with_client
def get(name: str, time: str, output: str, match: Any, square_pixels: bool, client: Client) -> None:
    """Fetch one frame.

    TS is a timestamp such as 10:40000000, a frame number such as 1001, a timecode, or for a recording a time
    such as 14:03:10 or -30s. The frame's bytes are written as stored. If FILE names another kind of picture,
    such as frame.png, the frame is decoded.
    """
    if not output:
        raise click.UsageError("FILE is empty.")
    if output == "-" and sys.stdout.isatty():
        raise click.UsageError("A frame is binary. Give -o FILE, or redirect the output.")
    flow = find_flow(client, name)
    timestamp = resolve_time(flow, time)
    if square_pixels and not picture_type(output):
        raise click.UsageError("--square-pixels needs a picture to write, such as -o frame.png.")
    if picture_type(output):
        tracks = media_tracks(flow, trust_tags=False)
    else:
        tracks = [flow] if is_media_file(flow.metadata.get("container")) else flow.tracks()
    [track] = tracks_at([one for one in tracks if one.format == first_video(tracks).format], [timestamp])
    if square_pixels or _needs_decoding(track, output):
        from framewell.media.pictures import save_picture  # PyAV is slow to import.

        if match:
            [info] = track.lookup([timestamp], match=match)
            if info is None:
                raise FrameNotFound(f"Flow {track.id} has no frame at {timestamp} (match={match}).")
            timestamp = info.timestamp
        save_picture(track.picture(timestamp), Path(output), square_pixels=square_pixels)
        return
    data = track.get(timestamp, match=match).data
    if output == "-":
        sys.stdout.buffer.write(data)
    else:
        Path(output).write_bytes(data)


def _needs_decoding(flow: Flow, output: str) -> bool:
    """A flow that does not say what its frames are gives them as they are, under any name."""
    wanted, codec = picture_type(output), str(flow.metadata.get("codec"))
    return wanted is not None and wanted != codec and codec.startswith(("video/", "image/", "audio/"))
