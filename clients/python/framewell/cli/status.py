"""`framewell status`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from framewell import Client
from framewell.cli.connection import with_client
from framewell.cli.report import date_text, plain, size_text
from framewell.model.words import counted

_MOST_LINES = 10


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@with_client
def status(as_json: bool, client: Client) -> None:
    """Show what the store holds, and how it is: gc, scrub, damage, the mirror and Redis."""
    found = client.request("GET", "/status")
    if as_json:
        click.echo(json.dumps(found))
        return
    sections = {
        "Stored": _stored(found),
        "gc": _gc(found["gc"]),
        "scrub": _scrub(found["scrub"]),
        "Damage": _damage(found["damaged_flows"], found["scrub"]),
        "Mirror": _mirror(found["mirror"]),
        "Redis": _redis(found["redis"]),
    }
    if classes := found.get("classes"):
        scope = f"{', '.join(classes)}. For the whole store and its upkeep, use a token with no classes."
        sections = {"Classes": iter([scope]), "Stored": sections["Stored"], "Damage": sections["Damage"]}
    for heading, lines in sections.items():
        for at, line in enumerate(lines):
            click.echo(f"{'' if at else heading:<8}{plain(line)}")


def _stored(found: dict[str, Any]) -> Iterator[str]:
    counts = f"{counted(found['flows'], 'flow')}, {counted(found['frames'], 'frame')}"
    yield f"{counts}, {size_text(found['bytes'])}; {counted(found['snapshots'], 'snapshot')}"
    if found["uncounted_flows"]:
        yield f"The latest changes to {counted(found['uncounted_flows'], 'flow')} are not counted yet."


def _gc(gc: dict[str, Any]) -> Iterator[str]:
    if last := gc["last"]:
        freed = f"{counted(last['objects'], 'object')}, {size_text(last['bytes'])}"
        skipped = (
            f", and could not read {counted(last['skipped_logs'], 'log')}" if last["skipped_logs"] else ""
        )
        yield f"Last ran at {date_text(last['finished'])}. It reclaimed {freed}{skipped}."
    else:
        yield "Has not run yet."
    if size := gc["reclaimable_bytes"]:
        yield f"It could free up to {size_text(size)} of removed frames, once their grace period is over."
    else:
        yield "No removed frames are waiting for it."
    if gc["held"] is not None:
        yield "It is held, and deletes nothing until `framewell gc --confirm-repair`:"
        yield from gc["held"].splitlines()


def _scrub(last: dict[str, Any] | None) -> Iterator[str]:
    if last is None:
        yield "Has not checked the whole store yet. `framewell scrub` does."
        return
    checked = f"{counted(last['objects'], 'object')}{', with --quick' if last['quick'] else ''}"
    found = counted(last["faults"], "fault") if last["faults"] else "no fault"
    yield f"Last ran at {date_text(last['finished'])}. It checked {checked}, and found {found}."
    yield from last["first_faults"][:_MOST_LINES]


def _damage(flows: list[dict[str, Any]], scrub: dict[str, Any] | None) -> Iterator[str]:
    if flows:
        yield f"{counted(len(flows), 'flow')}. `framewell scrub` says what to do."
    elif scrub and scrub["faults"]:
        yield "In no current flow, but the last scrub found the faults above."
    else:
        yield "None known."
    for flow in flows[:_MOST_LINES]:
        label = f" ({flow['label']})" if flow["label"] else ""
        yield f"{flow['id']}{label}: {flow['fault']}"
    if len(flows) > _MOST_LINES:
        yield "--json lists the rest."


def _mirror(mirror: dict[str, Any] | None) -> Iterator[str]:
    if mirror is None:
        yield "None."
        return
    if mirror["lag_seconds"] is None:
        yield f"{mirror['url']} has not finished its first copy."
    else:
        yield f"{mirror['url']} is {mirror['lag_seconds']:,.1f} s behind."
    if mirror["faults"]:
        yield f"Damaged logs and objects that it leaves out: {mirror['faults']:,}."
    if mirror["error"]:
        yield f"It has stopped: {mirror['error']}"


def _redis(room: dict[str, Any] | None) -> Iterator[str]:
    if room is None:
        yield "Unknown, since its user may not run INFO."
    elif room["limit_bytes"] is None:
        yield f"{size_text(room['used_bytes'])} used, with no limit set."
    else:
        yield f"{size_text(room['used_bytes'])} used, and {size_text(room['free_bytes'])} free."
