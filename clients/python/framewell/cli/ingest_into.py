"""`framewell ingest --into`."""

import json
from pathlib import Path
from typing import Any

import click

from framewell import Client
from framewell.cli.connection import find_flow
from framewell.cli.progress import progress
from framewell.cli.report import describe_flows, note, plain
from framewell.model.moments import local_text
from framewell.model.words import counted
from framewell.sequences.fixing import SequenceFix
from framewell.sequences.scan import FrameFile, some
from framewell.trees.index import tree_of


def ingest_into(
    paths: list[Path],
    name: str,
    replace: bool,
    *,
    client: Client,
    dry_run: bool,
    verify: bool,
    as_json: bool,
    **of_a_new_flow: Any,
) -> None:
    if given := [option for option, value in of_a_new_flow.items() if value]:
        option = given[0].removesuffix("s")  # --tag gives `tags`
        raise click.UsageError(f"With --into, the flow stays as it is described. Leave out --{option}.")
    fix = SequenceFix(flow := find_flow(client, name), paths)
    if fix.strays:
        note(f"Skipped, as not part of the sequence: {plain(some(fix.strays))}")
    if replace:
        fix.check_overlaps()
    with progress("Comparing", fix.size) as bar:
        changes = fix.compare(bar.update)
    if changes.replaced and not replace:
        raise click.ClickException(
            f"Flow {flow.id} holds other bytes for {_frames(changes.replaced)}. "
            "Nothing was changed. Give --replace to swap them."
        )
    if changes.replaced and (tree := tree_of(flow)):
        note(f"Warning: unless this is undone, `export {tree} --original` cannot give the old files.")
    until = None
    if changes.files and not dry_run:
        with progress("Ingesting", sum(file.size for file in changes.files)) as bar:
            if replace:
                until = fix.replace(changes.files, bar.update)
            else:
                fix.add(changes.files, bar.update)
    verbs = ("Would replace", "Would add") if dry_run else ("Replaced", "Added")
    outcomes = zip(
        (*verbs, "Already the same:"), (changes.replaced, changes.added, changes.same), strict=True
    )
    lines = [f"{verb} {_frames(files)}" for verb, files in outcomes if files]
    if until:
        lines.append(f"`framewell undo {flow.id}` can take that back until {local_text(until)}.")
    for line in lines:
        click.echo(line, err=as_json)
    if verify and not dry_run:
        with progress("Verifying", fix.size) as bar:
            fix.verify(bar.update)
        click.echo("Verified: every frame reads back the same as its file.", err=as_json)
    click.echo(json.dumps(describe_flows(flow)) if as_json else f"Flow {flow.id} ({plain(flow.label)})")


def _frames(files: list[FrameFile]) -> str:
    return f"{counted(len(files), 'frame')} ({some([str(n) for n in sorted(file.number for file in files)])})"
