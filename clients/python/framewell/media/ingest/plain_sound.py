"""Sound in a wrapping that only MPEG streams have, made plain so that MP4 can hold it. No sample changes."""

import copy
from typing import Any, Protocol

import av

from framewell.media.containers.bits import Bits
from framewell.media.containers.header import PlainSound, Stream, codec_of

_LOAS_SYNC = 0x2B7
_SBR, _PARAMETRIC_STEREO = 5, 29
_PLAIN_AAC = range(1, 5)


class Unwrapper(Protocol):
    def unwrap(self, packet: Any) -> tuple[PlainSound, bytes] | None:
        """None if the packet is damaged, or comes before the parameters. ValueError if none can be kept."""


def unwrapper_for(stream: Stream) -> Unwrapper | None:
    codec = codec_of(stream)
    if codec == "aac_latm":
        return _Latm(stream)
    return _WrappedPcm(stream) if codec in ("s302m", "pcm_bluray", "pcm_dvd") else None


class _WrappedPcm:
    def __init__(self, stream: Stream) -> None:
        self._decoder = stream.codec_context
        if codec_of(stream) == "s302m":
            self._decoder.options = {"non_pcm_mode": "copy"}  # or Dolby E is dropped

    def unwrap(self, packet: Any) -> tuple[PlainSound, bytes] | None:
        try:
            sounds = self._decoder.decode(packet)
        except av.FFmpegError:
            return None
        if not sounds:
            return None
        first, data = sounds[0], bytearray()
        for sound in sounds:
            data += memoryview(sound.planes[0])[
                : sound.samples * sound.format.bytes * sound.layout.nb_channels
            ]
        if wide := first.format.bytes == 4:
            del data[::4]  # none of these formats has more than 24 bits
        codec = "pcm_s24le" if wide else "pcm_s16le"
        return PlainSound(codec, first.sample_rate, first.layout.name, None), bytes(data)


class _Unsupported(Exception):
    pass


class _Latm:
    """AAC as DVB sends it, by section 1.7 of ISO/IEC 14496-3."""

    def __init__(self, stream: Stream) -> None:
        self._context = stream.codec_context
        self._config: bytes | None = None

    def unwrap(self, packet: Any) -> tuple[PlainSound, bytes] | None:
        bits = Bits(bytes(packet))
        try:
            if bits.take(24) >> 13 != _LOAS_SYNC:
                return None
            if not bits.take(1):
                self._config = _stream_config(bits)
            size = part = bits.take(8)
            while part == 255:
                size += (part := bits.take(8))
            payload = bits.take_bytes(size)
        except ValueError:
            return None
        except _Unsupported as error:
            if self._config is None:
                raise ValueError(f"its LATM has {error}. Convert it with ffmpeg -c:a aac") from None
            return None
        sound = PlainSound("aac", self._context.sample_rate, self._context.layout.name, self._config)
        return (sound, payload) if self._config and payload else None


def _stream_config(bits: Bits) -> bytes:
    """The AudioSpecificConfig in a StreamMuxConfig."""

    def number() -> int:
        return bits.take(8 * (bits.take(2) + 1))

    if version := bits.take(1):
        if bits.take(1):
            raise _Unsupported("an unknown version")
        number()
    if bits.take(14) & 0x1FFF:
        raise _Unsupported("several frames or programmes in a packet")
    length = number() if version else _config_length(copy.copy(bits))
    config = (bits.take(length) << -length % 8).to_bytes(-(-length // 8))
    if bits.take(3):
        raise _Unsupported("frames of another kind")
    bits.take(8)  # the buffer's fullness
    if bits.take(1):  # other data, and its length
        if version:
            number()
        while not version and bits.take(9) >> 8:
            pass
    bits.take(8 * bits.take(1))  # a checksum
    return config


def _config_length(bits: Bits) -> int:
    """Of an AudioSpecificConfig, in bits."""
    start, profile = bits.left, bits.take(5)
    bits.take(24 * (bits.take(4) == 15))
    channels = bits.take(4)
    if profile in (_SBR, _PARAMETRIC_STEREO):
        bits.take(24 * (bits.take(4) == 15))
        profile = bits.take(5)
    if profile not in _PLAIN_AAC or not channels:
        raise _Unsupported("an unusual profile or channel layout")
    bits.take(1), bits.take(14 * bits.take(1)), bits.take(bits.take(1))
    return start - bits.left
