"""PCM in MPEG-TS, which holds it only in a wrapping: Blu-ray's in .m2ts, or SMPTE 302M. No sample changes."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av

from framewell.media.containers.codecs import pcm_bits
from framewell.media.containers.header import Stream, packet_of
from framewell.model.time import SECOND

_SAMPLES_PER_PACKET = 240
_AES3_BLOCK, _AES3_BLOCK_START = 192, 0x08
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class WrappedPcm:
    def __init__(self, output: Any, template: Stream) -> None:
        self._plain = plain = template.codec_context
        self._width, self._count = pcm_bits(plain.codec.name) // 8, 0
        self._blu_ray = output.name.lower().endswith(".m2ts")
        if self._blu_ray:
            layout = plain.layout.name if plain.channels > 2 else ("mono", "stereo")[plain.channels - 1]
            self.stream = output.add_stream(
                "pcm_bluray", plain.sample_rate, layout=layout, format=plain.format
            )
        elif plain.sample_rate == 48000 and plain.channels in (2, 4, 6, 8):
            self.stream = output.add_mux_stream("s302m", plain.sample_rate)  # PyAV has no encoder for it
        else:
            raise av.InvalidDataError(0, "its PCM must have 2, 4, 6 or 8 channels at 48 kHz")

    def wrapped(self, time: int, packet: Any) -> Iterator[tuple[int, Any]]:
        """The packets that hold the samples of one, each with its time in nanoseconds."""
        data, rate, size = bytes(packet), self._plain.sample_rate, self._width * self._plain.channels
        for first in range(0, len(data) // size, _SAMPLES_PER_PACKET):
            part = data[first * size : (first + _SAMPLES_PER_PACKET) * size]
            item = self._plain.decode(packet_of(part))[0] if self._blu_ray else self._aes3_packet(part)
            item.pts, item.time_base = round(packet.pts * packet.time_base * rate) + first, Fraction(1, rate)
            for each in self.stream.encode(item) if self._blu_ray else [item]:
                each.dts = each.pts
                yield time + first * SECOND // rate, each

    def _aes3_packet(self, data: bytes) -> Any:
        """Each sample is followed by four flag bits, and all go lowest bit first."""
        width, pairs = self._width, self._plain.channels // 2
        stride, samples = 2 * width + 1, len(data) // (2 * width * pairs)
        left, right = bytearray(samples * pairs * stride), bytearray(samples * pairs * stride)
        for byte in range(width):
            left[byte::stride] = data[byte :: 2 * width]
            right[width + byte :: stride] = data[width + byte :: 2 * width]
        for sample in range(-self._count % _AES3_BLOCK, samples, _AES3_BLOCK):
            for pair in range(sample * pairs, (sample + 1) * pairs):
                left[pair * stride + width] = _AES3_BLOCK_START
        self._count += samples
        both = int.from_bytes(left, "little") | int.from_bytes(right, "little") << 4
        header = len(left) << 16 | (pairs - 1) << 14 | (width - 2) * 2 << 4
        packet = packet_of(header.to_bytes(4) + both.to_bytes(len(left), "little").translate(_REVERSED_BITS))
        packet.stream, packet.duration, packet.is_keyframe = self.stream, samples, True
        return packet
