"""A flow that an edit may cut from: its tracks, and where each timecode lies in it."""

import json
import math
from fractions import Fraction
from functools import cached_property

from framewell import Flow, FrameInfo, TimeRange, Timestamp
from framewell.media import _tags
from framewell.media.containers.wave import TIME_REFERENCE
from framewell.media.joining.grid import Grid, shown_extent, source_start
from framewell.media.timecodes import FlowTimecode
from framewell.media.tracks import is_remuxed, media_tracks
from framewell.model.rate import nearest_frame
from framewell.model.time import SECOND
from framewell.model.timecode import format_timecode, frames_a_day
from framewell.sequences.layout import NAMES_TAG


class Source:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.tracks = flow, flow.tracks()
        videos = [t for t in self.tracks if t.format.endswith((":video", ":image")) or NAMES_TAG in t.tags]
        self.pictures = videos[:1] + [track for track in videos[1:2] if "framewell_alpha" in track.tags]
        self.sounds = [t for t in self.tracks if t.format.endswith(":audio") and _tags.CODEC in t.tags]
        self.lead = (self.pictures or self.sounds or self.tracks)[0]
        self.timecode = FlowTimecode.of(self.lead.metadata)

    def __str__(self) -> str:
        return f"{self.flow.label!r} ({self.flow.id})" if self.flow.label else f"flow {self.flow.id}"

    @property
    def is_joined(self) -> bool:
        return any(_tags.JOINED in track.tags for track in self.tracks)

    @cached_property
    def has_whole_segments(self) -> bool:
        return any(map(is_remuxed, media_tracks(self.flow)))

    @property
    def rate(self) -> Fraction | None:
        return self.lead.rate if self.pictures else None

    @cached_property
    def extent(self) -> tuple[int, int]:
        start, end = shown_extent(self.lead, TimeRange()) or (0, 0)
        return max(start, min(source_start(self.lead), end)) if _tags.START in self.lead.tags else start, end

    def is_drop_frame(self, rate: Fraction) -> bool | None:
        """None if it has no timecode of its own at this rate."""
        own = self.timecode
        return own.is_drop_frame if own and own.is_own and own.rate == rate else None

    def _grid(self, rate: Fraction) -> Grid:
        start = source_start(self.lead) if _tags.START in self.lead.tags else self.extent[0]
        return Grid.through(start, rate) if self.pictures else Grid(rate)

    def _count_at_zero(self, rate: Fraction) -> Fraction:
        """Its timecode at its grid's zero, in frames at `rate`."""
        zero, own = self._grid(rate).zero, self.timecode
        if own is None:
            return -self._frames(source_start(self.lead) - zero, rate)
        if self.pictures:
            return Fraction(own.at_zero + round(Fraction(zero, SECOND) * rate))
        seconds = own.at_zero / own.rate
        # A Broadcast WAV file says to the sample when it starts. That holds unless the timecode was edited.
        stated = json.loads(self.flow.tags.get(_tags.FILE_METADATA, "{}")).get(TIME_REFERENCE, "")
        if stated.isdecimal():
            exact = Fraction(int(stated), self.lead.metadata["essence_parameters"]["sample_rate"])
            exact -= Fraction(source_start(self.lead), SECOND)
            seconds = exact if abs(exact - seconds) * own.rate < 2 else seconds
        return seconds * rate

    def _frames(self, ns: int, rate: Fraction) -> Fraction:
        return Fraction(nearest_frame(ns, rate)) if self.pictures else Fraction(ns, SECOND) * rate

    def count_at(self, ns: int, rate: Fraction) -> Fraction:
        return self._count_at_zero(rate) + self._frames(ns - self._grid(rate).zero, rate)

    def time_of(self, count: Fraction, rate: Fraction) -> int:
        return self._grid(rate).zero + math.floor((count - self._count_at_zero(rate)) * SECOND / rate)

    def start_count(self, rate: Fraction) -> Fraction:
        """The count at which the file that it came from began."""
        return self.count_at(
            source_start(self.lead) if _tags.START in self.lead.tags else self.extent[0], rate
        )

    def holding(self, count: Fraction, length: Fraction, rate: Fraction) -> Fraction | None:
        """`count`, or the same timecode past midnight, if it has `length` frames from there."""
        first, end = (self.count_at(ns, rate) for ns in self.extent)
        if not self.pictures:  # an editor counts a frame that the sound only partly fills
            first, end = Fraction(math.floor(first)), Fraction(math.ceil(end))
        day = frames_a_day(rate, bool(self.is_drop_frame(rate)))
        count = first + (count - first) % day
        return count if count + length <= end else None

    def timecodes(self, rate: Fraction) -> str:
        rate = self.rate or rate
        first, end = (round(self.count_at(ns, rate)) for ns in self.extent)
        drop = bool(self.is_drop_frame(rate))
        return f"{format_timecode(first, rate, drop)} to {format_timecode(end, rate, drop)}"

    def ends(self, track: Flow, count: Fraction, length: Fraction, rate: Fraction) -> list[FrameInfo | None]:
        """The frames of a track that are shown first and last."""
        middles = (count + Fraction(1, 2), count + length - Fraction(1, 2))
        return track.lookup(Timestamp.from_ns(self.time_of(middle, rate)) for middle in middles)

    @cached_property
    def _has_every_picture(self) -> bool:
        held = self.lead.summary()
        start, end = held.timerange.bounds_ns()
        return self.rate is not None and held.frames == nearest_frame(end - start, self.rate)

    def missing_pictures(self, count: Fraction, length: Fraction, rate: Fraction) -> int:
        if self._has_every_picture:
            return 0
        start, end = (
            self.time_of(at, rate) for at in (count + Fraction(1, 2), count + length - Fraction(1, 2))
        )
        return int(length) - sum(
            not info.discard for info in self.lead.frames(TimeRange.from_ns(start, end + 1))
        )
