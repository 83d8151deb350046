"""One track of an export: stored frames become a muxer's packets."""

import io
import json
import math
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from typing import Any

import av

from framewell import Frame, FrameNotFound, TimeRange
from framewell.media import _tags
from framewell.media._stored_headers import header_changes
from framewell.media.containers import bitstream
from framewell.media.containers.codecs import Container, suffixes_for
from framewell.media.containers.edit_lists import Edit, Run
from framewell.media.containers.header import Stream, copy_stream, open_mp4, packet_of, set_side_data
from framewell.media.containers.mp3 import MOST_HIDDEN
from framewell.media.containers.orientation import Orientation
from framewell.media.containers.pcm import is_plain_samples
from framewell.media.containers.picture_headers import picture_reader
from framewell.media.containers.pyav import fraction, time_base
from framewell.media.containers.segment import Sample, segment_head
from framewell.media.export.excerpt import Excerpt
from framewell.media.export.pacing import paced
from framewell.media.export.pcm import gapless_pcm
from framewell.media.export.wrapped_pcm import WrappedPcm
from framewell.model.buffers import Chunk
from framewell.model.time import SECOND, format_ns

_AUDIO_PRE_ROLL = SECOND // 10
"""An audio decoder needs some sound from before, or it starts with a click. Opus asks for 80 ms."""


def _nearest(value: Fraction) -> int:
    return math.floor(value + Fraction(1, 2))


class OutputTrack:
    def __init__(self, excerpt: Excerpt, container: Container, stack: ExitStack) -> None:
        self.excerpt, self._container = excerpt, container
        flow = excerpt.flow
        self._video, self._pcm = excerpt.kind == "video", is_plain_samples(excerpt.codec)
        lead = 0 if self._video or self._pcm else _AUDIO_PRE_ROLL
        stretch = TimeRange.from_ns(
            None if lead and excerpt.at_source_start else excerpt.start - lead, excerpt.end
        )
        frames = stack.enter_context(flow.read(stretch, decodable=self._video))
        self._changes = deque(header_changes(flow, TimeRange.from_ns(excerpt.start, excerpt.end)))
        first = next(frames, None)
        if first is None or not self._changes:
            raise FrameNotFound(f"The frames of flow {flow.id} in {stretch} were deleted during the export.")
        self._frames = chain([first], frames)
        self.first_ns = first.timestamp.ns
        self.header = self._changes.popleft()[1]
        # Open the header with a frame after it: some muxers need parameters that only a frame holds.
        sample = Sample(0, 0, 1, True, False, first.data)
        file: Any = stack.enter_context(open_mp4(segment_head(self.header, [sample], 0, 1) + first.data))
        self._template: Stream = file.streams[0]
        self._prefixes = self._parameter_changes()
        self.timescale: int = self._template.time_base.denominator
        self.pixel_ratio = fraction(self._template.sample_aspect_ratio) if self._video else None
        self._runs: list[Run] = []
        self._wrapper: WrappedPcm | None = None
        self.shown = 0
        self._starts_gradually = self._video and first.discard and self._is_gradual(sample)
        self.hidden_samples = [0, 0]
        """Those at each end of an MP3 file."""

    def _parameter_changes(self) -> deque[tuple[int, bytes]]:
        """H.264 and HEVC can carry new parameters in a packet. Other codecs must keep theirs."""
        codec, ours = self.excerpt.codec, self._template.codec_context.extradata
        prefixes: deque[tuple[int, bytes]] = deque()
        with open_mp4(self.header) as template:
            current = _parameters(template.streams[0], codec)
        for at, header in self._changes:
            if self._video and Orientation.of_header(header) != Orientation.of_header(self.header):
                raise self._cannot_change("orientation", at)
            with open_mp4(header) as template:
                theirs = _parameters(template.streams[0], codec)
            if theirs == current:
                continue
            current = theirs
            if (
                codec in ("h264", "hevc")
                and len({bitstream.length_size(codec, r) for r in (ours, theirs[0])}) == 1
            ):
                prefixes.append((at, bitstream.parameter_sets(codec, theirs[0])))
            else:
                raise self._cannot_change(f"{codec} parameters", at)
        if prefixes:  # repeat the first parameters too, or a player that seeks back keeps the later ones
            prefixes.appendleft((self.excerpt.start, bitstream.parameter_sets(codec, ours)))
        return prefixes

    def _cannot_change(self, what: str, at: int) -> ValueError:
        return ValueError(
            f"Flow {self.excerpt.flow.id} changes its {what} at {format_ns(at)}, and one file cannot. "
            f"Export the parts: --timerange '_{format_ns(at)})' and '[{format_ns(at)}_'."
        )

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
        tags = self.excerpt.flow.tags
        stream.metadata.update(json.loads(tags.get(_tags.TRACK_METADATA, "{}")))
        if "language" in tags:
            stream.metadata["language"] = tags["language"]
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

        low, high = max(ticks(self.excerpt.start), 0), ticks(self.excerpt.end)
        frames = (
            self._pcm_frames(origin)
            if self._pcm
            else self._video_frames()
            if self._video
            else self._paced_frames()
        )
        joins = self._container.has_edit_list and self._video
        shift, last_dts, latest = 0, None, 0
        for frame, padding in frames:
            pts, dts = ticks(frame.pts), ticks(frame.dts)
            end = max(ticks(frame.pts + frame.duration), pts + 1)
            if last_dts is None:
                self._runs.append(Run(-dts))
                first_dts = latest = dts
            elif joins and frame.keyframe and (dts + shift <= last_dts or pts + shift < latest):
                # At a join, the hidden frames before a cut would overlap earlier ones. Shift them later;
                # the edit list moves the shown frames back.
                shift = latest - dts
                self._runs.append(Run(shift - first_dts))
            if frame.discard:
                self._runs[-1].hidden.append(pts)
            elif end > low:
                self._runs[-1].starts.append(max(pts, low))
                self._runs[-1].ends.append(min(end, high))
            packet = packet_of(frame.data)
            last_dts = dts + shift if last_dts is None else max(dts + shift, last_dts + 1)
            latest = max(latest, end + shift)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, tick, frame.keyframe
            packet.pts, packet.dts, packet.duration = max(pts + shift, last_dts), last_dts, end - pts
            if padding:
                set_side_data(packet, "skip_samples", struct.pack("<IIH", 0, padding, 0))
            yield from self._wrapper.wrapped(frame.dts, packet) if self._wrapper else [(frame.dts, packet)]

    def edits(self) -> list[Edit]:
        return [edit for run in self._runs for edit in run.edits()]

    def _video_frames(self) -> Iterator[tuple[Sample, int]]:
        prefix, key, latest = b"", None, self.first_ns
        group: list[Sample] = []
        for frame in self._frames:
            sample = _sample(frame)
            if sample.keyframe and group and group[0].keyframe and self._is_gradual(sample):
                sample.keyframe = False  # or a player would start here, and skip the hidden frames it needs
            # A player leaves out by itself the pictures that intra refresh has only begun to draw.
            undrawn = not self.shown and self.excerpt.at_source_start and self._starts_gradually
            if sample.discard and not self._container.has_edit_list and not undrawn:
                if key is not None and sample.pts < key and not sample.keyframe:
                    continue  # an open GOP's leading picture, which nothing after it needs
                raise self._cannot_hide(latest)
            if sample.keyframe:
                key = sample.pts
                yield from ((held, 0) for held in group)
                group = []
            group.append(sample)
            if sample.discard:
                continue  # held until the next shown frame says which parameters apply
            self.shown, latest = self.shown + 1, max(latest, sample.pts)
            while self._prefixes and self._prefixes[0][0] <= sample.pts:
                prefix = self._prefixes.popleft()[1]
            if prefix and group[0].keyframe:
                group[0].data = _with_prefix(self.excerpt.codec, prefix, group[0].data, self._template)
            yield from ((held, 0) for held in group)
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

    def _paced_frames(self) -> Iterator[tuple[Sample, int]]:
        frames = self._audio_frames()
        return paced(frames, self.excerpt, self._template) if self.excerpt.is_joined else frames

    def _audio_frames(self) -> Iterator[tuple[Sample, int]]:
        """Each with the number of samples at its end that are padding."""
        excerpt, hides = self.excerpt, self._container.has_edit_list
        trailing: list[Sample] = []
        for frame in self._frames:
            sample = _sample(frame)
            end = sample.pts + sample.duration
            if self._container.muxer == "mp3":
                if self._keeps_for_mp3(sample):
                    yield sample, 0
                continue
            if end <= excerpt.start:
                # Without an edit list only the source's own priming is kept, as FFmpeg would keep it.
                if not hides and not (sample.discard and end >= excerpt.start - _AUDIO_PRE_ROLL):
                    continue
            elif sample.discard:
                # Kept only at the very end. Between joined parts it would need an edit that players ignore.
                trailing.append(sample)
                continue
            trailing.clear()
            self.shown += end > excerpt.start and not sample.discard
            padded = end >= excerpt.end and self._container.is_matroska
            yield sample, self._padding(sample) if padded and excerpt.codec == "opus" else 0
        yield from ((sample, 0) for sample in trailing if hides)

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
        decoder = self._template.codec_context
        decoder.options = {"flags2": "+skip_manual"}
        whole = sum(sound.samples for sound in decoder.decode(packet_of(sample.data)))
        return int(max(whole - round((self.excerpt.end - sample.pts) * decoder.sample_rate / SECOND), 0))

    def _pcm_frames(self, origin: int) -> Iterator[tuple[Sample, int]]:
        context = self._template.codec_context
        start = origin if self._container.muxer in ("mxf", "wav") else self.excerpt.start
        for sample in gapless_pcm(self._frames, self.excerpt, start, context.sample_rate, context.channels):
            self.shown += 1
            yield sample, 0


def _sample(frame: Frame) -> Sample:
    pts = frame.timestamp.ns
    dts = pts if frame.dts is None else frame.dts.ns
    return Sample(pts, dts, frame.duration.ns, frame.keyframe, frame.discard, frame.data)


def _parameters(stream: Stream, codec: str) -> tuple[Any, ...]:
    context = stream.codec_context
    if stream.type == "audio":
        return context.extradata, context.sample_rate, context.channels
    # The others repeat their parameters at each keyframe.
    return (None if codec in ("av1", "vp9", "mpeg2video", "prores", "dnxhd") else context.extradata,)


def _with_prefix(codec: str, prefix: bytes, data: Chunk, template: Stream) -> bytes:
    """Parameter sets go first in a frame, but after its access unit delimiter."""
    size = bitstream.length_size(codec, template.codec_context.extradata)
    delimited = data[size] & 31 == 9 if codec == "h264" else data[size] >> 1 & 63 == 35
    at = size + int.from_bytes(data[:size]) if delimited else 0
    return b"".join((data[:at], prefix, data[at:]))
