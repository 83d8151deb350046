"""Where an append puts each track. The pictures set the cut, and the other tracks are cut to match."""

from dataclasses import dataclass

from framewell import Flow, TimeRange, Timestamp
from framewell.media import _tags
from framewell.media.joining.grid import Grid, shown_extent, source_start
from framewell.media.joining.pcm import ending_at, holds_pcm, sample_grid
from framewell.media.joining.placing import cut_for
from framewell.model.cut import Cut, Ending
from framewell.model.time import SECOND

_OVERHANG = SECOND // 10
"""Sound that passes the pictures by more is meant to be heard: it is kept, and the pictures get a gap."""


@dataclass(slots=True)
class _Track:
    target: Flow
    start: int
    end: int
    """`start` and `end` are of what its origin has to give."""
    free: int
    """Where the target ends."""

    @property
    def is_video(self) -> bool:
        return self.target.format.endswith(":video")


def plan_append(
    pairs: list[tuple[Flow, Flow]], timerange: TimeRange, may_delete: bool
) -> tuple[dict[str, Cut], dict[str, Ending]]:
    """By each target's id: what it gets, and how its own sound must first be shortened."""
    origins = {target.id: origin for target, origin in pairs}
    tracks = [track for target, origin in pairs if (track := _track(target, origin, timerange))]
    lead = next((track for track in tracks if track.is_video), None)
    if lead is None:
        offset = max((track.free - track.start for track in tracks), default=0)
        return {
            t.target.id: cut_for(t.target, t.start, t.start + offset, t.end + offset, t.free) for t in tracks
        }, {}

    rate, first = lead.target.rate, lead.start
    start, end, taken = lead.start, lead.end, lead.free
    if rate:
        theirs, ours = Grid.of(origins[lead.target.id], rate), Grid.of(lead.target, rate)
        start, end, taken = theirs.snap(start), theirs.snap(end), ours.snap(taken)
    others = [track for track in tracks if (track.is_video, track.start) != (True, first)]
    for track in others:
        track.start = track.start if track.start < start - _OVERHANG else start
        track.end = track.end if track.end > end + _OVERHANG else end
    at = max([taken, *(_needs(track, taken) + start - track.start for track in others)])
    at = ours.not_before(at) if rate and at > taken else at
    until = ours.snap(at + end - start) if rate else at + end - start

    cuts, endings = {}, {}
    for track in tracks:
        if track not in others:
            # A clock in milliseconds may leave the last picture a little past its time. None is left out.
            begins = max(at, track.free)
            cuts[track.target.id] = Cut(first, min(track.end, first + until - begins), begins)
            continue
        begins, ends = at + track.start - start, until + track.end - end
        if may_delete and holds_pcm(track.target):
            point = sample_grid(track.target).nearest(begins)
            if track.free > point + 2 and (ending := ending_at(track.target, point, track.free)):
                endings[track.target.id], track.free = ending, point if ending.samples else ending.start
        cuts[track.target.id] = cut_for(track.target, track.start, begins, ends, track.free)
    return {id: cut for id, cut in cuts.items() if cut.start < cut.end}, endings


def _track(target: Flow, origin: Flow, timerange: TimeRange) -> _Track | None:
    if not (extent := shown_extent(origin, timerange)):
        return None
    (start, end), (low, high) = extent, timerange.bounds_ns()
    if target.format.endswith(":audio"):
        # A codec's priming can end partway through the first frame.
        primed = source_start(origin) if _tags.START in origin.tags else start
        start, end = max(start, low, primed if primed < start + _OVERHANG else start), min(end, high)
    held = target.summary().timerange
    return _Track(target, start, end, 0 if held.is_empty else held.bounds_ns()[1]) if start < end else None


def _needs(track: _Track, pictures_end: int) -> int:
    """From when a track has room."""
    if track.free > pictures_end + _OVERHANG:
        # A clip has whole frames of sound, which may be long ones.
        [last] = track.target.lookup([Timestamp.from_ns(track.free)], match="before")
        if not (track.target.format.endswith(":audio") and last and last.timestamp.ns < pictures_end):
            return track.free
    return pictures_end
