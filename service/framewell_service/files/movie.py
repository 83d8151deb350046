"""A range of a flow as one MP4, QuickTime or WAV file."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from framewell.media import _tags
from framewell.media.containers.codecs import CONTAINERS, served_suffix
from framewell.media.muxing.excerpt import excerpts, is_essence
from framewell.media.muxing.layout import Layout
from framewell.media.muxing.movie import holds_subtitles, plan_movie
from framewell.media.muxing.samples import CannotChange
from framewell.media.muxing.track import stretch
from framewell.model import errors as sdk_errors
from framewell_service.errors import BadRequest, FrameNotFound, Gone
from framewell_service.files.laid_out import LaidOut, StreamIndex
from framewell_service.files.plans import Plans
from framewell_service.files.selection import Selection
from framewell_service.files.track import StoredTrack
from framewell_service.objects.reading import FrameReader
from framewell_service.timeline.flow import Document, Flow

SUFFIXES = {".mp4": "video/mp4", ".mov": "video/quicktime", ".wav": "audio/wav"}


@dataclass(frozen=True, eq=False)
class _Plan:
    layout: Layout
    streams: list[tuple[str, StreamIndex]]
    """Each with its track's id."""
    memory: int


@dataclass(frozen=True)
class Movie(LaidOut):
    plan: _Plan
    """Held so that its memory is counted for as long as this is read."""
    left_out: list[str]
    """The ids of the tracks that the container has no place for."""


def essence_of(selection: Selection) -> list[tuple[Flow, Document]]:
    if tracks := [track for track in selection.tracks if is_essence(track[1])]:
        return tracks
    raise BadRequest(
        f"Flow {selection.flow.id} is not video or audio from `framewell ingest`, so it cannot become a "
        "media file without encoding. Read its frames, or export it to a folder. To play an image sequence, "
        "use `framewell url --as viewer`."
    )


def no_frames(selection: Selection) -> FrameNotFound:
    flow_id = selection.flow.id
    return FrameNotFound(
        f"Flow {flow_id} has no frames in {stretch(selection.start, selection.end)}. "
        f"`framewell ls {flow_id}` shows what it covers: give a timerange within that."
    )


def suffix_for(selection: Selection) -> str:
    codecs = [document["tags"][_tags.CODEC] for _, document in essence_of(selection)]
    if suffix := served_suffix(codecs):
        return suffix
    raise BadRequest(f"Neither MP4 nor QuickTime holds all of {', '.join(codecs)}. {_cure(codecs)}")


def _cure(codecs: list[str], alone: str | None = None) -> str:
    """`alone` is the id of a track that the refused container would hold by itself."""
    if suffix := served_suffix(codecs):
        return f"Ask for file{suffix}" + (f", or for one track, as with ?track={alone}." if alone else ".")
    return "Ask for one track's flow, or use `framewell export` to write .mkv."


@contextmanager
def refusing() -> Iterator[None]:
    """What the muxer raises, as the service's errors."""
    try:
        yield
    except CannotChange as error:
        raise BadRequest(
            f"{error.cause} Ask for the timeranges _{error.at}) and [{error.at}_, or for hls/index.m3u8."
        ) from None
    except ValueError as error:
        raise BadRequest(str(error)) from error
    except sdk_errors.FrameNotFound as error:
        raise Gone(str(error)) from None


class Movies:
    def __init__(self, plans: Plans, reader: FrameReader) -> None:
        self._plans, self._reader = plans, reader

    async def open(self, selection: Selection, suffix: str) -> Movie:
        container, essence = CONTAINERS[suffix], essence_of(selection)
        texts = [
            track for track in selection.tracks if holds_subtitles(container, track[1].get("tags") or {})
        ]

        async def make() -> _Plan:
            tracks = [StoredTrack(*track, self._reader) for track in (*essence, *texts)]
            await asyncio.gather(*(track.warm_up(selection.start, selection.end) for track in tracks))
            return await asyncio.to_thread(
                _plan, selection, suffix, tracks[: len(essence)], tracks[len(essence) :]
            )

        plan = await self._plans.get(selection, (suffix, selection.start, selection.end), make)
        timelines = {flow.id: flow.timeline for flow, _ in (*essence, *texts)}
        left_out = [flow.id for flow, _ in selection.tracks if flow.id not in timelines]
        return Movie(
            self._reader, plan.layout, [(timelines[id], index) for id, index in plan.streams], plan, left_out
        )


def _plan(selection: Selection, suffix: str, essence: list[StoredTrack], texts: list[StoredTrack]) -> _Plan:
    container = CONTAINERS[suffix]
    with refusing():
        parts = excerpts(essence, selection.start, selection.end)
        if not parts:
            raise no_frames(selection)
        codecs = [part.codec for part in parts]
        if refusal := container.refusal(codecs):
            alone = next((part.track.id for part in parts if container.holds(part.codec)), None)
            raise BadRequest(f"A {suffix} file {refusal}. {_cure(codecs, alone)}")
        movie = plan_movie(selection.document.get("tags") or {}, parts, texts, container)
    indexes = {track.id: track.index for track in (*essence, *texts)}
    streams = [(track.id, indexes[track.id]) for track in movie.tracks]
    return _Plan(movie.layout, streams, movie.layout.memory + sum(index.memory for _, index in streams))
