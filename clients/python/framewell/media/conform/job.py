"""A conform from end to end: read the edit, plan it, and make it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from framewell import Client, Flow
from framewell.media.conform.build import build, finish, made_before
from framewell.media.conform.edl import read_edl
from framewell.media.conform.events import Edit
from framewell.media.conform.finding import Finder
from framewell.media.conform.otio import read_otio
from framewell.media.conform.plan import make_plan
from framewell.model.buffers import MIB
from framewell.model.rate import parse_rate

_LARGEST_EDIT = 256 * MIB


@dataclass(frozen=True)
class Conformed:
    flow: Flow | None
    """None after a dry run."""
    events: int
    rate: Fraction
    timecode: str
    """At timestamp 0:0."""
    notes: list[str]


def conform(
    client: Client,
    path: str | os.PathLike[str],
    *,
    label: str,
    rate: str | int | float | Fraction | None = None,
    sources: Mapping[str, Sequence[Flow]] | None = None,
    dry_run: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Conformed:
    """Make a flow from a CMX 3600 EDL or an .otio file of cuts.

    `sources` says which flows to use for an event's number, reel or name. If any event cannot be placed,
    this raises ValueError with a line for each, and makes nothing.
    """
    if not label.strip():
        raise ValueError("The label is empty. Give the edit a name.")
    path, given = Path(path), None if rate is None else parse_rate(rate)
    edit = _read(path)
    if given and edit.rate and round(given) != round(edit.rate):
        raise ValueError(f"{path} says that its rate is {edit.rate}. Leave out --rate.")
    plan = make_plan(edit, Finder(client, sources or {}), given)
    flow = made_before(client, plan, label)
    if flow:
        plan.notes.append("This edit was conformed before, so nothing new is made.")
    if flow and not dry_run:
        finish(flow)
    elif not dry_run:
        total, done = sum(map(len, plan.tracks.values())), 0

        def advance(pieces: int) -> None:
            nonlocal done
            done += pieces
            progress(done, total)

        name = os.fsencode(path.name).decode(errors="replace")
        flow = build(client, plan, label, f"Conformed from {name}", advance)
    return Conformed(None if dry_run else flow, plan.events, plan.rate, plan.timecode, plan.notes)


def _read(path: Path) -> Edit:
    if path.stat().st_size > _LARGEST_EDIT:
        raise ValueError(f"{path} is too large to be an edit list. Give a CMX 3600 EDL or an .otio file.")
    if path.suffix.lower() == ".otio":
        try:
            edit = read_otio(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    else:
        # Titles and comments are often in an older encoding, and must not stop a conform.
        edit = read_edl(path.read_text(encoding="utf-8-sig", errors="replace"))
    if not edit.events and not edit.problems:
        raise ValueError(
            f"{path} has no events. Give a CMX 3600 EDL, saved as UTF-8, or an .otio file of clips."
        )
    return edit
