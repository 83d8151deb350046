"""The flows that an input becomes, and the segments that go in each. It needs no service."""

import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from framewell import TimeRange, Timestamp
from framewell._catalogue import format_urn
from framewell.media import _tags
from framewell.media.containers.pyav import fraction, valid_text
from framewell.media.containers.segment import Sample
from framewell.media.ingest.cutter import Cut
from framewell.media.ingest.demux import Demuxer
from framewell.media.ingest.describe import describe, metadata_tag
from framewell.media.ingest.input import lacks_timestamps
from framewell.media.ingest.placement import Placement, Segment
from framewell.media.ingest.timecode import timecode_tags
from framewell.media.ingest.track import Track
from framewell.model.bit_rates import BitRates
from framewell.model.rate import frame_start_ns, nearest_frame
from framewell.model.time import SECOND, format_ns
from framewell.model.words import counted

_MOST_EARLY_PACKETS = 10_000
_MOST_CHAPTERS = 1000


@dataclass(frozen=True, slots=True)
class Delivery:
    """A segment to store, with the metadata that the flows must have first."""

    flow_id: str
    segment: Segment
    documents: dict[str, dict[str, Any]]
    """Every flow as it should now be, by id, with the multi flow last. Never changed once delivered."""


@dataclass(slots=True)
class _PlannedFlow:
    id: str
    placement: Placement
    bit_rates: BitRates
    frames: int = 0
    start: int = 0
    end: int = 0


class Plan:
    """`start` is the first frame's time. With `by_clock`, the demuxer's live clock gives it instead."""

    def __init__(
        self, demuxer: Demuxer, id: str, label: str, start: Timestamp | None, by_clock: bool
    ) -> None:
        self._demuxer, self.id, self._label, self._start, self._by_clock = demuxer, id, label, start, by_clock
        self._tracks = demuxer.all_tracks
        self._shift: Fraction | None = None
        self._timecode_tags: dict[str, str] = {}
        self._flows: dict[Track, _PlannedFlow] = {}
        self._documents: dict[str, dict[str, Any]] = {}

    def deliveries(self, progress: Callable[[int], object]) -> Iterator[Delivery]:
        early: list[tuple[Track, Cut]] = []
        for track, cut in self._demuxer.cuts(progress):
            early.append((track, cut))
            if self._shift is None:
                # The first pictures are held for a moment, until their times are sure.
                held = any(t.kind == "video" and t.header and not t.cutter.pending for t in self._tracks)
                waits = track.kind == "data" or (held and track.kind == "audio")
                if waits and len(early) < _MOST_EARLY_PACKETS:
                    continue
                self._fix_times(*next(item for item in early if item[0].kind == "video" or item[0] is track))
            yield from (self._deliver(*item) for item in early)
            early.clear()
        if early and (sound := next((item for item in early if item[0].kind == "audio"), None)):
            self._fix_times(*sound)
            yield from (self._deliver(*item) for item in early)

    def _fix_times(self, cut_track: Track, cut: Cut) -> None:
        """Choose the shift that puts the first picture at `start`, or with no video, the first sound."""
        videos = (track for track in self._tracks if track.kind == "video" and track.cutter.pending)
        lead = cut_track if cut_track.kind == "video" else next(videos, cut_track)
        samples = cut.samples if lead is cut_track else lead.cutter.pending
        first = Fraction(_shown_from(lead, samples), lead.timescale)
        rate = lead.rate(samples)
        # A raw stream may begin with pictures that cannot be shown.
        target = Fraction(0) if lacks_timestamps(self._demuxer.container) else first
        if self._by_clock:
            assert self._demuxer.live_clock
            target = self._demuxer.live_clock.anchor(first, rate)
        elif self._start is not None:
            start = self._start.ns
            target = Fraction(start, SECOND)
            if rate:
                number = nearest_frame(start, rate)
                if frame_start_ns(number, rate) == start >= 0:
                    target = number / rate
        self._shift = target - first
        # Timecode counts at the nominal rate even where the true one varies.
        rate = rate or (fraction(lead.stream.guessed_rate) if lead.kind == "video" else None)
        self._timecode_tags = timecode_tags(self._demuxer.container, self._demuxer.path, rate, target)

    def _deliver(self, track: Track, cut: Cut) -> Delivery:
        track.check_rate(cut)
        if track not in self._flows:
            # Create the flows of all tracks that have begun, so that the multi flow lists them all at once.
            for other in self._tracks:
                if other not in self._flows and (other is track or other.cutter.pending):
                    self._add_flow(other, cut.samples if other is track else other.cutter.pending)
        planned = self._flows[track]
        document = self._documents[planned.id]
        if track.variable and "frame_rate" in (essence := document["essence_parameters"]):
            essence = {name: value for name, value in essence.items() if name != "frame_rate"} | {"vfr": True}
            self._documents = self._documents | {planned.id: document | {"essence_parameters": essence}}
        segment = planned.placement.segment(cut)
        start, planned.end = segment.timerange.bounds_ns()
        planned.start = planned.start if planned.frames else start
        planned.bit_rates.add(segment.size, planned.end - start)
        is_due = cut.final or (not self._demuxer.path and planned.bit_rates.is_due)
        if is_due and track.kind != "data":
            stated = self._documents[planned.id] | planned.bit_rates.state()
            self._documents = self._documents | {planned.id: stated}
        planned.frames += len(segment.frames)
        return Delivery(planned.id, segment, self._documents)

    def _add_flow(self, track: Track, samples: list[Sample]) -> None:
        assert self._shift is not None
        alone = len(self._tracks) == 1
        placement = Placement(track.timescale, self._shift)
        planned = self._flows[track] = _PlannedFlow(
            self.id if alone else _track_flow_id(self.id, track),
            placement,
            BitRates(track.cutter.length * SECOND // (2 * track.timescale)),
        )
        document = describe(track, track.rate(samples))
        document["tags"][_tags.START] = format_ns(placement.ns(_shown_from(track, samples)))
        if track.kind != "data":
            document["tags"] |= self._timecode_tags
        documents = {id: other for id, other in self._documents.items() if id != self.id}
        if alone:
            document["tags"] |= self._file_tags()
            documents[planned.id] = document | {"label": self._label}
        else:
            alike = [other for other in self._tracks if other.role == track.role]
            role = track.role if len(alike) == 1 else f"{track.role} {alike.index(track) + 1}"
            documents[planned.id] = document | {"label": f"{self._label} ({role})"}
            members = [{"id": self._flows[t].id, "role": t.role} for t in self._tracks if t in self._flows]
            multi = {"format": format_urn("multi"), "flow_collection": members, "tags": self._file_tags()}
            documents[self.id] = multi | {"label": self._label}
        self._documents = documents

    def _file_tags(self) -> dict[str, str]:
        assert self._shift is not None
        container, shift = self._demuxer.container, self._shift
        tags = {_tags.FILE_METADATA: metadata_tag(container.metadata)} | self._timecode_tags
        if path := self._demuxer.path:
            tags[_tags.PATH] = str(path.resolve()).encode(errors="replace").decode()
        chapters = [
            {
                "start": format_ns(int((chapter["start"] * tick + shift) * SECOND)),
                "end": format_ns(int((chapter["end"] * tick + shift) * SECOND)),
                "title": valid_text(chapter["metadata"]).get("title", "")[:100],
            }
            for chapter in container.chapters()[:_MOST_CHAPTERS]
            if (tick := fraction(chapter["time_base"]))
        ]
        return tags | ({_tags.CHAPTERS: json.dumps(chapters)} if chapters else {})

    def summary(self) -> list[str]:
        lines = []
        for track in self._tracks:
            if (planned := self._flows.get(track)) and planned.frames:
                essence = self._documents[planned.id]["essence_parameters"]
                facts = [
                    counted(planned.frames, "frame"),
                    *_facts(essence),
                    str(TimeRange.from_ns(planned.start, planned.end)),
                ]
                lines.append(f"{track.name}: {', '.join(facts)}")
        return lines


def _facts(essence: dict[str, Any]) -> list[str]:
    if "sample_rate" in essence:
        return [
            f"{essence['sample_rate']} Hz",
            "mono" if essence["channels"] == 1 else f"{essence['channels']} channels",
        ]
    if "frame_width" not in essence:
        return []
    rate = essence.get("frame_rate")
    pace = f"{Fraction(rate['numerator'], rate['denominator'])} a second" if rate else "variable rate"
    return [f"{essence['frame_width']}x{essence['frame_height']}", pace]


def _shown_from(track: Track, samples: list[Sample]) -> int:
    if track.skipped:
        return samples[0].pts + track.skipped
    return min((sample.pts for sample in samples if not sample.discard), default=max(samples[0].pts, 0))


def _track_flow_id(id: str, track: Track) -> str:
    name = f"{'alpha' if track.is_alpha else 'track'} {track.stream.index}"
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.UUID(id), name).bytes, version=4))
