"""The stretch of each track that a file shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from framewell.media import _tags
from framewell.media.containers.pcm import is_plain_samples
from framewell.media.muxing.track import Track, kind_of, tags_of
from framewell.model.time import MIN_NS, SECOND, Timestamp

T = TypeVar("T", bound=Track, covariant=True)

AUDIO_PRE_ROLL = SECOND // 10
"""An audio decoder needs some sound from before, or it starts with a click. Opus asks for 80 ms."""


@dataclass(frozen=True)
class Excerpt(Generic[T]):
    """In nanoseconds. Audio frames may reach beyond it, and are trimmed."""

    track: T
    start: int
    end: int
    at_source_start: bool
    """Whether it starts where its source did, and so comes with all the source's pre-roll."""

    @property
    def tags(self) -> Mapping[str, Any]:
        return tags_of(self.track)

    @property
    def codec(self) -> str:
        return str(self.tags[_tags.CODEC])

    @property
    def is_joined(self) -> bool:
        return _tags.JOINED in self.tags

    @property
    def kind(self) -> str:
        return kind_of(self.track)

    @property
    def read_from(self) -> int:
        """Where the frames begin that the file needs."""
        if self.kind != "audio" or is_plain_samples(self.codec):
            return self.start
        return MIN_NS if self.at_source_start else max(self.start - AUDIO_PRE_ROLL, MIN_NS)


def is_essence(document: Mapping[str, Any]) -> bool:
    """Whether a flow is video or audio that `ingest` stored."""
    return _tags.CODEC in (document.get("tags") or {}) and not document["format"].endswith(":data")


def _source_start(track: Track) -> int:
    tags = tags_of(track)
    return Timestamp(tags[_tags.START]).ns if _tags.START in tags else MIN_NS


def excerpts(tracks: Sequence[T], start: int, end: int) -> list[Excerpt[T]]:
    """For the tracks with frames in the range, as they are now: a recording may go on meanwhile."""
    wanted = start, end
    found: dict[str, Excerpt[T]] = {}
    clipped: tuple[int, ...] = ()
    for track in sorted(tracks, key=lambda track: kind_of(track) != "video"):
        video, joined = kind_of(track) == "video", _tags.JOINED in tags_of(track)
        stretch = wanted if video else (start, end)
        first, last = (next(track.times(*stretch, reverse=back), None) for back in (False, True))
        if first is None or last is None:
            continue
        begins, ends = first[0], last[1]
        if video:
            # Widen the range to whole pictures, so that the audio covers them too.
            start, end = min(start, begins), max(end, ends)
            if not found and (begins > _source_start(track) or joined):
                clipped = begins, ends
        else:
            # The end of a codec's priming, and the edges of a clip, fall partway through an audio frame.
            inside = [at for at in (_source_start(track), *clipped[:1]) if at < first[1]]
            begins = max(begins, start, *inside)
            ends = min(ends, end, *(at for at in clipped[1:] if at > last[0]))
            if joined and (pictures := next((p for p in found.values() if p.kind == "video"), None)):
                # Silence fills it out, so that it stays in sync where a player ignores its start time.
                begins, ends = min(begins, pictures.start), max(ends, pictures.end)
        if begins < ends:
            found[track.id] = Excerpt(track, begins, ends, begins == _source_start(track))
    return [found[track.id] for track in tracks if track.id in found]
