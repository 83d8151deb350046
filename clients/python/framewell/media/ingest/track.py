"""One track of an input: its packets become samples, and its samples segments."""

import math
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from statistics import median_low
from typing import Any

from framewell.media.containers import bitstream
from framewell.media.containers.codecs import pcm_bits
from framewell.media.containers.header import PlainSound, Stream, codec_of, make_header
from framewell.media.containers.picture_headers import Picture, picture_reader
from framewell.media.containers.pyav import fraction, time_base, valid_text
from framewell.media.containers.segment import Sample
from framewell.media.ingest.cutter import Cut, Cutter
from framewell.media.ingest.display_order import Coded, DisplayOrder
from framewell.media.ingest.glitches import FAR_SECONDS, GlitchFilter
from framewell.media.ingest.packed_frames import PackedFrames
from framewell.media.ingest.plain_sound import unwrapper_for
from framewell.media.ingest.side_data import has_any
from framewell.model.buffers import Chunk

_USUAL_RATES = [Fraction(n * 1000, d) for n in (24, 25, 30, 48, 50, 60, 120) for d in (1000, 1001)]
_LAST_GOP_HOLES = 4
"""A file that was cut without re-encoding may lack a few B-frames at its very end."""
_DECODE_TIMES_ONLY = ("avi", "asf")
"""FFmpeg guesses the display times of these containers, and wrongly for H.264 and HEVC."""
_MOST_PACKING_DELAY = 4


def name_of(stream: Stream) -> str:
    """What messages call a track."""
    facts = (stream.type, codec_of(stream), valid_text(stream.metadata).get("handler_name", "").strip())
    known = [fact if fact.isprintable() else repr(fact) for fact in facts if fact]
    return f"Track {stream.index} ({', '.join(known if not codec_of(stream) else known[:2])})"


class Track:
    """`seconds` is the least that a segment lasts. `rate` is given for a stream with no timestamps.

    In a transport stream or a `lossy` one, a hole is frames that were lost, not a frame that is held.
    `source_boxes` are those of its sample entry in an MP4 file. With `is_alpha`, it is the stream's alpha.
    """

    def __init__(
        self,
        stream: Stream,
        seconds: float,
        transport: bool,
        rate: Fraction | None = None,
        *,
        lossy: bool = False,
        source_boxes: Sequence[bytes] = (),
        is_alpha: bool = False,
    ) -> None:
        self.stream, self.is_alpha, self._source_boxes = stream, is_alpha, source_boxes
        self.name = f"The alpha of track {stream.index}" if is_alpha else name_of(stream)
        self.kind: str = stream.type if stream.type in ("video", "audio") else "data"
        self.codec = codec_of(stream) or ""
        self._transport, self._lossy = transport, transport or lossy
        self._given_rate = rate
        self.tick = tick = 1 / rate if rate else time_base(stream)
        self.timescale: int = tick.denominator
        context = stream.codec_context
        self._unwrapper = unwrapper_for(stream)
        self._unwraps_pcm = self._unwrapper is not None and self.codec != "aac_latm"
        if self.kind == "audio" and (self.timescale < context.sample_rate or self._unwraps_pcm):
            self.timescale = math.lcm(self.timescale, context.sample_rate)  # to trim to the sample
        elif self.kind == "video" and self.timescale < 1000:
            self.timescale *= 100  # finer ticks, to separate two frames with one timestamp
        self._step = int(tick * self.timescale)
        self._slack = self.timescale * 3 // 2000 + 1
        """How far a clock in milliseconds may be from the true time."""
        held = self.timescale // 2 if self._lossy else 1 << 31
        self.cutter = Cutter(round(seconds * self.timescale), held if self.kind == "video" else self._slack)
        self._annex_b = self.codec in ("h264", "hevc") and bitstream.is_annex_b(context.extradata)
        self._config: bytes | PlainSound | None = None
        self._packed = PackedFrames(stream) if self.codec == "mpeg4" else None
        self._pictures = picture_reader(self.codec, context.extradata) if self.kind == "video" else None
        self._reorder_depth: int = context.reorder_depth if self.kind == "video" else 0
        far = FAR_SECONDS * self.timescale if transport else math.inf
        self.glitches: GlitchFilter[Sample] = GlitchFilter(
            round(seconds / 2 * self.timescale), far, squeeze=self.timescale // 2
        )
        self._order = DisplayOrder(self._reorder_depth, self.timescale, self.glitches)
        self._ignores_pts = self.knows_order and stream.container.format.name in _DECODE_TIMES_ONLY
        self._following = self._packing_delay = self._priming_left = 0
        self._last: Sample | None = None
        self.header = b""
        self.skipped = 0
        """The ticks at the start that are decoded and not heard."""
        self.packets = self.before_keyframe = self.wrong_codec = 0
        self.last_packet: Any = None
        self.on_sample: Callable[[Sample], None] | None = None
        """Sees each sample that is a packet's own bytes, as soon as they have been read."""
        self.variable = False
        self._irregular = 0
        self._rate: Fraction | None = None

    @property
    def role(self) -> str:
        return "alpha" if self.is_alpha else self.kind

    @property
    def knows_order(self) -> bool:
        """Whether it can tell the order of its pictures with no times to go by."""
        return self._pictures is not None and self._pictures.knows_order

    def start_anywhere(self, keyframe: Any) -> None:
        """Keep the pictures that come before the first keyframe too, with the parameters of this packet."""
        self._make_header(keyframe, memoryview(keyframe), None)

    def add(self, packet: Any, pts: int | None, dts: int | None) -> list[Cut]:
        """Raises ValueError if the track cannot be kept."""
        self.packets, self.last_packet = self.packets + 1, packet
        data, config = (bytes(packet), None) if self.kind == "data" else self._reframed(packet)
        picture = self._picture(data, packet.is_keyframe or self.kind != "video")
        keyframe = picture.keyframe
        if not self.header and not keyframe:
            self.before_keyframe += 1
            return []
        if not len(data):
            if self._unwrapper and not self.header:  # a feed that was joined before its parameters
                self.before_keyframe += 1
            else:
                self.wrong_codec += 1
            return []
        if self.kind != "data" and (not self.header or config != self._config):
            self._make_header(packet, data, config)
        last = self._last
        duration = self._duration(packet, data)
        if picture.second_field and self._annex_b and last:  # MP4 has both fields in one sample
            added = 0 if self._given_rate else duration
            last.data, last.duration = b"".join((last.data, data)), last.duration + added
            self._following += added
            return []
        if self._ignores_pts and dts is not None:
            pts = None
        known = dts if pts is None else pts
        shown = self._following if known is None else known * self._step
        decoded = dts * self._step if dts is not None else shown
        if self._ignores_pts and self.packets == 2 and self._packed and len(data) < packet.size:
            # The encoder left empty frames while it waited for the pictures to pack.
            gap = decoded - self._following
            self._packing_delay = gap if 0 < gap <= _MOST_PACKING_DELAY * duration else 0
        shown, decoded = shown - self._packing_delay, decoded - self._packing_delay
        if self.kind == "audio":
            edit = packet.is_discard or (last is not None and last.discard)
            if last and self._unwraps_pcm and abs(shown - self._following) < self.timescale // 100:
                shown = self._following  # a DVD's times are rough, and an export would fill each hole
            elif last and not edit and 0 <= last.pts - shown <= self.timescale // 2:
                shown = last.pts + 1
            decoded = shown
            duration = self._trimmed(packet, duration)
        if self.kind == "data":
            # Such packets are rare, and none needs another: each is stored at once.
            self._last = Sample(shown, shown, max(packet.duration or 0, 0) * self._step, True, False, data)
            return [Cut(b"", [self._last], shown, shown + 1)]
        self._last = Sample(shown, decoded, min(duration, 1 << 31), keyframe, packet.is_discard, data)
        self._last.packet = (-1 if packet.pos is None else packet.pos, packet.size)
        if self.on_sample and isinstance(data, memoryview):
            self.on_sample(self._last)
        self._following = decoded + self._last.duration
        if self.kind == "audio":
            self._last.discard |= self._is_unheard(packet, self._last)
            return self.cutter.add(self._last, self.header)
        self._last.gradual = picture.gradual
        self._last.discard |= picture.incomplete
        return self._cut(self._order.add(Coded(self._last, self.header, picture, pts is not None)))

    def flush(self) -> list[Cut]:
        """At the end, give the cutter the pictures that still wait for their times."""
        ready = []
        if self._packed and self._last and len(data := self._packed.rest()):
            sample = Sample(self._following, self._following, self._last.duration, False, False, data)
            ready = self._order.add(Coded(sample, self.header, self._picture(data, False), False))
        return self._cut(ready + self._order.finish())

    def _cut(self, ready: list[Coded]) -> list[Cut]:
        cuts = [cut for coded in ready for cut in self.cutter.add(coded.sample, coded.header)]
        # Whole groups come, so a live segment need not wait for the group after its next keyframe.
        return cuts + self.cutter.release_closed() if ready and ready[-1].picture.order is not None else cuts

    def _picture(self, data: Chunk, flagged: bool) -> Picture:
        if self._pictures:
            return self._pictures.read(data, flagged)
        return Picture(flagged) if self._reorder_depth else Picture(flagged, 0, restarts=True, in_order=True)

    def _reframed(self, packet: Any) -> tuple[Chunk, bytes | PlainSound | None]:
        """The packet's bytes as MP4 frames them, and the parameters that go with them."""
        data: Chunk = memoryview(packet)
        config = self._config
        if self._annex_b:
            data = bitstream.length_prefixed(bytes(packet))
        elif self._unwrapper:
            config, data = self._unwrapper.unwrap(packet) or (config, b"")
        elif self.codec == "aac" and bitstream.is_adts(bytes(data[:8])):
            config, data = bitstream.split_adts(bytes(packet))
        elif self.codec == "aac" and self._transport:
            data = b""  # damage, or an encoder that came back with another codec
        elif has_any(packet) and packet.has_sidedata("new_extradata"):
            config = bytes(packet.get_sidedata("new_extradata"))
        return self._packed.unpacked(data) if self._packed else data, config

    def _make_header(self, packet: Any, data: Chunk, config: bytes | PlainSound | None) -> None:
        # With no channel count, ADTS leaves the layout to the payload, and FFmpeg extracts it.
        in_payload = self.codec == "aac" and isinstance(config, bytes) and not config[1] & 0x78
        whole = self._annex_b or in_payload
        first = memoryview(packet) if whole else data
        boxes = () if self.header else self._source_boxes
        self.header = make_header(self.stream, first, self.timescale, None if whole else config, boxes)
        self._config = config
        if isinstance(config, PlainSound):
            self.codec = config.codec

    def _duration(self, packet: Any, data: Chunk) -> int:
        if self._unwraps_pcm:
            context = self.stream.codec_context
            per_second = pcm_bits(self.codec) // 8 * context.channels * context.sample_rate
            return max(round(len(data) * self.timescale / int(per_second)), 1)
        stated = 0 if self._given_rate else max(packet.duration or 0, 0)
        return stated * self._step or self._usual_duration()

    def _usual_duration(self) -> int:
        context = self.stream.codec_context
        if self.kind == "video" and (rate := self._given_rate or fraction(self.stream.guessed_rate)):
            return max(round(self.timescale / rate), 1)
        if self.kind == "audio" and context.frame_size:
            return max(round(self.timescale * int(context.frame_size) / int(context.sample_rate)), 1)
        return self._last.duration if self._last else 1

    def _trimmed(self, packet: Any, duration: int) -> int:
        if not (has_any(packet) and packet.has_sidedata("skip_samples")):
            return duration
        context = self.stream.codec_context
        head, tail = struct.unpack_from("<II", packet.get_sidedata("skip_samples"))
        per_sample = Fraction(self.timescale, context.sample_rate)
        if self._last is None:
            self.skipped = round(head * per_sample)
        if context.frame_size and tail >= context.frame_size:
            return duration
        if not tail or not (context.frame_size or self.codec == "opus"):
            return duration
        # Some demuxers have already shortened the packet's duration.
        whole = max(duration, self._last.duration if self._last else 0)
        return max(round((context.frame_size * per_sample or whole) - tail * per_sample), 1)

    def _is_unheard(self, packet: Any, sample: Sample) -> bool:
        """Whether a frame is all priming or padding, as in MP3."""
        self._priming_left = self.skipped if self.packets == 1 else self._priming_left
        self._priming_left -= sample.duration
        if self._priming_left >= 0:
            return True
        if not (has_any(packet) and packet.has_sidedata("skip_samples")):
            return False
        _, tail = struct.unpack_from("<II", packet.get_sidedata("skip_samples"))
        return bool(0 < self.stream.codec_context.frame_size <= tail)

    def rate(self, samples: list[Sample]) -> Fraction | None:
        """The video's frame rate, or None if it varies. A stated rate counts only if the samples fit it."""
        if self.kind != "video" or self.variable:
            return None
        if self._rate is None:
            stream = self.stream
            stated = (self._given_rate, stream.guessed_rate, stream.average_rate, stream.base_rate)
            rates = [rate for rate in map(fraction, stated) if rate]
            times = sorted(sample.pts for sample in samples)
            if len(times) > 3:
                step = median_low(later - earlier for earlier, later in pairwise(times)) or 1

                def fits(rate: Fraction) -> bool:
                    return abs(self.timescale / rate - step) <= self._slack

                rates = list(filter(fits, rates)) or sorted(
                    filter(fits, _USUAL_RATES), key=lambda rate: self._misfit(times, rate)
                )
            self._rate = rates[0] if rates else None
            self.variable = not rates
        return self._rate

    def _misfit(self, times: list[int], rate: Fraction) -> float:
        frame, scale = self.timescale * rate.denominator, rate.numerator
        rests = ((time - times[0]) * scale % frame for time in times)
        return max(min(rest, frame - rest) for rest in rests) / frame

    def check_rate(self, cut: Cut) -> None:
        """Notice a frame rate that varies. Frames lost from a transport stream do not count."""
        if (rate := self.rate(cut.samples)) is None:
            return
        period = float(self.timescale / rate)
        shown = [sample for sample in cut.placed() if not sample.discard]
        for sample in shown[:-_LAST_GOP_HOLES] if cut.final else shown:
            frames = max(round(sample.duration / period), 1) if self._lossy else 1
            self._irregular += abs(sample.duration - frames * period) > self._slack
        # A transport stream may have 2% of irregular frames, from glitches and splices, and keep its rate.
        self.variable |= self._irregular > (2 + self.packets // 50 if self._lossy else 0)
