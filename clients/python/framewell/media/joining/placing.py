"""Placing one stretch of one track."""

from framewell import Flow, TimeRange
from framewell._editing import refer
from framewell.media import _tags
from framewell.media.joining.pcm import holds_pcm, place_pcm, sample_grid
from framewell.model.cut import Cut


def cut_for(target: Flow, start: int, at: int, until: int, free: int) -> Cut:
    """For media from `start` that is to fill `at` to `until` of a track, which is taken up to `free`."""
    if holds_pcm(target):
        # Both ends go on the target's samples, so that roundings never add up.
        grid = sample_grid(target)
        at, until = grid.nearest(at), grid.nearest(until)
    late = max(free - at, 0)
    return Cut(start + late, start + until - at, at + late)


def place(target: Flow, origin: Flow, cut: Cut) -> None:
    """Safe to repeat. A compressed frame that a cut divides stays whole, and is given less time."""
    if holds_pcm(target):
        place_pcm(target, origin, cut)
    else:
        refer(target, origin, TimeRange.from_ns(cut.start, cut.end), cut.at - cut.start, trim=True)


def mark_joined(track: Flow) -> None:
    if _tags.JOINED not in track.tags:
        track.set_tag(_tags.JOINED, "true")
