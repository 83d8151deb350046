"""How commands print flows and frames."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
from tqdm import tqdm

from framewell import Flow, FlowSummary, Frame, FrameInfo
from framewell.model.moments import local_text
from framewell.sequences.layout import Layout

_FRAME_COLUMNS = "{:<20}  {:>11}  {:<12}  {:>10}  {:<3}  {}"


def describe_flows(flow: Flow, known: Mapping[Flow, FlowSummary] = {}) -> dict[str, Any]:
    """What `--json` prints about the flow that a command made. `known` may have all that it collects."""
    by_id = {one.id: (one, held) for one, held in known.items()}
    tracks = flow.metadata.get("flow_collection") or [flow.metadata]
    holders = [] if known else [flow] if "container" in flow.metadata else flow.tracks()
    summaries = (
        [by_id[track["id"]] for track in tracks] if known else [(one, one.summary()) for one in holders]
    )
    return {
        "id": flow.id,
        "flows": [
            {"id": track.id, "format": track.format, "frames": held.frames, "timerange": str(held.timerange)}
            for track, held in summaries
        ],
    }


def tag_filter(words: Iterable[str]) -> dict[str, str | None]:
    """From `NAME=VALUE`, or a bare `NAME` for any value."""
    return {name: value if sign else None for name, sign, value in (word.partition("=") for word in words)}


def plain(text: object) -> str:
    """Others' text, unable to move the cursor or break the line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def note(text: str) -> None:
    """To standard error, above any progress bar."""
    with tqdm.external_write_mode():
        click.echo(text, err=True)


def size_text(size: int) -> str:
    return f"{size}B" if size < 1000 else str(tqdm.format_sizeof(size, "B"))


def date_text(date: str) -> str:
    """One of the service's dates, in local time."""
    return local_text(datetime.fromisoformat(date))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headings), *(["-" if cell is None else plain(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        click.echo("  ".join(cells).rstrip())


def _width(text: str) -> int:
    """On a terminal, where a separate accent takes no column and an ideograph takes two."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(one) in "WF") for one in text if not unicodedata.combining(one)
    )


def frame_fields(layout: Layout | None, frame: Frame | FrameInfo) -> dict[str, Any]:
    at = frame.timestamp
    return {
        "timestamp": str(at),
        **({"time": local_text(at.to_datetime(), "milliseconds")} if at.is_wall_clock else {}),
        "number": layout.number_at(frame.timestamp.ns) if layout else None,
        "duration": str(frame.duration),
        "size": len(frame.data) if isinstance(frame, Frame) else frame.size,
        "keyframe": frame.keyframe,
        **(
            {"size": None, "elsewhere": frame.object_id}
            if isinstance(frame, FrameInfo) and frame.elsewhere
            else {}
        ),
    }


def frame_headings(first: dict[str, Any]) -> str:
    time = "TIME" if "time" in first else ""
    return _FRAME_COLUMNS.format("TIMESTAMP", "FRAME", "DURATION", "BYTES", "KEY", time).rstrip()


def frame_line(fields: dict[str, Any]) -> str:
    """A line under `frame_headings`. The widths are fixed, since frames are printed as they arrive."""
    number = "-" if fields["number"] is None else fields["number"]
    key = "key" if fields["keyframe"] else "-"
    size = "-" if fields["size"] is None else fields["size"]
    cells = fields["timestamp"], number, fields["duration"], size, key, fields.get("time", "")
    line = _FRAME_COLUMNS.format(*cells).rstrip()
    return f"{line}  held elsewhere: {plain(fields['elsewhere'])}" if "elsewhere" in fields else line
