"""One track of an export that FFmpeg writes: stored frames become its packets."""

import io
import math
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from typing import Any

import av

from framewell import Frame, TimeRange
from framewell.media import _tags
from framewell.media._stored_headers import header_changes
from framewell.media.containers import bitstream
from framewell.media.containers.codecs import Container, suffixes_for
from framewell.media.containers.description import describe_header
from framewell.media.containers.header import Stream, copy_stream, open_mp4, packet_of, set_side_data
from framewell.media.containers.mp3 import MOST_HIDDEN
from framewell.media.containers.pcm import is_plain_samples
from framewell.media.containers.picture_headers import picture_reader
from framewell.media.containers.pyav import fraction, time_base
from framewell.media.containers.segment import Sample, segment_head
from framewell.media.export.flow_track import FlowTrack
from framewell.media.export.wrapped_pcm import WrappedPcm
from framewell.media.muxing.excerpt import AUDIO_PRE_ROLL, Excerpt
from framewell.media.muxing.metadata import track_metadata
from framewell.media.muxing.pacing import paced
from framewell.media.muxing.pcm import gapless_pcm
from framewell.media.muxing.samples import deleted_meanwhile, has_new_parameters
from framewell.media.muxing.track import stretch
from framewell.model.time import SECOND, format_ns


def _nearest(value: Fraction) -> int:
    return math.floor(value + Fraction(1, 2))


class OutputTrack:
    def __init__(self, excerpt: Excerpt[FlowTrack], container: Container, stack: ExitStack) -> None:
        self.excerpt, self._container = excerpt, container
        flow = excerpt.track.flow
        self._video, self._pcm = excerpt.kind == "video", is_plain_samples(excerpt.codec)
        frames = stack.enter_context(
            flow.read(stretch(excerpt.read_from, excerpt.end), decodable=self._video)
        )
        self._changes = deque(header_changes(flow, TimeRange.from_ns(excerpt.start, excerpt.end)))
        first = next(frames, None)
        if first is None or not self._changes:
            raise deleted_meanwhile(excerpt)
        self._frames = chain([first], frames)
        self.first_ns = first.timestamp.ns
        header = self._changes.popleft()[1]
        self._stored = describe_header(header)
        # Open the header with a frame after it: some muxers need parameters that only a frame holds.
        sample = Sample(0, 0, 1, True, False, first.data)
        file: Any = stack.enter_context(open_mp4(segment_head(header, [sample], 0, 1) + first.data))
        self._template: Stream = file.streams[0]
        self._prefixes = self._parameter_changes()
        self.pixel_ratio = fraction(self._template.sample_aspect_ratio) if self._video else None
        self._wrapper: WrappedPcm | None = None
        self.shown = 0
        self._starts_gradually = self._video and first.discard and self._is_gradual(sample)
        self.hidden_samples = [0, 0]
        """Those at each end of an MP3 file."""

    def _parameter_changes(self) -> deque[tuple[int, bytes]]:
        """Each time from which keyframes carry the parameter sets of another decoder configuration."""
        changes = [(at, describe_header(header)) for at, header in self._changes]
        if not [at for at, later in changes if has_new_parameters(self.excerpt, self._stored, later, at)]:
            return deque()
        # Repeat the first parameters too, or a player that seeks back keeps the later ones.
        return deque((at, each.config) for at, each in [(self.excerpt.start, self._stored), *changes])

    def add_to(self, output: Any, rate: Fraction | None) -> Stream:
        """Add this track's stream to `output`.

        Only `add_mux_stream` takes a frame rate, and only a template copies every codec parameter. So the
        template goes to a scratch stream, and a null bitstream filter copies the parameters from there.
        """
        if self._pcm and self._container.muxer == "mpegts":
            self._wrapper = WrappedPcm(output, self._template)
            self._stream = self._wrapper.stream
            return self._described(self._stream)
        with av.open(io.BytesIO(), "w", format="null") as scratch:
            model = copy_stream(scratch, self._template, self._container.muxer)
            try:
                stream = self._stream = output.add_mux_stream(self.excerpt.codec, rate)
            except ValueError as error:
                raise av.InvalidDataError(0, str(error)) from None
            scratch.start_encoding()  # writes what `copy_stream` set into the stream's parameters
            av.bitstream.BitStreamFilterContext("null", model, stream)
        stream.time_base = 1 / rate if rate and self._container.muxer == "mxf" else self._template.time_base
        return self._described(stream)

    def _described(self, stream: Stream) -> Stream:
        tags = self.excerpt.tags
        stream.metadata.update(track_metadata(tags))
        stream.disposition = int(tags.get(_tags.DISPOSITION, 0))
        return stream

    def packets(self, origin: int) -> Iterator[tuple[int, Any]]:
        """Each with its decode time in nanoseconds. The file's time zero is `origin`."""
        tick = time_base(self._stream)
        per_ns = 1 / (tick * SECOND)
        # Counted from a frame, so that times which were floored to nanoseconds all round the same way.
        anchor = origin if tick == Fraction(1, 1000) else self.first_ns
        offset = _nearest((anchor - origin) * per_ns)
        top, bottom = per_ns.numerator, per_ns.denominator

        def ticks(ns: int) -> int:
            return int((2 * (ns - anchor) * top + bottom) // (2 * bottom) + offset)

        frames = (
            self._pcm_frames(origin) if self._pcm else self._video_frames() if self._video else self._sound()
        )
        last_dts = None
        for frame in frames:
            pts, dts = ticks(frame.pts), ticks(frame.dts)
            end = max(ticks(frame.pts + frame.duration), pts + 1)
            packet = packet_of(frame.data)
            last_dts = dts if last_dts is None else max(dts, last_dts + 1)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, tick, frame.keyframe
            packet.pts, packet.dts, packet.duration = max(pts, last_dts), last_dts, end - pts
            if padding := self._padding(frame):
                set_side_data(packet, "skip_samples", struct.pack("<IIH", 0, padding, 0))
            yield from self._wrapper.wrapped(frame.dts, packet) if self._wrapper else [(frame.dts, packet)]

    def _video_frames(self) -> Iterator[Sample]:
        prefix, key, latest = b"", None, self.first_ns
        group: list[Sample] = []
        for frame in self._frames:
            sample = _sample(frame)
            if sample.keyframe and group and group[0].keyframe and self._is_gradual(sample):
                sample.keyframe = False  # or a player would start here, and skip the hidden frames it needs
            # A player leaves out by itself the pictures that intra refresh has only begun to draw.
            undrawn = not self.shown and self.excerpt.at_source_start and self._starts_gradually
            if sample.discard and not undrawn:
                if key is not None and sample.pts < key and not sample.keyframe:
                    continue  # an open GOP's leading picture, which nothing after it needs
                raise self._cannot_hide(latest)
            if sample.keyframe:
                key = sample.pts
                yield from group
                group = []
            group.append(sample)
            if sample.discard:
                continue  # held until the next shown frame says which parameters apply
            self.shown, latest = self.shown + 1, max(latest, sample.pts)
            while self._prefixes and self._prefixes[0][0] <= sample.pts:
                prefix = self._prefixes.popleft()[1]
            if prefix and group[0].keyframe:
                group[0].data = bitstream.with_parameter_sets(self.excerpt.codec, prefix, group[0].data)
            yield from group
            group = []

    def _is_gradual(self, sample: Sample) -> bool:
        reader = picture_reader(self.excerpt.codec, self._template.codec_context.extradata)
        return reader is not None and reader.read(sample.data, True).gradual

    def _cannot_hide(self, near: int) -> ValueError:
        codec = self.excerpt.codec
        able = " or ".join(suffix for suffix in suffixes_for([codec]) if suffix != ".mkv")
        return ValueError(
            f"Near {format_ns(near)}, the {codec} video needs frames that are not to be shown, and this "
            f"container cannot hide them. Export to {able or '.mov'}, or cut at keyframes."
        )

    def _sound(self) -> Iterator[Sample]:
        frames = self._audio_frames()
        return paced(frames, self.excerpt, self._stored) if self.excerpt.is_joined else frames

    def _audio_frames(self) -> Iterator[Sample]:
        start = self.excerpt.start
        for sample in map(_sample, self._frames):
            end = sample.pts + sample.duration
            if self._container.muxer == "mp3":
                if self._keeps_for_mp3(sample):
                    yield sample
            elif end <= start:
                # With no edit list, only the source's own priming is kept, as FFmpeg would keep it.
                if sample.discard and end >= start - AUDIO_PRE_ROLL:
                    yield sample
            elif not sample.discard:
                self.shown += 1
                yield sample

    def _keeps_for_mp3(self, sample: Sample) -> bool:
        """It also counts the samples to hide. A frame draws on the bits of those before it."""
        excerpt, rate = self.excerpt, self._template.codec_context.sample_rate
        early = round((excerpt.start - sample.pts) * rate / SECOND)
        if early > MOST_HIDDEN:
            return False
        per_frame = 1152 if rate >= 32000 else 576
        self.hidden_samples[0] = max(self.hidden_samples[0], early)
        self.hidden_samples[1] = max(per_frame - round((excerpt.end - sample.pts) * rate / SECOND), 0)
        self.shown += early < per_frame
        return True

    def _padding(self, sample: Sample) -> int:
        """How many samples at its end Matroska is to hide."""
        is_last = sample.pts + sample.duration >= self.excerpt.end
        if not (is_last and self._container.is_matroska and self.excerpt.codec == "opus"):
            return 0
        decoder = self._template.codec_context
        decoder.options = {"flags2": "+skip_manual"}
        whole = sum(sound.samples for sound in decoder.decode(packet_of(sample.data)))
        return int(max(whole - round((self.excerpt.end - sample.pts) * decoder.sample_rate / SECOND), 0))

    def _pcm_frames(self, origin: int) -> Iterator[Sample]:
        context, frames = self._template.codec_context, map(_sample, self._frames)
        start = origin if self._container.muxer == "mxf" else self.excerpt.start
        for sample in gapless_pcm(frames, self.excerpt, start, context.sample_rate, context.channels):
            self.shown += 1
            yield sample


def _sample(frame: Frame) -> Sample:
    pts = frame.timestamp.ns
    dts = pts if frame.dts is None else frame.dts.ns
    return Sample(pts, dts, frame.duration.ns, frame.keyframe, frame.discard, frame.data)
