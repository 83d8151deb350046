"""`framewell ingest`."""

import json
from fractions import Fraction
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from framewell import Client, Flow, Timestamp
from framewell.cli.connection import with_client
from framewell.cli.progress import progress
from framewell.cli.ranges import RATE, TIMESTAMP
from framewell.cli.report import describe_flows
from framewell.model.words import counted
from framewell.sequences.ingest import SequenceIngest
from framewell.sequences.scan import names_a_sequence, scan, some

_SEQUENCE_RATE = Fraction(24)


@click.command()
@click.argument("path")
@click.option("--rate", type=RATE, help="Frames a second, such as 25 or 29.97. A sequence's default is 24.")
@click.option("--start", type=TIMESTAMP, help="Where the first frame goes. By default it keeps its own time.")
@click.option("--label", help="The flow's label. By default it comes from the file names.")
@click.option(
    "--no-original", is_flag=True, help="Keep only a media file's frames, not the file byte for byte."
)
@click.option("--dry-run", is_flag=True, help="Say what would be stored, and store nothing.")
@click.option("--verify", is_flag=True, help="Read everything back, and compare it with the source.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def ingest(path: str, no_original: bool, **options: Any) -> None:
    """Store an image sequence, a media file or a pipe.

    PATH is a folder of numbered files, a pattern such as shot.%04d.dpx or shot.####.dpx, a media file,
    or - for standard input. An ingest that was interrupted resumes when it is run again.
    """
    if not path:
        raise click.UsageError("PATH is empty.")
    if "://" in path and not Path(path).exists():  # not repeated in the message: it may hold a password
        raise click.UsageError("PATH is a URL. `framewell record URL --label NAME` records a feed.")
    if path == "-":
        _media(None, **options)
    elif names_a_sequence(Path(path)):
        _sequence(Path(path), **options)
    else:
        _media(Path(path), original=not no_original, **options)


def _note(text: str) -> None:
    with tqdm.external_write_mode():
        click.echo(text, err=True)


def _report(flow: Flow | None, lines: list[str], as_json: bool) -> None:
    for line in lines:
        click.echo(line, err=as_json)
    if as_json:
        click.echo(json.dumps(describe_flows(flow) if flow else {"id": None, "flows": []}))
    else:
        click.echo(f"Flow {flow.id} ({flow.label})" if flow else "Dry run: nothing was stored.")


def _sequence(
    path: Path,
    client: Client,
    rate: Fraction | None,
    start: Timestamp | None,
    label: str | None,
    dry_run: bool,
    verify: bool,
    as_json: bool,
) -> None:
    sequence = scan(path)
    job = SequenceIngest(sequence, rate or _SEQUENCE_RATE, start, label)
    files = sequence.files
    if sequence.strays:
        _note(f"Skipped, as not part of the sequence: {some(sequence.strays)}")
    if sequence.holes:
        holes = [str(first) if first == last else f"{first} to {last}" for first, last in sequence.holes]
        _note(f"Missing frames, left as holes: {some(holes)}")
    size = job.picture_size
    lines = [
        f"{sequence.pattern}: {counted(len(files), 'frame')} ({files[0].number} to {files[-1].number}), "
        f"{tqdm.format_sizeof(sequence.size, 'B')}, {job.media_type}"
        + (f", {size[0]}x{size[1]}" if size else ""),
        f"At {job.layout.rate} frames a second{'' if rate else ' (set it with --rate)'}: {job.timerange}",
    ]
    if dry_run:
        _report(None, lines, as_json)
        return
    remainder = job.remainder(client)
    if remainder.stored:
        with progress("Checking", sum(file.size for file, _ in remainder.stored)) as bar:
            job.confirm(remainder, bar.update)
        _note(f"Resuming: {len(remainder.stored)} of {len(files)} frames are already stored.")
    with progress("Ingesting", sum(file.size for file in remainder.missing)) as bar:
        flow = job.store(client, remainder, bar.update)
    if verify:
        with progress("Verifying", sequence.size) as bar:
            job.verify(client, bar.update)
        lines.append("Verified: every frame reads back the same as its file.")
    _report(flow, lines, as_json)


def _media(path: Path | None, client: Client, as_json: bool, **options: Any) -> None:
    from framewell.media.ingest import ingest_media  # PyAV is slow to import.

    with progress("Ingesting", (path.stat().st_size or None) if path else None) as bar:
        result = ingest_media(client, path, progress=bar.update, note=_note, **options)
    _report(result.flow, [*([result.original.summary] if result.original else []), *result.tracks], as_json)
    if result.problems:
        raise click.ClickException("\n".join(result.problems))
