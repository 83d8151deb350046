"""The compact form of a lookup's reply."""

from collections.abc import Awaitable, Callable, Sequence

from framewell.model.compact_lookup import CompactFrame, CompactObject, CompactReply
from framewell.model.stream_format import DISCARD, GRADUAL, KEYFRAME
from framewell_service.api.frames.description import Describer
from framewell_service.objects.record import Frame

_Identity = tuple[str, int, int]


def _identity(frame: Frame) -> _Identity:
    return frame.object.name, frame.offset, frame.timestamp


async def compact_reply(
    describer: Describer,
    found: Sequence[Frame | None],
    needed_for: Callable[[Frame], Awaitable[list[Frame]]] | None,
) -> CompactReply:
    """`needed_for` gives the frames that decoding one needs, with that one last."""
    numbers: dict[str, int] = {}
    reply = CompactReply([], [], [])

    async def rows(frames: Sequence[Frame]) -> list[CompactFrame]:
        made = []
        for frame, told in zip(frames, await describer.describe(frames), strict=True):
            if (number := numbers.setdefault(frame.object.name, len(numbers))) == len(reply.objects):
                reply.objects.append(
                    CompactObject(told.object_id, told.url or "", told.etag or "", told.elsewhere)
                )
            times, flags = (told.timestamp, told.duration, told.dts), frame.flags & (KEYFRAME | DISCARD)
            made.append(CompactFrame(*times, flags, told.crc32c, number, frame.offset, told.size))
        return made

    frames = {frame.timestamp: frame for frame in found if frame}
    runs, places = await _in_runs(frames, needed_for) if needed_for else ([], dict.fromkeys(frames, (0, 0)))
    reply.runs = [await rows(run) for run in runs]
    told = dict(zip(frames, await rows(list(frames.values())), strict=True))
    for frame in found:
        place = frame and places.get(frame.timestamp)
        reply.found.append((told[frame.timestamp], *place) if frame and place else None)
    return reply


async def _in_runs(
    frames: dict[int, Frame], needed_for: Callable[[Frame], Awaitable[list[Frame]]]
) -> tuple[list[list[Frame]], dict[int, tuple[int, int]]]:
    """The runs, and each frame's run and place. The latest frames go first: their runs hold the others."""
    runs: list[list[Frame]] = []
    places = {}
    run: list[Frame] = []
    in_run: dict[_Identity, int] = {}
    for timestamp in sorted(frames, reverse=True):
        place = in_run.get(_identity(frames[timestamp]))
        if place is None or timestamp < run[0].timestamp:
            if not (needed := await needed_for(frames[timestamp])):
                continue
            place, shared = len(needed) - 1, min(len(needed), len(run))
            if not run or list(map(_identity, needed[:shared])) != list(map(_identity, run[:shared])):
                runs.append(run := [])
                shared = 0
            run += needed[shared:]
            # With a second keyframe, or a gradual one, a frame of the run may have another start.
            is_plain = not run[0].flags & GRADUAL and not any(one.flags & KEYFRAME for one in run[1:])
            in_run = {_identity(one): at for at, one in enumerate(run)} if is_plain else {}
        places[timestamp] = len(runs) - 1, place
    return runs, places
