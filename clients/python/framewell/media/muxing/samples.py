"""Which of a track's frames go into a file, and which silence or empty captions between them.

An hour has a quarter of a million frames, so they are handled a table at a time.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import cast

import numpy as np
from xxhash import xxh3_128

from framewell.media.containers import bitstream
from framewell.media.containers.description import Description, describe_header
from framewell.media.containers.pcm import is_plain_samples, sample_size, silent_byte
from framewell.media.containers.segment import Sample
from framewell.media.muxing.excerpt import Excerpt
from framewell.media.muxing.pacing import paced
from framewell.media.muxing.pcm import gapless_pcm
from framewell.media.muxing.track import Column, Rows, Table, Track, run_starts
from framewell.model.buffers import Chunk
from framewell.model.errors import FrameNotFound
from framewell.model.stream_format import DISCARD, GRADUAL, KEYFRAME
from framewell.model.time import SECOND, TimeRange, format_ns

NONE = -1
SAMPLE = np.dtype(
    [
        *((name, "i8") for name in ("pts", "dts", "duration", "size", "source", "literal")),
        ("keyframe", "?"),
        ("hidden", "?"),
    ]
)
"""`source` is an offset in the track's stream. With NONE there, the bytes are a literal's, repeated.
With both, the literal is a decoder's configuration, whose parameter sets go into the frame."""
CHUNK_NS = SECOND // 2
"""The tracks of a file take turns this often."""
_SAMPLES_AT_ONCE = 8192


class CannotChange(ValueError):
    def __init__(self, flow_id: str, what: str, at: int) -> None:
        self.cause = f"Flow {flow_id} changes its {what} at {format_ns(at)}, and one file cannot."
        self.at = format_ns(at)
        super().__init__(f"{self.cause} Export the parts: --timerange '_{self.at})' and '[{self.at}_'.")


class ParametersChange(Exception):
    """Start again, and put parameter sets in every keyframe. A player that seeks back needs the first too."""


def has_new_parameters(excerpt: Excerpt[Track], first: Description, later: Description, at: int) -> bool:
    """H.264 and HEVC can carry new parameters in a frame. Other codecs must keep theirs, or this raises."""
    codec = excerpt.codec
    if later.is_video and later.orientation != first.orientation:
        raise CannotChange(excerpt.track.id, "orientation", at)
    differ = later.parameters(codec) != first.parameters(codec)
    if differ and not first.can_carry(later, codec):
        raise CannotChange(excerpt.track.id, f"{codec} parameters", at)
    return differ


def deleted_meanwhile(excerpt: Excerpt[Track]) -> FrameNotFound:
    stretch = TimeRange.from_ns(excerpt.start, excerpt.end)
    return FrameNotFound(f"The frames of flow {excerpt.track.id} in {stretch} were deleted while being read.")


class Literals(dict[bytes, int]):
    def number(self, data: bytes) -> int:
        return self.setdefault(data, len(self))

    def rows(self, samples: Iterable[Sample], pattern: bytes = b"") -> Iterator[Rows]:
        """A sample whose data is a `range` lies in the stream. Others repeat `pattern`, if one is given."""

        def row(sample: Sample) -> tuple[int, ...]:
            data = cast(Chunk | range, sample.data)
            if isinstance(data, range):
                place = data.start, NONE
            else:
                place = NONE, self.number(pattern or bytes(data))
            return sample.pts, sample.dts, sample.duration, len(data), *place, sample.keyframe, sample.discard

        rows = map(row, samples)
        while some := list(islice(rows, _SAMPLES_AT_ONCE)):
            yield np.array(some, SAMPLE)


class TrackSamples:
    def __init__(self, excerpt: Excerpt[Track], *, in_band: bool = False) -> None:
        """`in_band` is for the second try, after `ParametersChange`."""
        self._excerpt, self._in_band = excerpt, in_band
        tables = excerpt.track.tables(excerpt.read_from, excerpt.end, decodable=excerpt.kind == "video")
        if (first := next(tables, None)) is None:
            raise deleted_meanwhile(excerpt)
        self._tables = chain([first], tables)
        self.first_ns = int(first.rows["pts"][0])
        # The sound before a range may be from another recording.
        shown = np.argmax(first.rows["pts"] + first.rows["duration"] > excerpt.start)
        self._header = first.headers[first.rows["object"][0 if excerpt.kind == "video" else shown]]
        self.literals = Literals()
        self.shown = 0
        self.checksum = xxh3_128()
        """Of the frames' CRCs."""

    @property
    def description(self) -> Description:
        return describe_header(self._header)

    def rows(self, pcm_from: int) -> Iterator[Rows]:
        """In decode order. Silence comes before PCM that starts after `pcm_from`."""
        excerpt = self._excerpt
        if excerpt.kind == "video":
            return self._video()
        if excerpt.kind == "data":
            return self.literals.rows(self._captions())
        sound = self.description
        if is_plain_samples(excerpt.codec):
            samples = gapless_pcm(self._pcm(), excerpt, pcm_from, sound.sample_rate, sound.channels)
            return self.literals.rows(samples, silent_byte(excerpt.codec))
        if excerpt.is_joined:
            return self.literals.rows(paced(chain.from_iterable(map(_each, self._sound())), excerpt, sound))
        return self._sound()

    def _listed(self) -> Iterator[tuple[Table, Rows]]:
        at = 0
        for table in self._tables:
            frames, samples = table.rows, as_samples(table.rows, at)
            at += int(frames["size"].sum())
            self.checksum.update(frames["crc"].tobytes())
            inside = ~samples["hidden"] & (frames["pts"] + frames["duration"] > self._excerpt.start)
            self.shown += int(inside.sum())
            if self._excerpt.kind != "data":
                self._check_headers(table, inside)
            yield table, samples

    def _check_headers(self, table: Table, shown: np.ndarray) -> None:
        for header in dict.fromkeys(table.headers):
            if header != self._header:
                has_it = np.array([each == header for each in table.headers])[table.rows["object"]]
                if len(times := table.rows["pts"][has_it & shown]):
                    later, at = describe_header(header), int(times.min())
                    if has_new_parameters(self._excerpt, self.description, later, at) and not self._in_band:
                        raise ParametersChange

    def _video(self) -> Iterator[Rows]:
        none_shown = False
        """Since the last keyframe."""
        for table, samples in self._listed():
            keys, shown = np.flatnonzero(samples["keyframe"]), np.cumsum(~samples["hidden"])
            if len(keys):
                shown_before = shown[keys] - ~samples["hidden"][keys]
                follows_hidden = np.diff(shown_before, prepend=0 if none_shown else -1) == 0
                # Or a player would start here, and skip the hidden frames that intra refresh needs.
                samples["keyframe"][keys[follows_hidden & (table.rows["flags"][keys] & GRADUAL > 0)]] = False
                none_shown = shown[-1] == shown_before[-1]
            else:
                none_shown = none_shown and not shown[-1]
            if self._in_band:
                self._add_parameters(table, samples)
            yield samples

    def _add_parameters(self, table: Table, samples: Rows) -> None:
        configs = {header: describe_header(header).config for header in dict.fromkeys(table.headers)}
        added = {
            header: len(bitstream.parameter_sets(self._excerpt.codec, c)) for header, c in configs.items()
        }
        numbers = np.array([self.literals.number(configs[header]) for header in table.headers])
        keys = samples["keyframe"]
        objects = table.rows["object"][keys]
        samples["literal"][keys] = numbers[objects]
        samples["size"][keys] += np.array([added[header] for header in table.headers])[objects]

    def _sound(self) -> Iterator[Rows]:
        """A hidden frame between joined parts would need an edit that players ignore, and is left out."""
        for _, samples in self._listed():
            unwanted = samples["hidden"] & (samples["pts"] + samples["duration"] > self._excerpt.start)
            if not unwanted.all():
                yield samples[~unwanted] if unwanted.any() else samples

    def _pcm(self) -> Iterator[Sample]:
        """Frames that follow each other to the sample come as one, up to a chunk's length."""
        sound = self.description
        per_byte = SECOND / (sound.sample_rate * sound.channels * sample_size(self._excerpt.codec))
        for _, frames in self._listed():
            starts: Column = frames["pts"]
            ends = starts + frames["duration"]
            exact = (abs(frames["size"] * per_byte - frames["duration"]) < 2) & ~frames["hidden"]
            exact[0] = False  # `gapless_pcm` takes the first frame for one of the usual size
            turns = (starts - self.first_ns) // CHUNK_NS
            firsts = run_starts(
                exact[1:] & exact[:-1] & (starts[1:] == ends[:-1]) & (turns[1:] == turns[:-1])
            )
            merged = frames[firsts]
            for name in ("size", "duration"):
                merged[name] = np.add.reduceat(frames[name], firsts)
            yield from _each(merged)

    def _captions(self) -> Iterator[Sample]:
        frames = chain.from_iterable(_each(samples) for _, samples in self._listed())
        at, end = self._excerpt.start, self._excerpt.end
        for frame in frames:
            if frame.pts > at:
                yield Sample(at, at, frame.pts - at, True, False, b"\0\0")
            start, at = max(frame.pts, at), min(frame.pts + frame.duration, end)
            yield Sample(start, start, at - start, True, False, frame.data)
        if at < end:
            yield Sample(at, at, end - at, True, False, b"\0\0")


def as_samples(frames: Rows, source: int = 0) -> Rows:
    """For frames whose bytes begin at `source` in the stream."""
    samples = np.empty(len(frames), SAMPLE)
    for name in ("pts", "dts", "duration", "size"):
        samples[name] = frames[name]
    samples["source"], samples["literal"] = source + np.cumsum(frames["size"]) - frames["size"], NONE
    samples["keyframe"], samples["hidden"] = frames["flags"] & KEYFRAME, frames["flags"] & DISCARD
    return samples


def _each(samples: Rows) -> Iterator[Sample]:
    """A range of the stream stands in for each one's bytes: it has their length, and is cut like them."""
    for pts, dts, duration, size, source, _, keyframe, hidden in samples.tolist():
        yield Sample(pts, dts, duration, keyframe, hidden, cast(Chunk, range(source, source + size)))
