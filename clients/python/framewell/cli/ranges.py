"""Times and ranges on the command line: timestamps, frame numbers, timecode and the clock on the wall."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import click

from framewell.media.timecodes import TimecodeRange
from framewell.media.tracks import media_tracks
from framewell.model.containers import is_media_file
from framewell.model.errors import FramewellError
from framewell.model.moments import local_text, parse_moment
from framewell.model.rate import frame_start_ns, parse_rate
from framewell.model.time import TimeRange, Timestamp
from framewell.model.timecode import frames_a_day, parse_timecode
from framewell.sequences.layout import Layout

if TYPE_CHECKING:
    from framewell import Flow

_split_frames = re.compile(r"(-?[0-9]{1,18})(?:(-)(-?[0-9]{1,18})?)?").fullmatch
_is_on_the_clock = re.compile(r"[0-9]{4}-.+|[0-9]+:[0-9]+:[0-9.]+|-[0-9].*[a-z]").fullmatch
"""Not 14:03, which is a timestamp where one may stand."""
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
        try:
            tracks = media_tracks(flow)
        except FramewellError as error:
            if error.status not in (409, 422):
                raise
            tracks = flow.tracks()  # Segments that cannot be remuxed can still be listed and removed.
        for track in sorted(tracks, key=lambda track: not track.format.endswith(":video")):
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

    @functools.cached_property
    def recorded_until(self) -> int | None:
        """The last nanosecond of a recording. None for other footage."""
        end = self._track.summary().timerange.end
        return end.ns - 1 if end and end.is_wall_clock else None

    def in_recording(self, text: str) -> TimeRange:
        """The latest day's frames with this timecode, which by default is the time of day."""
        assert self.recorded_until
        wanted, rate = TimecodeRange.parse(text), self._layout.rate
        opening, dash, closing = text.partition("-")
        if self._origin:
            day, first = frames_a_day(rate, ";" in self._origin), self.number_at(opening)
            first += (self._layout.number_at(self.recorded_until) - first) // day * day
            last = first + (self.number_at(closing or opening) - first) % day
            start, end = self.extent(first)[0], self.extent(last)[1]
        else:
            base = Fraction(max(round(rate), 1))
            first, last = (
                parse_timecode(one.replace(";", ":"), base) for one in (opening, closing or opening)
            )
            now = Timestamp.from_ns(self.recorded_until).to_datetime()
            second = Timestamp(parse_moment("{:02}:{:02}:{:02}".format(*wanted.first), now)).ns
            frames = wanted.first[3], wanted.first[3] + (last - first) % frames_a_day(base, False) + 1
            start, end = (second + frame_start_ns(number, base) for number in frames)
        return TimeRange.from_ns(start, None if dash and not closing else end)

    def extent(self, number: int) -> tuple[int, int]:
        """A frame's own start and end, if it exists: a file's clock may leave it a little off the grid."""
        start = self._layout.time_of(number)
        if self._track.format.endswith(":audio"):  # its frames are not the timecode's
            return start, self._layout.time_of(number + 1)
        [info] = self._track.lookup([Timestamp.from_ns(start)], match="nearest")
        is_one_frame = info and (
            info.crc32c is not None or not is_media_file(self._track.metadata.get("container"))
        )
        if info and is_one_frame and self._layout.number_at(info.timestamp.ns) == number:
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
    day = frames_a_day(rate, ";" in origin)
    number = parse_timecode(timecode, rate) - parse_timecode(origin, rate)
    # A recording that runs past midnight starts again at 00:00:00:00.
    return number + day if number < -day // 2 else number


def resolve_time(flow: Flow, text: str) -> Timestamp:
    """Read a timestamp, a frame number, a timecode or a time on the clock."""
    if _is_on_the_clock(text):
        _check_is_recording(flow)
        return Timestamp(parse_moment(text))
    if not _is_number(text) and text.count(":") < 2:
        return Timestamp(text)
    clock = _Clock(flow)
    if not _is_number(text) and clock.recorded_until:
        return Timestamp.from_ns(clock.in_recording(text).bounds_ns()[0])
    return Timestamp.from_ns(clock.extent(int(text) if _is_number(text) else clock.number_at(text))[0])


@dataclass(frozen=True)
class Selection:
    """A range as the user gave it. Frame numbers and timecode mean something only once the flow is known."""

    timerange: TimeRange | None = None
    frames: str | None = None
    timecode: str | None = None
    by_clock: bool = False
    """`timerange` came from --from and --to, and is of dates."""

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
            if clock.recorded_until:
                return clock.in_recording(self.timecode)
            opening, dash, closing = self.timecode.partition("-")
            first = clock.number_at(opening)
            last = clock.number_at(closing) if closing else None if dash else first
        else:
            if self.by_clock:
                _check_is_recording(flow)
            return self.timerange or TimeRange()
        if last is not None and last < first:
            raise ValueError(f"The range {self.frames or self.timecode} ends before it starts.")
        end = None if last is None else clock.extent(last)[1]
        return TimeRange.from_ns(clock.extent(first)[0], end)


def _check_is_recording(flow: Flow) -> None:
    """Footage that starts at 0:0 would count as from 1970, and `rm --to -7d` would take all of it."""
    if "deleted" in flow.metadata:
        return
    ends = [held.timerange.end for track in {flow, *flow.tracks()} if (held := track.summary()).frames]
    if ends and not any(end and end.is_wall_clock for end in ends):
        raise ValueError(
            f"Flow {flow.id} is no recording: its timestamps are not dates, so --from and --to do not apply. "
            "Give --timerange, --frames or --timecode."
        )


def _between(since: str | None, until: str | None) -> Selection:
    def moment(option: str, text: str | None) -> datetime | None:
        try:
            return None if text is None else parse_moment(text, now)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=option) from None

    now = datetime.now(UTC)
    start, end = moment("--from", since), moment("--to", until)
    if start and end and end <= start:
        raise click.UsageError(
            f"--to is {local_text(end)}, which is not after --from, {local_text(start)}. "
            "A time of day is the latest that has passed; give a date with it for any other."
        )
    timerange = TimeRange(start, end)
    return Selection(
        timerange, by_clock=all(at.is_wall_clock for at in (timerange.start, timerange.end) if at)
    )


def with_range(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the four ways to give a range to a command, and pass it `selection`."""

    @click.option("--timerange", type=TIMERANGE, help="A range of timestamps, such as '[0:0_10:0)'.")
    @click.option("--frames", metavar="FIRST-LAST", help="A range of frame numbers, such as 1001-1100.")
    @click.option("--timecode", metavar="FIRST-LAST", help="A range such as 01:00:00:00-01:00:09:24.")
    @click.option(
        "--from",
        "since",
        metavar="T",
        help="From a time on the clock: 2026-03-01T14:03:10, 14:03:10 or -30s.",
    )
    @click.option("--to", "until", metavar="T", help="Up to such a time.")
    @functools.wraps(command)
    def selected(
        *args: Any,
        timerange: TimeRange | None,
        frames: str | None,
        timecode: str | None,
        since: str | None,
        until: str | None,
        **kwargs: Any,
    ) -> Any:
        has_times = (since, until) != (None, None)
        if sum(given is not None for given in (timerange, frames, timecode)) + has_times > 1:
            raise click.UsageError(
                "Give only one of --timerange, --frames, --timecode, and --from with --to."
            )
        selection = _between(since, until) if has_times else Selection(timerange, frames, timecode)
        return command(*args, selection=selection, **kwargs)

    return selected
