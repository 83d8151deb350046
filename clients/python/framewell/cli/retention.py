"""Warning, before a command lets retention delete footage at once."""

import contextlib
import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from framewell import Flow, NotFound, TimeRange, Timestamp
from framewell._editing import with_tracks
from framewell._history import grace
from framewell.cli.report import plain, size_text
from framewell.model.moments import local_text
from framewell.model.time import MIN_NS, SECOND, parse_ns
from framewell.model.words import counted

_SEGMENTS, _FLOW = "segment_retention_offset", "flow_retention_offset"
_AT_ONCE_NS = 60 * SECOND
_MOST_COUNTED = 200_000


def confirm_retention(flow: Flow, tags: Mapping[str, str], *, unlocking: bool, yes: bool) -> None:
    """Say what goes if `flow` gets `tags`, and on a terminal ask. Unlocking wakes the tags that it has."""
    new = {name: _age(name, tags[name]) for name in (_SEGMENTS, _FLOW) if name in tags}
    if not (new or unlocking):
        return
    losses = []
    for one in with_tracks(flow):
        locked = one.metadata.get("read_only")
        if locked and not unlocking:
            continue
        ages = {
            name: _age(name, one.tags[name]) for name in (_SEGMENTS, _FLOW) if locked and name in one.tags
        }
        ages |= {name: age for name, age in new.items() if name == _SEGMENTS or one == flow}
        name = f"flow {one.id}" + (f" ({plain(one.label)})" if one.label else "")
        if ages.get(_FLOW, _AT_ONCE_NS) < _AT_ONCE_NS:
            frames = counted(one.frame_count(), "frame")
            losses.append(f"{_FLOW} deletes {name} and its {frames} within a minute, unless it changes.")
        elif _SEGMENTS in ages and (expired := _expired(one, ages[_SEGMENTS])):
            losses.append(
                f"{_SEGMENTS} deletes {expired} of {name} at once. "
                f"Age goes by timestamp, and it is now {Timestamp.now().ns // SECOND}:0."
            )
    for loss in losses:
        click.echo(f"Warning: {loss}", err=True)
    if losses:
        with contextlib.suppress(NotFound):  # a service that cannot undo
            until = local_text(datetime.now(UTC) + timedelta(seconds=grace(flow)))
            click.echo(
                f"`framewell undo {flow.id} --drop-retention` can put that back until {until}.", err=True
            )
    if losses and not yes and sys.stdin.isatty():
        click.confirm("Go on?", abort=True, err=True)


def _age(name: str, value: Any) -> int:
    try:
        if (age := parse_ns(value)) >= 0:
            return age
    except ValueError:
        pass
    raise ValueError(f"The tag {name} is an age in seconds:nanoseconds, such as 3600:0 for an hour.")


def _expired(flow: Flow, age: int) -> str | None:
    """The frames older than `age`, in words. As in the service, the cut moves back to a keyframe."""
    held, cutoff = flow.summary(), max(Timestamp.now().ns - age, MIN_NS)
    start, end = held.timerange.bounds_ns()
    if not held.frames or start >= cutoff:
        return None
    if end <= cutoff:
        return f"all {counted(held.frames, 'frame')} ({size_text(held.bytes)}, {held.timerange})"
    count, size, gone, more = 0, 0, (0, 0, start), ""
    with flow.frames() as frames:
        for info in frames:
            if info.keyframe:
                gone = count, size, info.timestamp.ns
            if info.timestamp.ns + max(info.duration.ns, 1) > cutoff:
                break
            count, size = count + 1, size + info.size
            if count == _MOST_COUNTED:
                gone, more = (count, size, cutoff), "at least "
                break
    count, size, end = gone
    if not count:
        return None
    extent = TimeRange.from_ns(start, end)
    return f"{more}{count} of the {counted(held.frames, 'frame')} ({more}{size_text(size)}, {extent})"
