"""Trees on the command line: `ingest --recursive`, their export, and their files as `ls` lists them."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import click

from framewell import Client, Flow, FlowNotFound
from framewell.cli.ingest_report import IngestReport
from framewell.cli.progress import progress
from framewell.cli.report import note, plain, print_table, size_text
from framewell.files.tags import name_text
from framewell.model.words import counted
from framewell.sequences.layout import DEFAULT_RATE
from framewell.sequences.scan import some
from framewell.trees import export, verify
from framewell.trees.index import Entry, Index, moment_of
from framewell.trees.mhl import write_mhl
from framewell.trees.sorting import sort_files
from framewell.trees.walk import Found, Listing, walk

if TYPE_CHECKING:
    from framewell.media.ingest import Ingested
    from framewell.trees.ingest import TreeIngest


def ingest_tree(
    root: Path,
    report: IngestReport,
    *,
    client: Client,
    rate: Fraction | None,
    label: str | None,
    tags: dict[str, str],
    original: bool,
    dry_run: bool,
    mhl: Path | None,
    **options: object,
) -> None:
    from framewell.trees.ingest import TreeIngest  # PyAV is slow to import.

    began, listing, verifies = datetime.now(UTC), walk(root), bool(options["verify"] or mhl)
    if not (listing.found or listing.unreadable):
        raise ValueError(f"{plain(root)} is empty. If it is a card's folder, check that the card is mounted.")
    report.say(f"{plain(root)}: {_contents(listing)}")
    if listing.special:
        note(f"Left out, as pipes or devices, which hold no data: {_names(listing.special)}")
    if links := [found.path for found in listing.found if found.kind == "link"]:
        note(f"Links are not followed. Only where they point is kept: {_names(links)}")
    if dry_run:
        report.problems += _failures(root, listing.unreadable)
        return

    listed: set[str] = set()

    def list_tracks(path: Path, result: "Ingested") -> None:
        assert result.flow
        listed.add(result.flow.id)
        report.list_tracks(result.flow, result._summaries, path)

    label = label or name_text(root.resolve().name) or "root"
    job = TreeIngest(
        client, root, label, tags, rate or DEFAULT_RATE, original, verifies, _note_plainly, list_tracks
    )
    tree = job.open()
    with progress("Ingesting", _size(listing.files)) as bar:
        job.store(listing, bar.update)
    for found in listing.files if report.as_json else ():
        if (entry := job.index.entries.get(found.path)) and entry.flow and entry.flow not in listed:
            listed.add(entry.flow)
            with contextlib.suppress(FlowNotFound):
                report.list_tracks(client.flow(entry.flow), {}, found.under(root))
    report.name(tree, _what_was_stored(job, listing))

    failed = job.failed
    if verifies:
        with progress("Verifying", _size(listing.files)) as bar:
            entries, unsound = verify.verify(tree, listing, bar.update)
        failed = unsound | failed
    failed = verify.changes(listing, walk(root)) | failed
    report.problems += _failures(root, failed)
    if failed:
        report.doubts.append(
            f"the store lacks a sound copy of {counted(len(failed), 'file')} of {plain(root)}, named above."
        )
    elif not all(job.index.entries[file.path].xxh64 for file in listing.files):
        report.doubts.append("with --no-original, the movies cannot come back as the files that they are.")
    elif not verifies:
        report.doubts.append(
            f"{plain(root)} is stored, but was not read back. Run the same command with --verify."
        )
    elif retention := verify.retention_tag(tree, entries):
        tag, flow = retention
        report.doubts.append(
            f"the tag {tag} of flow {flow.id} ({plain(flow.label)}) will delete what was stored."
        )
    else:
        report.verdicts.append(
            f"every file in {plain(root)} is stored and reads back the same ({_count(entries)})"
        )
    if mhl and not failed:
        if left_out := write_mhl(mhl, entries, began):
            note(f"Stored, but left out of the manifest, which cannot hold their names: {_names(left_out)}")
        report.say(f"Manifest: {plain(mhl)}")


def _contents(listing: Listing) -> str:
    files = sort_files(listing.files)
    kinds = (len(files.movies), "movie"), (len(files.sequences), "sequence"), (len(files.plain), "other file")
    return f"{_count(listing.files)}: {', '.join(counted(*kind) for kind in kinds)}"


def _what_was_stored(job: "TreeIngest", listing: Listing) -> list[str]:
    done = {entry.path for entry in job.added} | job.failed.keys()
    before = [file for file in listing.files if file.path not in done]
    lines = [f"Stored {_count(job.added)}." + (f" Already stored: {_count(before)}." if before else "")]
    if copies := [entry for entry in job.added if entry.is_second_copy]:
        lines.append(f"Kept as a second copy, since their frames are rewritten: {_count(copies)}.")
    if job.replaced:
        lines.append(
            f"An earlier run stored other bytes for {_names(sorted(job.replaced))}. If this is another card, "
            "give it its own --label. The tree now gives the new files, and this gives the old: `framewell "
            f"export {job.tree.id} FOLDER --original --as-of {moment_of(job.previous_run).isoformat()}`"
        )
    return lines


def export_tree(tree: Flow, folder: Path, as_of: datetime | None, force: bool) -> None:
    entries = Index(tree, as_of).current()
    if not entries:
        raise click.ClickException(
            f"Tree {tree.id} has no file{' from before that time' if as_of else ' yet'}."
        )
    with progress("Exporting", _size(entries)) as bar:
        result = export.export_tree(tree, entries, folder, force, bar.update)
    for link in result.outward_links:
        path, target = map(os.fsdecode, (link.path, link.target))
        _note_plainly(f"Left out the link {path}, which leads outside the folder, to {target}")
    files = [entry for entry in entries if entry.is_file and entry.path not in result.failed]
    click.echo(f"Exported {_count(files)} to {plain(folder)}")
    if result.failed:
        summary = f"{counted(len(result.failed), 'path')} could not be exported:"
        raise click.ClickException("\n".join([summary, *_failures(folder, result.failed)]))


def list_tree(tree: Flow, as_json: bool) -> None:
    entries = Index(tree).current()
    if as_json:
        fields = ("kind", "size", "modified_ns", "xxh64", "flow")
        listed = [
            {"path": os.fsdecode(one.path)} | {name: getattr(one, name) for name in fields} for one in entries
        ]
        click.echo(json.dumps(listed))
        return
    rows = (
        (
            one.kind,
            size_text(one.size) if one.is_file else None,
            one.xxh64 or None,
            one.flow or None,
            os.fsdecode(one.path),
        )
        for one in entries
    )
    print_table(("KIND", "SIZE", "XXH64", "FLOW", "PATH"), rows)


def _note_plainly(text: str) -> None:
    """A file's name must not pass for a line of ours."""
    note(plain(text))


def _size(files: Iterable[Found | Entry]) -> int:
    return sum(file.size for file in files)


def _count(files: Sequence[Found | Entry]) -> str:
    return f"{counted(len(files), 'file')}, {size_text(_size(files))}"


def _names(paths: Iterable[bytes]) -> str:
    return plain(some([os.fsdecode(path) for path in paths]))


def _failures(root: Path, failed: Mapping[bytes, str]) -> list[str]:
    return [plain(f"{root}/{os.fsdecode(path)}: {reason}") for path, reason in sorted(failed.items())]
