"""The stretch of each track that an export shows."""

from dataclasses import dataclass

from framewell import Flow, FrameInfo, TimeRange, Timestamp
from framewell.media import _tags
from framewell.model.time import MIN_NS


@dataclass(frozen=True)
class Excerpt:
    """In nanoseconds. Audio frames may reach beyond it, and are trimmed."""

    flow: Flow
    start: int
    end: int
    at_source_start: bool
    """Whether it starts where its source did, and so comes with all the source's pre-roll."""

    @property
    def codec(self) -> str:
        return str(self.flow.tags[_tags.CODEC])

    @property
    def is_joined(self) -> bool:
        return _tags.JOINED in self.flow.tags

    @property
    def kind(self) -> str:
        return self.flow.format.rpartition(":")[2]


def _end_of(info: FrameInfo) -> int:
    return info.timestamp.ns + max(info.duration.ns, 1)


def _edge(flow: Flow, timerange: TimeRange, reverse: bool = False) -> FrameInfo | None:
    with flow.frames(timerange, reverse=reverse) as frames:
        return next((info for info in frames if not info.discard), None)


def _source_start(flow: Flow) -> int:
    return Timestamp(flow.tags[_tags.START]).ns if _tags.START in flow.tags else MIN_NS


def excerpts(tracks: list[Flow], timerange: TimeRange | None) -> list[Excerpt]:
    """For the tracks with frames in the range, as they are now: a recording may go on meanwhile."""
    wanted = timerange or TimeRange()
    start, end = wanted.bounds_ns()
    found: dict[Flow, Excerpt] = {}
    clipped: tuple[int, ...] = ()
    for flow in sorted(tracks, key=lambda flow: not flow.format.endswith(":video")):
        video = flow.format.endswith(":video")
        stretch = wanted if video else TimeRange.from_ns(start, end)
        first, last = _edge(flow, stretch), _edge(flow, stretch, reverse=True)
        if first is None or last is None:
            continue
        begins, ends = first.timestamp.ns, _end_of(last)
        if video:
            # Widen the range to whole pictures, so that the audio covers them too.
            start, end = min(start, begins), max(end, ends)
            if not found and (begins > _source_start(flow) or _tags.JOINED in flow.tags):
                clipped = begins, ends
        else:
            # The end of a codec's priming, and the edges of a clip, fall partway through an audio frame.
            inside = [at for at in (_source_start(flow), *clipped[:1]) if at < _end_of(first)]
            begins = max(begins, start, *inside)
            ends = min(ends, end, *(at for at in clipped[1:] if at > last.timestamp.ns))
            if _tags.JOINED in flow.tags and (
                pictures := next((p for p in found.values() if p.kind == "video"), None)
            ):
                # Silence fills it out, so that it stays in sync where a player ignores its start time.
                begins, ends = min(begins, pictures.start), max(ends, pictures.end)
        if begins < ends:
            found[flow] = Excerpt(flow, begins, ends, begins == _source_start(flow))
    return [found[flow] for flow in tracks if flow in found]
