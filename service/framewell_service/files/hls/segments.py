"""One cut of one track, as a fragment of MP4."""

from framewell.media import _tags
from framewell.media.containers.description import describe_header
from framewell.media.muxing.fragments import plan_pictures, plan_sound
from framewell.model.stream_format import DISCARD
from framewell.model.time import SECOND
from framewell_service.errors import BadRequest, FrameNotFound
from framewell_service.files.hls.programme import is_video, list_spans, middle, playable
from framewell_service.files.laid_out import LaidOut, StreamIndex
from framewell_service.files.movie import refusing
from framewell_service.files.selection import Selection
from framewell_service.files.tables import Headers, as_table
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.flow import Document, Flow

_MOST_FRAMES = 50_000
_LONGEST_SOUND = 1000 * SECOND


async def open_segment(
    reader: FrameReader, selection: Selection, track: tuple[Flow, Document], start: int, end: int, shift: int
) -> LaidOut:
    flow, document = track
    codec, timeline, index = document["tags"][_tags.CODEC], flow.timeline, StreamIndex()
    if not selection.start <= start < end <= selection.end:
        raise _no_segment()
    last_end = await _end_of_last(reader, selection, track, start)
    if is_video(document):
        frames = await _pictures(flow, start, end, goes_on=last_end is not None)
        described = frames[-1:]
    else:
        frames, described = await _sound(flow, selection, start if last_end is None else last_end, start, end)
    if not described:
        raise _no_segment()
    headers = await Headers(reader, document).of([frame.object for frame in (*described, *frames)])
    with refusing():
        stored = describe_header(headers[0])
        if not stored.is_video:
            # Sound of other parameters begins partway through the cut, and is heard from the next.
            frames = [
                f
                for f, header in zip(frames, headers[1:], strict=True)
                if describe_header(header).parameters(codec) == stored.parameters(codec)
            ]
        listed = as_table(frames)
        if stored.is_video:
            follows_break = last_end is None and await _has_pictures_before(selection, start)
            layout = plan_pictures(listed.rows, stored, codec, shift, follows_break=follows_break)
        else:
            layout = plan_sound(listed.rows, stored, codec, shift, start, end)
    if frames:
        index.add(listed)
    return LaidOut(reader, layout, [(timeline, index)])


async def _end_of_last(
    reader: FrameReader, selection: Selection, track: tuple[Flow, Document], start: int
) -> int | None:
    """Where the cut before ends, if this one goes on from it. The URL does not say: that would change it
    in a live playlist, once the cut before has expired.
    """
    videos = [one for one in playable(selection) if is_video(one[1])]
    for lead in [track] if is_video(track[1]) or not videos else videos:
        spans = await list_spans(reader, lead, max(start - SECOND, selection.start), start + 1, {})
        if len(spans) > 1 and spans[-1].start == start and spans[-1].goes_on_from(spans[-2]):
            return spans[-2].end
    return None


async def _has_pictures_before(selection: Selection, start: int) -> bool:
    videos = [flow for flow, document in playable(selection) if is_video(document)]
    return any([await flow.timeline.first_frames(selection.start, start, 1, reverse=True) for flow in videos])


async def _pictures(flow: Flow, start: int, end: int, *, goes_on: bool) -> list[Frame]:
    frames: list[Frame] = []
    async for some in decode_order(flow.timeline, start, end):
        frames += some
        if len(frames) > _MOST_FRAMES:
            raise _too_long()
    shown = next((at for at, frame in enumerate(frames) if not frame.flags & DISCARD), None)
    if goes_on and shown is not None:
        # The player has the GOP before already.
        own = frames[shown].object
        return frames[next(at for at, frame in enumerate(frames) if frame.object is own) :]
    return frames


async def _sound(
    flow: Flow, selection: Selection, since: int, start: int, end: int
) -> tuple[list[Frame], list[Frame]]:
    """The frames that start in the cut, and the one whose header the playlist has named."""
    if end - start > _LONGEST_SOUND:
        raise _too_long()
    timeline, at = flow.timeline, middle(start, end) + 1
    frames = await timeline.first_frames(since, end, _MOST_FRAMES)
    named = await timeline.first_frames(selection.start, at, 1, reverse=True)
    return (
        [frame for frame in frames if frame.timestamp >= since and not frame.flags & DISCARD],
        named or await timeline.first_frames(at, selection.end, 1),
    )


def _no_segment() -> FrameNotFound:
    return FrameNotFound("The range has no such segment, or no longer. Load index.m3u8 again.")


def _too_long() -> BadRequest:
    return BadRequest(
        "That is too long for one segment. Ask for file.mp4, or for a segment that a playlist names."
    )
