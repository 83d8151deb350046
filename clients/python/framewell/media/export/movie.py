"""A range of a flow as an MP4, QuickTime or WAV file that can be read from any byte."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import tee

from framewell import Flow, FrameInfo, TimeRange
from framewell.media import _tags
from framewell.media.containers.codecs import served_suffix
from framewell.media.export.contents import Contents, contents_of
from framewell.media.export.flow_track import FlowTrack
from framewell.media.muxing.excerpt import is_essence
from framewell.media.muxing.layout import Rewritten
from framewell.media.muxing.movie import plan_movie
from framewell.media.tracks import media_tracks
from framewell.model.buffers import Chunk


def movie_suffix(flow: Flow) -> str | None:
    """The container that holds the flow's codecs. None if there is none."""
    tracks = media_tracks(flow)
    return served_suffix(track.tags[_tags.CODEC] for track in tracks if is_essence(track.metadata))


def open_movie(flow: Flow, suffix: str, timerange: TimeRange | None = None) -> "FlowMovie":
    return FlowMovie(contents_of(flow, f"{flow.label or flow.id}{suffix}", timerange))


class FlowMovie:
    """It lists the frames once, and so does not grow with its flow. Several threads may read it."""

    def __init__(self, contents: Contents) -> None:
        movie = plan_movie(contents.flow.tags, contents.parts, contents.subtitles, contents.container)
        self._layout, self.shown = movie.layout, movie.shown
        self._tracks = [track for track in movie.tracks if isinstance(track, FlowTrack)]
        self.size, self.digest = movie.layout.size, movie.layout.digest

    def into_frame(self, at: int) -> int:
        """How far into its frame a byte of the file lies. Zero if it is in none."""
        for number in range(len(self._tracks)):
            if extent := self._layout.extent_in_stream(number, at, at + 1):
                start, _ = next(self._tracks[number].frames(*extent))
                return extent[0] - start
        return 0

    def read(self, start: int, end: int) -> Generator[Chunk]:
        """Each frame is checked whole, however little of it is wanted."""
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(_Stream(track, self._needed(number, start, end))))
                for number, track in enumerate(self._tracks)
            ]
            for piece in self._layout.pieces(start, end):
                if isinstance(piece, bytes):
                    yield piece
                elif isinstance(piece, Rewritten):
                    stored = piece.stored
                    yield piece.of(b"".join(streams[stored.frame].take(stored.offset, stored.size)))
                else:
                    yield from streams[piece.frame].take(piece.offset, piece.size)

    def _needed(self, number: int, start: int, end: int) -> Iterator[tuple[int, FrameInfo]]:
        if extent := self._layout.extent_in_stream(number, start, end):
            yield from self._tracks[number].frames(*extent)


class _Stream:
    """A track's frames, fetched ahead and taken in order."""

    def __init__(self, track: FlowTrack, frames: Iterator[tuple[int, FrameInfo]]) -> None:
        places, wanted = tee(frames)
        self._fetched = track.flow.fetch(info for _, info in wanted)
        self._frames = zip(places, self._fetched, strict=True)
        self._offset, self._data = 0, memoryview(b"")

    def take(self, offset: int, size: int) -> Iterator[memoryview]:
        end = offset + size
        while offset < end:
            while self._offset + len(self._data) <= offset:
                (self._offset, _), frame = next(self._frames)
                self._data = frame.data
            part = self._data[offset - self._offset : end - self._offset]
            offset += len(part)
            yield part

    def close(self) -> None:
        self._fetched.close()
