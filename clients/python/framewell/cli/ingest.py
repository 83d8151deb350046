"""`framewell ingest`."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import click
from tqdm import tqdm

from framewell import Client, Timestamp
from framewell.cli.connection import with_client
from framewell.cli.ingest_into import ingest_into
from framewell.cli.ingest_report import IngestReport
from framewell.cli.progress import progress
from framewell.cli.ranges import RATE, TIMESTAMP
from framewell.cli.report import note, plain
from framewell.cli.trees import ingest_tree
from framewell.files.tags import add_tags, tags_for
from framewell.files.workers import Workers, by_size
from framewell.model.words import counted
from framewell.sequences.ingest import SequenceIngest
from framewell.sequences.layout import DEFAULT_RATE
from framewell.sequences.scan import movies_in, names_a_sequence, scan, some


def _parse_tags(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    tags = {}
    for text in given:
        name, equals, tags[name] = text.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{text!r} is not NAME=VALUE.")
    return tags


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--recursive", "-r", is_flag=True, help="Store a folder whole, with every file in it, as a tree."
)
@click.option("--rate", type=RATE, help="Frames a second, such as 25 or 29.97. A sequence's default is 24.")
@click.option("--start", type=TIMESTAMP, help="Where the first frame goes. By default it keeps its own time.")
@click.option("--label", help="The flow's label, or the tree's. By default it comes from the file names.")
@click.option(
    "--tag",
    "tags",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_tags,
    help="Tag each movie and sequence. In VALUE, {parent} is the file's folder name, and {name} its own.",
)
@click.option(
    "--no-original", is_flag=True, help="Keep only a media file's frames, not the file byte for byte."
)
@click.option("--into", metavar="FLOW", help="Put the files into this sequence, by their frame numbers.")
@click.option("--replace", is_flag=True, help="With --into: swap the frames that differ, all at once.")
@click.option("--dry-run", is_flag=True, help="Say what would be stored, and store nothing.")
@click.option("--verify", is_flag=True, help="Read everything back, and compare it with the source.")
@click.option("--mhl", type=Path, metavar="FILE.mhl", help="Verify a tree, and write its manifest here.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_client
def ingest(
    paths: tuple[str, ...],
    recursive: bool,
    no_original: bool,
    mhl: Path | None,
    into: str | None,
    replace: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Store image sequences, media files, whole folders or a pipe.

    PATH is a media file, a folder of them, a folder of numbered stills, a pattern such as shot.%04d.dpx or
    shot.####.dpx, or - for standard input. With --recursive, a folder is stored whole, as a camera card or a
    data set. An ingest that was interrupted resumes when it is run again.
    """
    if not all(paths):
        raise click.UsageError("PATH is empty.")
    if any("://" in path and not Path(path).exists() for path in paths):
        # It is not repeated in the message: it may hold a password.
        raise click.UsageError("PATH is a URL. `framewell record URL --label NAME` records a feed.")
    if replace and into is None:
        raise click.UsageError("--replace needs --into FLOW, the sequence to fix.")
    if into is not None:
        options |= {"recursive": recursive, "mhl": mhl}
        ingest_into(list(map(Path, dict.fromkeys(paths))), into, replace, as_json=as_json, **options)
        return
    if "-" in paths and len(paths) > 1:
        raise click.UsageError("Standard input goes alone. Ingest the other paths with another command.")
    sources = _Sources.of([Path(path) for path in dict.fromkeys(paths) if path != "-"], recursive)
    if options["label"] and sources.count > 1:
        raise click.UsageError(
            f"--label names one flow, and these are {sources.count}. Leave it out, give --tag, or store "
            "their folder under one label with --recursive."
        )
    if mhl and (len(sources.trees) != 1 or mhl.suffix.lower() != ".mhl" or not mhl.parent.is_dir()):
        raise click.UsageError(
            "--mhl takes a name such as card.mhl, in a folder that exists, for one --recursive folder."
        )
    if mhl and no_original:
        raise click.UsageError("A manifest is of whole files. Leave out either --mhl or --no-original.")
    if sources.trees and options["start"]:
        raise click.UsageError("The files of a tree keep their own times. Leave out --start.")
    report, original = IngestReport(as_json), not no_original
    with report.ending_with_verdict(sources.trees if not options["dry_run"] else []):
        for path in sources.sequences:
            with report.going_on(sources.count > 1):
                _sequence(path, report, **options)
        if sources.count > 1:
            _movies(sources.movies, report, original=original, **options)
        elif sources.movies or "-" in paths:
            _media(sources.movies[0] if sources.movies else None, report, original=original, **options)
        for path in sources.trees:
            ingest_tree(path, report, original=original, mhl=mhl, **options)
        report.finish(options["dry_run"])


@dataclass
class _Sources:
    movies: list[Path] = field(default_factory=list)
    sequences: list[Path] = field(default_factory=list)
    trees: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, paths: list[Path], recursive: bool) -> Self:
        sources = cls()
        for path in paths:
            movies, others = movies_in(path) if path.is_dir() and not recursive else ([], [])
            if movies:
                sources.movies += movies
                if others:
                    note(f"Skipped, as no movies: {plain(some(others))}. --recursive stores every file.")
            elif recursive and path.is_dir():
                sources.trees.append(path)
            elif names_a_sequence(path):
                sources.sequences.append(path)
            else:
                path.stat()  # a name that is mistyped should stop the command before it stores anything
                sources.movies.append(path)
        return sources

    @property
    def count(self) -> int:
        return len(self.movies) + len(self.sequences) + len(self.trees)


def _sequence(
    path: Path,
    report: IngestReport,
    client: Client,
    rate: Fraction | None,
    start: Timestamp | None,
    label: str | None,
    dry_run: bool,
    verify: bool,
    tags: dict[str, str],
) -> None:
    sequence = scan(path)
    job = SequenceIngest(sequence, rate or DEFAULT_RATE, start, label)
    files = sequence.files
    if sequence.strays:
        note(f"Skipped, as not part of the sequence: {some(sequence.strays)}")
    if sequence.holes:
        holes = [str(first) if first == last else f"{first} to {last}" for first, last in sequence.holes]
        note(f"Missing frames, left as holes: {some(holes)}")
    size = job.picture_size
    lines = [
        f"{sequence.pattern}: {counted(len(files), 'frame')} ({files[0].number} to {files[-1].number}), "
        f"{tqdm.format_sizeof(sequence.size, 'B')}, {job.media_type}"
        + (f", {size[0]}x{size[1]}" if size else ""),
        f"At {job.layout.rate} frames a second{'' if rate else ' (set it with --rate)'}: {job.timerange}",
    ]
    if dry_run:
        report.add(None, lines)
        return
    tags, remainder = tags_for(sequence.folder / str(sequence.pattern), tags), job.remainder(client)
    if remainder.stored:
        with progress("Checking", sum(file.size for file, _ in remainder.stored)) as bar:
            job.confirm(remainder, bar.update)
        note(f"Resuming: {len(remainder.stored)} of {len(files)} frames are already stored.")
    with progress("Ingesting", sum(file.size for file in remainder.missing)) as bar:
        flow = job.store(client, remainder, bar.update, tags)
    add_tags(flow, tags)
    if verify:
        with progress("Verifying", sequence.size) as bar:
            job.verify(client, bar.update)
        lines.append("Verified: every frame reads back the same as its file.")
    report.add(flow, lines)


def _media(path: Path | None, report: IngestReport, **options: Any) -> None:
    with progress("Ingesting", (path.stat().st_size or None) if path else None) as bar:
        _movie(path, report, [], progress=bar.update, **options)


def _movies(paths: list[Path], report: IngestReport, **options: Any) -> None:
    sizes = {path: path.stat().st_size for path in paths}

    def store(path: Path) -> None:
        with report.going_on(True), workers.counting(sizes[path]) as advance:
            _movie(path, report, [f"{plain(path)}:"], progress=advance, **options)

    with progress("Ingesting", sum(sizes.values())) as bar:
        workers = Workers(bar.update)
        workers.run(by_size(store, sizes.items()))


def _movie(
    path: Path | None, report: IngestReport, heading: list[str], tags: dict[str, str], **options: Any
) -> None:
    from framewell.media.ingest import ingest_media  # PyAV is slow to import.

    result = ingest_media(path=path, tags=tags_for(path or Path("-"), tags), note=note, **options)
    lines = [*heading, *([result.original.summary] if result.original else []), *result.tracks]
    report.add(result.flow, lines, result._summaries, path)
    if result.problems and result.original:
        note("The original has every byte of the file, and `export --original` gives it back.")
    report.problems += result.problems
