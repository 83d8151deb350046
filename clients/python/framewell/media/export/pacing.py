"""Compressed sound across cuts.

A cut gives a frame less time than it plays for, and a gap has no frames. Many players ignore both, and
play frames end to end. So frames are left out, or silent ones put in, to keep those within half a frame.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

from framewell.media.containers.header import Stream
from framewell.media.containers.segment import Sample
from framewell.media.export.excerpt import Excerpt
from framewell.model.time import SECOND

_CLOCK_SLACK = SECOND // 1000
_OPUS_FRAME = Fraction(SECOND, 50)
_FRAME_SIZES = {"aac": 1024, "ac3": 1536, "eac3": 1536, "mp2": 1152}
"""In samples, for when a header does not say."""
_ENCODERS = {"aac": "aac", "ac3": "ac3", "eac3": "eac3", "mp2": "mp2", "opus": "libopus"}


def paced(
    samples: Iterable[tuple[Sample, int]], excerpt: Excerpt, template: Stream
) -> Iterator[tuple[Sample, int]]:
    """Each frame comes with its padding."""
    context = template.codec_context
    size = context.frame_size or _FRAME_SIZES.get(excerpt.codec, 0)
    if not size and excerpt.codec != "opus":
        yield from samples
        return
    length = Fraction(size * SECOND, context.sample_rate) or _OPUS_FRAME
    silence = _silent_frame(excerpt.codec, context)
    heard: Fraction | None = None
    """How far a player that ignores the times has got."""
    reached = excerpt.start

    def silence_until(time: int) -> Iterator[tuple[Sample, int]]:
        nonlocal heard
        count = round((time - heard) / length) if heard is not None else 0
        if heard is not None and silence and count > 0 and time - reached > _CLOCK_SLACK:
            heard += count * length
            for n in range(count):
                begins, ends = (reached + (time - reached) * step // count for step in (n, n + 1))
                yield Sample(begins, begins, ends - begins, True, False, silence), 0

    for sample, padding in samples:
        end = sample.pts + sample.duration
        if heard is None:
            heard = Fraction(min(sample.pts, excerpt.start))
        yield from silence_until(sample.pts)
        plays = length if size else _opus_length(sample)
        if (
            heard + plays - end > plays / 2 + _CLOCK_SLACK
            and excerpt.start < sample.pts
            and end < excerpt.end
        ):
            continue
        heard, reached = heard + plays, end
        yield sample, padding
    yield from silence_until(excerpt.end)


def _opus_length(sample: Sample) -> Fraction:
    """From the packet's first bytes: RFC 6716, section 3.1."""
    config, code = sample.data[0] >> 3, sample.data[0] & 3
    tenths = (100, 200, 400, 600) if config < 12 else (100, 200) * 2 if config < 16 else (25, 50, 100, 200)
    frames = sample.data[1] & 63 if code == 3 and len(sample.data) > 1 else min(code, 1) + 1
    return Fraction(frames * tenths[config & 3] * SECOND, 10_000)


def _silent_frame(codec: str, like: Any) -> bytes | None:
    """None unless FFmpeg can encode a frame that the track's decoder takes."""
    if codec not in _ENCODERS or (codec == "opus" and like.channels > 2):
        return None
    try:
        encoder: Any = av.CodecContext.create(_ENCODERS[codec], "w")
        encoder.sample_rate, encoder.layout = like.sample_rate, like.layout
        encoder.format = encoder.codec.audio_formats[0]
        encoder.open()
        frame = av.AudioFrame(encoder.format, encoder.layout, 4 * encoder.frame_size)
        frame.sample_rate = like.sample_rate
        for plane in frame.planes:
            plane.update(bytes(plane.buffer_size))
        packets = encoder.encode(frame) + encoder.encode(None)
    except (av.FFmpegError, ValueError):
        return None
    if codec == "aac" and (encoder.extradata or b"")[:2] != (like.extradata or b"")[:2]:
        return None
    return bytes(packets[2]) if like.frame_size in (0, encoder.frame_size) else None
