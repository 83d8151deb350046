"""Working out every track of a conform, and everything that is wrong, before anything is made."""

import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from framewell import BadRequest, Flow
from framewell._editing import traits
from framewell.media import _tags
from framewell.media.conform.events import Edit, Event, Position, not_a_cut
from framewell.media.conform.finding import Finder, Found, source_count
from framewell.media.conform.source import Source
from framewell.media.joining.grid import end_of
from framewell.model.time import SECOND
from framewell.model.timecode import format_timecode, frames_a_day, parse_timecode
from framewell.model.words import counted

TrackKey = tuple[str, int]
"""`video` or `audio`, and which of them."""


class Piece(NamedTuple):
    """A track's media from `start` fills the edit from `at` to `until`. All are nanoseconds."""

    origin: Flow
    start: int
    end: int
    at: int
    until: int


@dataclass(slots=True)
class Plan:
    rate: Fraction
    timecode: str = "00:00:00:00"
    tracks: dict[TrackKey, list[Piece]] = field(default_factory=dict)
    events: int = 0
    notes: list[str] = field(default_factory=list)


class _Timed(NamedTuple):
    place: int
    """In the list of events."""
    event: Event
    start: Fraction
    end: Fraction


def make_plan(edit: Edit, finder: Finder, rate: Fraction | None) -> Plan:
    """Raises ValueError with a line for each event that cannot be placed."""
    planner = _Planner(edit, finder, rate or _rate_of(edit, finder))
    planner.run()
    lines = edit.problems + [
        f"{edit.events[index].title}: {problem}" for index, problem in sorted(planner.problems.items())
    ]
    lines += [f"--source {key!r} is no event's number, reel or name." for key in sorted(finder.unused)]
    if lines := list(dict.fromkeys(lines)):
        raise ValueError(
            "\n  ".join([f"Nothing was made, because of {counted(len(lines), 'problem')}:", *lines])
        )
    if not planner.plan.tracks:
        raise ValueError("Nothing was made: the edit has only black and gaps.")
    return planner.plan


def _rate_of(edit: Edit, finder: Finder) -> Fraction:
    """An EDL does not say its rate, so it is the one that most of its sources have."""
    cuts = [event for event in edit.events if not event.is_black]
    for events in ([event for event in cuts if event.has_picture], cuts):
        votes: Counter[Fraction] = Counter()
        for event in events:
            try:
                votes.update(finder.rates(event, edit.rate))
            except (ValueError, BadRequest):
                continue  # a timecode that does not exist, which is reported with its event
        for rate, _ in votes.most_common():
            if edit.rate is None or round(rate) == round(edit.rate):
                return rate
    if edit.rate:
        return edit.rate
    raise ValueError(
        "Nothing was made. An EDL does not say its frame rate, and no source was found that has one. "
        "Ingest the sources, or give --rate."
    )


class _Planner:
    def __init__(self, edit: Edit, finder: Finder, rate: Fraction) -> None:
        self._edit, self._finder, self._rate = edit, finder, rate
        self.plan = Plan(rate, notes=list(edit.notes))
        self.problems: dict[int, str] = {}
        """The first of each event, by its index."""
        self._pieces: dict[TrackKey, list[tuple[Piece, int]]] = {}
        self._heard: set[Piece] = set()
        self._zero = Fraction(0)

    def run(self) -> None:
        timed = self._on_the_record_side()
        self._zero = min((one.start for one in timed), default=Fraction(0))
        if self._edit.start is not None:
            self._zero = self._edit.start
        self.plan.timecode = format_timecode(round(self._zero), self._rate, self._is_drop_frame())
        for one in timed:
            try:
                self._add(one)
            except (ValueError, BadRequest) as error:
                self.problems.setdefault(one.place, str(error))
        self._check_overlaps([one for one in timed if one.event.has_picture])
        for key in sorted(self._pieces, key=lambda key: (key[0] != "video", key[1])):
            pieces = sorted(self._pieces[key], key=lambda item: item[0].at)
            self._check_track(key, pieces)
            self.plan.tracks[key] = [piece for piece, _ in pieces]
        ends = [piece.until for pieces in self.plan.tracks.values() for piece in pieces]
        if ends and self._ns(max(one.end for one in timed)) > max(ends):
            self.plan.notes.append("The edit ends in black or silence. The flow ends with its last frame.")

    def _count(self, position: Position) -> Fraction:
        return Fraction(parse_timecode(position, self._rate)) if isinstance(position, str) else position

    def _ns(self, count: Fraction) -> int:
        return math.floor((count - self._zero) * SECOND / self._rate)

    def _is_drop_frame(self) -> bool:
        if self._rate.denominator != 1001 or round(self._rate) % 30:
            return False
        if self._edit.start is not None:  # OTIO does not say, but timelines start on a whole minute
            return self._edit.start % (60 * round(self._rate)) != 0
        return any(";" in str(event.record_in) for event in self._edit.events)

    def _on_the_record_side(self) -> list[_Timed]:
        timed, day = [], frames_a_day(self._rate, self._is_drop_frame())
        for index, event in enumerate(self._edit.events):
            if event.refusal:
                self.problems[index] = event.refusal
                continue
            try:
                start, end = self._count(event.record_in), self._count(event.record_out)
            except ValueError as error:
                self.problems[index] = f"{error} Is the edit's rate another? --rate gives it."
                continue
            end += day if end < start - day // 2 else 0
            if end < start:
                self.problems[index] = f"It ends at {event.record_out}, before it starts."
            elif end > start and (event.has_picture or event.channels):
                timed.append(_Timed(index, event, start, end))
        latest = max((one.start for one in timed), default=0)
        if self._edit.start is not None:
            return timed
        # An edit may run past midnight.
        return [
            t._replace(start=t.start + day, end=t.end + day) if t.start < latest - day * 3 // 4 else t
            for t in timed
        ]

    def _add(self, timed: _Timed) -> None:
        index, event, start, end = timed
        length, rate = end - start, self._rate
        if event.is_black:
            return
        if event.speed is not None and abs(event.speed - rate) > Fraction(1, 20):
            what = (
                f"a speed change, to {float(event.speed):g} frames a second"
                if event.speed
                else "a freeze frame"
            )
            raise ValueError(not_a_cut(what))
        found = self._find(event, length)
        if found.source.has_whole_segments:
            raise ValueError(
                f"{found.source} has a TAMS client's segments, which conform cannot cut. Export the flow "
                "and ingest that file, or cut it with `framewell clip`."
            )
        source, at, until = found.source, self._ns(start), self._ns(end)
        if event.has_picture:
            if any(count.denominator != 1 for count in (start - self._zero, length, found.start)):
                raise ValueError(f"It starts or ends between two frames, at the rate {rate}.")
            missing = source.missing_pictures(found.start, length, rate)
            for number, track in enumerate(source.pictures):
                first, last = source.ends(track, found.start, length, rate)
                if missing or not first or not last:
                    raise ValueError(f"{source} lacks {counted(max(missing, 1), 'picture')} of this stretch.")
                piece = Piece(track, first.timestamp.ns, end_of(last), at, until)
                self._pieces.setdefault(("video", number), []).append((piece, index))
        if event.channels and not source.sounds:
            self.plan.notes.append(f"{event.title} is silent: {source} has no sound.")
        begins = source.time_of(found.start, rate)
        for channel in event.channels if source.sounds else ():
            piece = Piece(self._sound_track(source, channel), begins, begins + until - at, at, until)
            if piece not in self._heard:  # a stereo track is on two channels, and is placed once
                self._heard.add(piece)
                self._pieces.setdefault(("audio", channel), []).append((piece, index))
        self.plan.events += 1

    def _find(self, event: Event, length: Fraction) -> Found:
        """It also checks that the event takes as many frames as it fills."""
        if not (isinstance(event.source_in, str) and isinstance(event.source_out, str)):
            return self._finder.find(event, length, self._rate)
        # The source may count in another way than the list, so the list's length is only for finding it.
        listed = self._count(event.source_out) - self._count(event.source_in)
        sought = min(length, max(listed, Fraction(1)))
        found = self._finder.find(event, sought, self._rate)
        count, stop = (
            source_count(found.source, text, self._rate) for text in (event.source_in, event.source_out)
        )
        taken = (stop - count) % frames_a_day(self._rate, bool(found.source.is_drop_frame(self._rate)))
        if taken != length:
            what = f"a speed change ({event.source_in} to {event.source_out} is to fill {length} frames)"
            raise ValueError(not_a_cut(what))
        return found if sought == length else self._finder.find(event, length, self._rate)

    def _sound_track(self, source: Source, channel: int) -> Flow:
        """The one that has that channel, or in an OTIO file that place. Failing that, the first."""
        for track in source.sounds:
            channel -= 1 if self._edit.rate else track.metadata["essence_parameters"]["channels"]
            if channel <= 0:
                return track
        return source.sounds[0]

    def _overlap(self, index: int, other: int) -> None:
        problem = f"It overlaps {self._edit.events[other].title} in the edit. Trim one of them."
        self.problems.setdefault(index, problem)

    def _check_overlaps(self, timed: list[_Timed]) -> None:
        latest = None
        for one in sorted(timed, key=lambda one: one.start):
            if latest and one.start < latest.end:
                self._overlap(one.place, latest.place)
            latest = max(latest or one, one, key=lambda one: one.end)

    def _check_track(self, key: TrackKey, pieces: list[tuple[Piece, int]]) -> None:
        kinds = [_traits(piece.origin) for piece, _ in pieces]
        usual = dict(Counter(tuple(kind.items()) for kind in kinds).most_common(1)[0][0])
        latest: tuple[Piece, int] | None = None
        for (piece, index), kind in zip(pieces, kinds, strict=True):
            if latest and piece.at < latest[0].until:
                self._overlap(index, latest[1])
            latest = max(latest or (piece, index), (piece, index), key=lambda item: item[0].until)
            if name := next((name for name in usual if kind[name] != usual[name]), None):
                self.problems.setdefault(
                    index,
                    f"Its {key[0]}'s {name} is {kind[name]}, and the rest of that track's is {usual[name]}. "
                    "Nothing is re-encoded: convert its source, and ingest that.",
                )


def _traits(track: Flow) -> dict[str, object]:
    """What one file cannot change from one cut to the next."""
    pixel = (track.metadata.get("essence_parameters") or {}).get("pixel_aspect_ratio") or {}
    return traits(track) | {
        "rotation": track.tags.get(_tags.ROTATION, "0"),
        "mirroring": track.tags.get(_tags.MIRRORED, "false"),
        "pixel aspect ratio": Fraction(pixel.get("numerator", 1), pixel.get("denominator", 1)),
    }
