"""Finding the programme of a range: all of it on demand, or its last minutes while it is live."""

from dataclasses import replace
from functools import partial

from framewell.model.time import MIN_NS, SECOND
from framewell_service.files.hls.growth import end_of
from framewell_service.files.hls.programme import Programme, is_video, list_programme, playable
from framewell_service.files.plans import Plans
from framewell_service.files.selection import Selection
from framewell_service.objects.reading import FrameReader
from framewell_service.remuxing.tracks import split_track_id

_LIVE_WINDOW = 300 * SECOND
_LONGEST_LIVE_WINDOW = 3600 * SECOND
"""For a range that has a start."""
_CUTS_HELD_BACK = 2


async def programme_of(plans: Plans, reader: FrameReader, selection: Selection, *, live: bool) -> Programme:
    name = "hls", live, selection.start, selection.end
    if live:
        selection = replace(selection, start=await _window_start(selection))
    return await plans.get(selection, name, partial(list_programme, reader, selection))


async def _window_start(selection: Selection) -> int:
    """The start of a segment, so that none is listed first whole and later in part."""
    tracks = playable(selection)
    leads = [flow for flow, document in tracks if is_video(document)] or [flow for flow, _ in tracks]
    newest = max([await end_of(flow, selection.start, selection.end) for flow in leads], default=MIN_NS)
    start = newest - (_LIVE_WINDOW if selection.start == MIN_NS else _LONGEST_LIVE_WINDOW)
    if start <= selection.start:
        return selection.start
    firsts = [await anext(flow.timeline.segments(start, start + 1, page=1), None) for flow in leads]
    return max(min([start, *(first[0].start for first in firsts if first)]), selection.start)


def ready_cuts(programme: Programme) -> int:
    """How many cuts a growing playlist lists. The newest wait for their sound, but not for ever."""
    cuts = programme.cuts
    heard = min((one.spans[-1].end for one in programme.renditions[1:]), default=cuts[-1].end)
    if split_track_id(cuts[-1].track)[1]:  # A stock client's next segment may add to the last cut.
        heard = min(heard, cuts[-1].start)
    return len(cuts) - sum(cut.end > heard for cut in cuts[1:][-_CUTS_HELD_BACK:])
