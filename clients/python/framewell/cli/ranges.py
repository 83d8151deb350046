"""Times and ranges on the command line: timestamps, frame numbers and timecode."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import click

from framewell.model.moments import parse_moment
from framewell.model.rate import frame_start_ns, parse_rate
from framewell.model.time import TimeRange, Timestamp
from framewell.model.timecode import parse_timecode
from framewell.sequences.layout import Layout

if TYPE_CHECKING:
    from framewell import Flow

_split_frames = re.compile(r"(-?[0-9]{1,18})(?:(-)(-?[0-9]{1,18})?)?").fullmatch
_is_number = re.compile(r"-?[0-9]{1,18}").fullmatch


def _click_type(name: str, parse: Callable[[Any], Any]) -> Any:
    def convert(value: Any) -> Any:
        try:
            return parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    convert.__name__ = name
    return click.types.convert_type(convert)


TIMESTAMP = _click_type("ts", Timestamp)
TIMERANGE = _click_type("tr", TimeRange.parse)
MOMENT = _click_type("t", parse_moment)
RATE = _click_type("rate", parse_rate)


class _Clock:
    """A flow's frame numbers and timecode. A multi flow uses its video's."""

    def __init__(self, flow: Flow) -> None:
        tracks = sorted(flow.tracks(), key=lambda track: not track.format.endswith(":video"))
        for track in tracks:
            if layout := Layout.of_flow(track) or _timecode_grid(track):
                break
        else:
            raise ValueError("The flow has no rate, so it has no frame numbers or timecode. Use timestamps.")
        self._track, self._layout = track, layout
        origin = track.tags.get("framewell_timecode") or flow.tags.get("framewell_timecode")
        self._origin = origin if isinstance(origin, str) else None

    def number_at(self, timecode: str) -> int:
        rate = self._layout.rate
        return self._layout.number_at(frame_start_ns(_number_at(timecode, rate, self._origin), rate))

    def extent(self, number: int) -> tuple[int, int]:
        """A frame's own start and end, if it exists: a file's clock may leave it a little off the grid."""
        start = self._layout.time_of(number)
        if self._track.format.endswith(":audio"):  # its frames are not the timecode's
            return start, self._layout.time_of(number + 1)
        [info] = self._track.lookup([Timestamp.from_ns(start)], match="nearest")
        if info and self._layout.number_at(info.timestamp.ns) == number:
            return info.timestamp.ns, info.timestamp.ns + max(info.duration.ns, 1)
        return start, self._layout.time_of(number + 1)


def _timecode_grid(track: Flow) -> Layout | None:
    """Sound has no frame rate, but its timecode has."""
    rate = track.tags.get("framewell_timecode_rate")
    return Layout(parse_rate(rate), []) if isinstance(rate, str) else None


def _number_at(timecode: str, rate: Fraction, origin: str | None) -> int:
    if origin is None:
        return parse_timecode(timecode, rate)
    if ";" in origin and timecode.count(":") == 3:
        # The flow's own timecode decides how labels count, and a semicolon is awkward in a shell.
        timecode = ";".join(timecode.rsplit(":", 1))
    elif ";" in timecode and ";" not in origin:
        raise ValueError(f"The flow's timecode is not drop-frame: it starts at {origin}. Write : for the ;")
    day = parse_timecode("24:00:00;00" if ";" in origin else "24:00:00:00", rate)
    number = parse_timecode(timecode, rate) - parse_timecode(origin, rate)
    # A recording that runs past midnight starts again at 00:00:00:00.
    return number + day if number < -day // 2 else number


def resolve_time(flow: Flow, text: str) -> Timestamp:
    """Read a timestamp, a frame number or a timecode."""
    if not _is_number(text) and text.count(":") < 2:
        return Timestamp(text)
    clock = _Clock(flow)
    return Timestamp.from_ns(clock.extent(int(text) if _is_number(text) else clock.number_at(text))[0])


@dataclass(frozen=True)
class Selection:
    """A range as the user gave it. Frame numbers and timecode mean something only once the flow is known."""

    timerange: TimeRange | None = None
    frames: str | None = None
    timecode: str | None = None

    @property
    def given(self) -> bool:
        return self != Selection()

    def resolve(self, flow: Flow) -> TimeRange:
        if self.frames is not None:
            match = _split_frames(self.frames)
            if not match:
                raise ValueError(f"{self.frames!r} is not a range of frames. Write 1001-1100, 1001- or 1001.")
            clock = _Clock(flow)
            first = int(match[1])
            last = int(match[3]) if match[3] else None if match[2] else first
        elif self.timecode is not None:
            clock = _Clock(flow)
            opening, dash, closing = self.timecode.partition("-")
            first = clock.number_at(opening)
            last = clock.number_at(closing) if closing else None if dash else first
        else:
            return self.timerange or TimeRange()
        if last is not None and last < first:
            raise ValueError(f"The range {self.frames or self.timecode} ends before it starts.")
        end = None if last is None else clock.extent(last)[1]
        return TimeRange.from_ns(clock.extent(first)[0], end)


def with_range(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the three ways to give a range to a command, and pass it `selection`."""

    @click.option("--timerange", type=TIMERANGE, help="A range of timestamps, such as '[0:0_10:0)'.")
    @click.option("--frames", metavar="FIRST-LAST", help="A range of frame numbers, such as 1001-1100.")
    @click.option("--timecode", metavar="FIRST-LAST", help="A range such as 01:00:00:00-01:00:09:24.")
    @functools.wraps(command)
    def selected(
        *args: Any, timerange: TimeRange | None, frames: str | None, timecode: str | None, **kwargs: Any
    ) -> Any:
        if (timerange, frames, timecode).count(None) < 2:
            raise click.UsageError("Give only one of --timerange, --frames and --timecode.")
        return command(*args, selection=Selection(timerange, frames, timecode), **kwargs)

    return selected
