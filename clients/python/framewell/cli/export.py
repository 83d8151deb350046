"""`framewell export`."""

import os
import sys
from datetime import datetime
from pathlib import Path

import click
from tqdm import tqdm

from framewell import Client, Flow
from framewell.cli.connection import find_flow, with_client
from framewell.cli.progress import progress
from framewell.cli.ranges import MOMENT, Selection, with_range
from framewell.cli.report import note, plain, size_text
from framewell.cli.trees import export_tree
from framewell.files.original import checked, describe_original, read_original
from framewell.files.saving import Saver, is_plain_name, sync_folder
from framewell.model.words import counted
from framewell.sequences.export import is_sequence, plan_export
from framewell.sequences.formats import picture_type
from framewell.sequences.names import Pattern
from framewell.sequences.scan import some
from framewell.trees.index import is_tree


@click.command()
@click.argument("name", metavar="FLOW")
@click.argument("out")
@with_range
@click.option("--original", is_flag=True, help="Give back what was ingested, byte for byte.")
@click.option("--as-of", type=MOMENT, help="Give back a tree as the ingests up to that time left it.")
@click.option(
    "--container",
    type=click.Choice(["mp4", "mov", "wav"]),
    help="What to write to a pipe. By default, one that holds the codecs.",
)
@click.option("--force", is_flag=True, help="Overwrite files that hold other bytes.")
@with_client
def export(
    name: str,
    out: str,
    selection: Selection,
    original: bool,
    as_of: datetime | None,
    container: str | None,
    force: bool,
    client: Client,
) -> None:
    """Write a flow out as an image sequence or a media file.

    OUT is a folder, which gets the names that were ingested; a pattern such as shot.%04d.dpx or
    shot.####.dpx; or a media file such as cut.mov. Nothing is re-encoded. For a tree, OUT is a folder.
    - writes a media file to a pipe.
    """
    if not out:
        raise click.UsageError("OUT is empty.")
    if original and selection.given:
        raise click.UsageError("An original is whole. Leave out either the range or --original.")
    if container and (out != "-" or original):
        raise click.UsageError("--container is for a range sent to a pipe. A file's name gives its own.")
    flow = find_flow(client, name)
    if out == "-" and not as_of:
        _pipe(flow, selection, original, container)
        return
    if out == "-":
        raise click.UsageError("--as-of is for a tree, which cannot go to a pipe.")
    path = Path(out)
    if is_tree(flow):
        if selection.given:
            raise click.UsageError("A tree has no ranges. Give one of its movies or sequences.")
        export_tree(flow, path, as_of, force)
        return
    if as_of:
        raise click.UsageError("--as-of is for a tree. For another flow, export what `clip --as-of` makes.")
    is_folder = path.is_dir() or out.endswith(("/", os.sep))
    if original and not is_sequence(flow):
        _original(flow, path, is_folder, force)
        return
    if not is_folder and path.suffix and _is_media_file(flow, path):
        _media(flow, path, selection, force)
        return
    pattern = None if is_folder else _pattern(path.name)
    if not is_folder and not pattern and (picture_type(path.name) or path.exists()):
        raise click.ClickException(
            f"{out} names one file. Give a folder, or a pattern such as shot.%04d{path.suffix}. "
            "`framewell get` fetches a single frame."
        )
    job = plan_export(flow, selection.resolve(flow), path.parent if pattern else path, pattern)
    with progress("Exporting", job.size) as bar:
        job.write(force, bar.update)
    if job.gaps:
        gaps = [str(first) if first == last else f"{first} to {last}" for first, last in job.gaps]
        click.echo(f"The export has gaps, where the flow has no frames: {some(gaps)}", err=True)
    first, last = job.frames[0][0], job.frames[-1][0]
    size = tqdm.format_sizeof(job.size, "B")
    click.echo(
        f"Exported {counted(len(job.frames), 'frame')} ({size}) to {job.folder}: {first.name} to {last.name}"
    )


def _original(flow: Flow, path: Path, is_folder: bool, force: bool) -> None:
    original = describe_original(flow)
    if is_folder:
        if not is_plain_name(name := os.fsdecode(original.name)):
            raise click.ClickException(
                f"The original's name, {plain(name)}, is no plain one. Give OUT as a file."
            )
        path /= name
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = checked(read_original(flow._service, flow.id, original.size), original.xxh64, f"Flow {flow.id}")
    with progress("Exporting", original.size) as bar:
        Saver(force, bar.update).save(path, original.size, original.xxh64, original.modified_ns, chunks)
    sync_folder(path.parent)
    click.echo(f"Exported the original ({size_text(original.size)}, XXH64 {original.xxh64}) to {plain(path)}")


def _pattern(name: str) -> Pattern | None:
    pattern = Pattern.parse(name)
    # A lone #, @ or %d in a new folder's name, as in "take #2" or "50%done", is only text.
    if pattern and pattern.width == 0 and not pattern.suffix.startswith("."):
        return None
    return None if pattern and pattern.width == 1 and "." not in pattern.suffix else pattern


def _is_media_file(flow: Flow, path: Path) -> bool:
    if picture_type(path.name):
        return False
    from framewell.media import holds_media
    from framewell.media.export import is_media_name  # PyAV is slow to import.

    return holds_media(flow) or (is_media_name(path) and not _pattern(path.name))


def _media(flow: Flow, path: Path, selection: Selection, force: bool) -> None:
    from framewell.media.export import export_media

    timerange = selection.resolve(flow) if selection.given else None
    total = None if selection.given else sum(track.summary().bytes for track in flow.tracks())
    with progress("Exporting", total) as bar:
        frames = export_media(flow, path, timerange=timerange, force=force, progress=bar.update, note=note)
    click.echo(f"Exported {counted(frames, 'frame')} to {path}")


def _pipe(flow: Flow, selection: Selection, original: bool, container: str | None) -> None:
    from framewell.media.export.file import pipe_media

    output = sys.stdout.buffer
    if output.isatty():
        raise click.UsageError("- writes media to the standard output, which is a terminal. Add | or >.")
    if is_tree(flow) or is_sequence(flow):
        raise click.UsageError("A tree or a sequence is many files, and cannot go to a pipe. Give a folder.")
    if original:
        stored = describe_original(flow)
        output.writelines(
            checked(read_original(flow._service, flow.id, stored.size), stored.xxh64, f"Flow {flow.id}")
        )
        output.flush()
        return
    timerange = selection.resolve(flow) if selection.given else None
    with progress("Exporting", None) as bar:
        pipe_media(flow, output, container and f".{container}", timerange, bar.update, note)
