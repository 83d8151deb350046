"""Decoding a run of sound's packets, at one sample rate and with some number of channels."""

import math
from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from framewell.media.containers.header import open_mp4, packet_of
from framewell.media.containers.pyav import time_base
from framewell.model.buffers import Chunk
from framewell.model.time import SECOND


def decode_sound(
    header: bytes, packets: list[Chunk], times: list[int], in_step_with: int, rate: int, channels: int
) -> tuple[int, NDArray[np.float32]]:
    """The time of the first sample, and a row for each channel. One sample is at the time `in_step_with`."""
    decoded: list[Any] = []
    with open_mp4(header) as template:
        stream = template.streams.audio[0]
        tick = time_base(stream) * SECOND
        for time, data in zip(times, packets, strict=True):
            packet = packet_of(data)
            packet.pts = round((time - times[0]) / tick)
            try:
                decoded += stream.codec_context.decode(packet)
            except av.InvalidDataError:
                if time >= in_step_with:  # An earlier one only leads in, and may lack what came before it.
                    raise
        decoded += stream.codec_context.decode(None)
    if not decoded:
        return times[0], np.zeros((channels, 0), np.float32)
    # A decoder may drop its first samples, as Opus does, and then says so in their time.
    start, own_rate = times[0] + decoded[0].pts * tick, decoded[0].sample_rate
    # Silence goes in front until a sample at the new rate falls on `in_step_with`.
    lead = -round(Fraction(in_step_with - start) * own_rate / SECOND) % (own_rate // math.gcd(own_rate, rate))
    if lead:
        silence = av.AudioFrame(decoded[0].format.name, decoded[0].layout.name, lead)
        silence.sample_rate = own_rate
        for plane in silence.planes:
            plane.update((b"\x80" if silence.format.name.startswith("u8") else b"\0") * plane.buffer_size)
        decoded.insert(0, silence)
    resampler = av.AudioResampler("fltp", f"{channels}c", rate)
    pieces: list[Any] = [np.zeros((channels, 0), np.float32)]
    for frame in decoded:
        frame.pts = None
        pieces += [piece.to_ndarray() for piece in resampler.resample(frame)]
    pieces += [piece.to_ndarray() for piece in resampler.resample(None)]
    return round(start - Fraction(lead * SECOND, own_rate)), np.concatenate(pieces, axis=1)
