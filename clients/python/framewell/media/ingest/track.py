"""One track of an input: its packets become samples, and its samples segments."""

import math
import struct
from fractions import Fraction
from itertools import pairwise
from statistics import median_low
from typing import Any

from framewell.media.containers import bitstream
from framewell.media.containers.header import Stream, codec_of, make_header
from framewell.media.containers.pyav import fraction, time_base, valid_text
from framewell.media.containers.segment import Sample
from framewell.media.ingest.cutter import Cut, Cutter
from framewell.model.buffers import Chunk

_USUAL_RATES = [Fraction(n * 1000, d) for n in (24, 25, 30, 48, 50, 60, 120) for d in (1000, 1001)]
_LAST_GOP_HOLES = 4
"""A file that was cut without re-encoding may lack a few B-frames at its very end."""


def name_of(stream: Stream) -> str:
    """What messages call a track."""
    facts = (stream.type, codec_of(stream), valid_text(stream.metadata).get("handler_name", "").strip())
    known = [fact if fact.isprintable() else repr(fact) for fact in facts if fact]
    return f"Track {stream.index} ({', '.join(known if not codec_of(stream) else known[:2])})"


class Track:
    """`seconds` is the least that a segment lasts. `rate` is given for a stream with no timestamps.

    In a transport stream or a `lossy` one, a hole is frames that were lost, not a frame that is held.
    """

    def __init__(
        self,
        stream: Stream,
        seconds: float,
        transport: bool,
        rate: Fraction | None = None,
        *,
        lossy: bool = False,
    ) -> None:
        self.stream = stream
        self.name = name_of(stream)
        self.kind: str = stream.type if stream.type in ("video", "audio") else "data"
        self.codec = codec_of(stream) or ""
        self._transport, self._lossy = transport, transport or lossy
        self._given_rate = rate
        self.tick = tick = 1 / rate if rate else time_base(stream)
        self.timescale: int = tick.denominator
        context = stream.codec_context
        if self.kind == "audio" and self.timescale < context.sample_rate:
            self.timescale = math.lcm(self.timescale, context.sample_rate)  # to trim to the sample
        elif self.kind == "video" and self.timescale < 1000:
            self.timescale *= 100  # finer ticks, to separate two frames with one timestamp
        self._step = int(tick * self.timescale)
        self._slack = self.timescale * 3 // 2000 + 1
        """How far a clock in milliseconds may be from the true time."""
        held = self.timescale // 2 if self._lossy else 1 << 31
        self.cutter = Cutter(round(seconds * self.timescale), held if self.kind == "video" else self._slack)
        self._annex_b = self.codec in ("h264", "hevc") and bitstream.is_annex_b(context.extradata)
        self._config: bytes | None = None
        self._last: Sample | None = None
        self.header = b""
        self.skipped = 0
        """The ticks at the start that are decoded and not heard."""
        self.packets = self.before_keyframe = self.wrong_codec = 0
        self.last_packet: Any = None
        self.variable = False
        self._irregular = 0
        self._rate: Fraction | None = None

    def add(self, packet: Any, pts: int | None, dts: int | None) -> list[Cut]:
        """Raises ValueError if the track cannot be kept."""
        keyframe = packet.is_keyframe or self.kind != "video"
        self.packets, self.last_packet = self.packets + 1, packet
        if not self.header and not keyframe:
            self.before_keyframe += 1
            return []
        data = bytes(packet) if self.kind == "data" else self._reframed(packet)
        if not len(data):
            self.wrong_codec += 1
            return []
        last = self._last
        duration = max(packet.duration or 0, 0) * self._step or self._usual_duration()
        following = last.dts + last.duration if last else 0
        shown = (
            following if pts is None and dts is None else (pts if pts is not None else dts or 0) * self._step
        )
        decoded = dts * self._step if dts is not None else shown
        if self.kind == "audio":
            edit = packet.is_discard or (last is not None and last.discard)
            if last and not edit and 0 <= last.pts - shown <= self.timescale // 2:
                shown = last.pts + 1
            decoded = shown
            duration = self._trimmed(packet, duration)
        if self.kind == "data":
            # Such packets are rare, and none needs another: each is stored at once.
            self._last = Sample(shown, shown, max(packet.duration or 0, 0) * self._step, True, False, data)
            return [Cut(b"", [self._last], shown, shown + 1)]
        self._last = Sample(shown, decoded, min(duration, 1 << 31), keyframe, packet.is_discard, data)
        self._last.packet = (-1 if packet.pos is None else packet.pos, packet.size)
        return self.cutter.add(self._last, self.header)

    def _reframed(self, packet: Any) -> Chunk:
        """The packet's bytes as MP4 frames them. It also keeps the header up to date."""
        data: Chunk = memoryview(packet)
        config = self._config
        if self._annex_b:
            data = bitstream.length_prefixed(bytes(packet))
        elif self.codec == "aac" and bitstream.is_adts(bytes(data[:8])):
            config, data = bitstream.split_adts(bytes(packet))
        elif self.codec == "aac" and self._transport:
            return b""  # damage, or an encoder that came back with another codec
        elif packet.has_sidedata("new_extradata"):
            config = bytes(packet.get_sidedata("new_extradata"))
        if not self.header or config != self._config:
            # With no channel count, ADTS leaves the layout to the payload, and FFmpeg extracts it.
            in_payload = self.codec == "aac" and config is not None and not config[1] & 0x78
            whole = self._annex_b or in_payload
            first = memoryview(packet) if whole else data
            self.header = make_header(self.stream, first, self.timescale, None if whole else config)
            self._config = config
        return data

    def _usual_duration(self) -> int:
        context = self.stream.codec_context
        if self.kind == "video" and (rate := self._given_rate or fraction(self.stream.guessed_rate)):
            return max(round(self.timescale / rate), 1)
        if self.kind == "audio" and context.frame_size:
            return max(round(self.timescale * int(context.frame_size) / int(context.sample_rate)), 1)
        return self._last.duration if self._last else 1

    def _trimmed(self, packet: Any, duration: int) -> int:
        if not packet.has_sidedata("skip_samples"):
            return duration
        context = self.stream.codec_context
        head, tail = struct.unpack_from("<II", packet.get_sidedata("skip_samples"))
        per_sample = Fraction(self.timescale, context.sample_rate)
        if self._last is None:
            self.skipped = round(head * per_sample)
        if not tail or not (context.frame_size or self.codec == "opus"):
            return duration
        # Some demuxers have already shortened the packet's duration.
        whole = max(duration, self._last.duration if self._last else 0)
        return max(round((context.frame_size * per_sample or whole) - tail * per_sample), 1)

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
                usual = sorted(_USUAL_RATES, key=lambda rate: self._misfit(times, rate))
                rates = [r for r in rates + usual if abs(self.timescale / r - step) <= self._slack]
            self._rate = rates[0] if rates else None
            self.variable = not rates
        return self._rate

    def _misfit(self, times: list[int], rate: Fraction) -> float:
        # In integers: with fractions, this took a third of the time to ingest a short clip.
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
