"""Where the times inside a stock segment lie in its object's timerange.

TAMS says that they are the same. But many clients give no `ts_offset` for a transport stream that starts at
1.4 s, or for video that B-frames delay. The timerange is what the client stated, so the media moves to it.
"""

from framewell.model.stream_format import KEYFRAME
from framewell.model.time import SECOND
from framewell_service.remuxing.result import Result, Track
from framewell_service.timeline.segment import SLIVER_NS

_WRAP_TICKS, _TICKS_A_SECOND = 1 << 33, 90_000
_NEAR_FOR_SOUND = SECOND // 10
_NEAR_FOR_REORDERING = SECOND // 2


def shift_of(result: Result, start: int, end: int) -> int:
    """What to add to the media's times, for an object that is said to cover `start` to `end`."""
    lead = result.tracks[0]
    wraps = 0
    if result.is_transport_stream:
        turn = _WRAP_TICKS * SECOND
        wraps = ((start - lead.shown[0]) * _TICKS_A_SECOND + turn // 2) // turn * turn // _TICKS_A_SECOND
    return wraps + _drift(result.tracks, start - wraps, end - wraps)


def _same(one: int, other: int) -> bool:
    return abs(one - other) <= SLIVER_NS


def _drift(tracks: list[Track], start: int, end: int) -> int:
    """0 where the stated times go by the media's own clock."""
    lead, table = tracks[0], tracks[0].object.table
    first, last = lead.shown
    for time in (first, table.timestamps[0]):  # An open GOP's keyframe is not its first picture.
        if _same(time, start):
            return start - time
    has_more = first < start and end - SLIVER_NS <= last
    surplus = abs(last - first - (end - start))
    if not lead.is_video:  # Its frames seldom begin on the round times that a client may state.
        is_true = has_more or abs(first - start) <= _NEAR_FOR_SOUND
    elif not table.flags[0] & KEYFRAME and abs(first - start) <= _NEAR_FOR_REORDERING:
        is_true = True
    else:
        # A muxed segment's timerange may be that of its sound.
        starts, ends = zip(*(track.shown for track in tracks), strict=True)
        is_of_sound = any(_same(time, start) for time in starts) and any(_same(time, end) for time in ends)
        is_true = (is_of_sound and surplus > SLIVER_NS) or (has_more and 2 * surplus > table.durations[0])
    return 0 if is_true else start - first
