"""Compressed sound across cuts.

A cut gives a frame less time than it plays for, and a gap has no frames. Many players ignore both, and
play frames end to end. So frames are left out, or silent ones put in, to keep those within half a frame.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from statistics import median_high
from typing import Any, NamedTuple

from framewell.media.containers.description import Description
from framewell.media.containers.segment import Sample
from framewell.media.muxing.excerpt import Excerpt
from framewell.media.muxing.track import Track
from framewell.model.time import SECOND

_CLOCK_SLACK = SECOND // 1000
_OPUS_STEP = SECOND // 400
_OPUS_FRAME = SECOND // 50
_FRAME_SIZES = (256, 480, 512, 576, 768, 960, 1024, 1152, 1536, 2048, 2304, 4096, 4608)
"""In samples: those that codecs with frames of one length use."""
_ENCODERS = {"aac": "aac", "ac3": "ac3", "eac3": "eac3", "mp2": "mp2", "opus": "libopus"}


def paced(samples: Iterable[Sample], excerpt: Excerpt[Track], sound: Description) -> Iterator[Sample]:
    """It looks at no frame's bytes."""
    samples = iter(samples)
    opening = list(islice(samples, 32))
    samples, is_opus = chain(opening, samples), excerpt.codec == "opus"
    size = 0 if is_opus or excerpt.codec == "vorbis" else _frame_size(opening, sound.sample_rate)
    if not size and not is_opus:
        yield from samples
        return
    length = size * SECOND / sound.sample_rate or _OPUS_FRAME
    origin = min(opening[0].pts, excerpt.start) if opening else excerpt.start
    heard = 0.0
    """How far past `origin` a player that ignores the times has got."""
    reached = excerpt.start
    recent = deque([_OPUS_FRAME], maxlen=3)

    def silence_until(time: int) -> Iterator[Sample]:
        nonlocal heard
        count = round((time - origin - heard) / length) if time - reached > _CLOCK_SLACK else 0
        if (
            count > 0
            and (silence := silent_frame(excerpt.codec, sound))
            and silence.size == (size or silence.size)
        ):
            heard += count * length
            for n in range(count):
                begins, ends = (reached + (time - reached) * step // count for step in (n, n + 1))
                yield Sample(begins, begins, ends - begins, True, False, silence.data)

    for sample in samples:
        end, plays = sample.pts + sample.duration, length
        yield from silence_until(sample.pts)
        if is_opus:
            # Its frames may be of any length. The two at a cut are taken to be like the one before them.
            recent.append(sample.duration)
            plays = round(max(recent) / _OPUS_STEP) * _OPUS_STEP
        early = heard + plays - (end - origin)
        if early > plays / 2 + _CLOCK_SLACK and excerpt.start < sample.pts and end < excerpt.end:
            continue
        heard, reached = heard + plays, end
        yield sample
    yield from silence_until(excerpt.end)


def _frame_size(samples: list[Sample], rate: int) -> int:
    """0 if the frames are of no usual size. Their times may have been rounded to milliseconds."""
    usual = median_high(sample.duration for sample in samples) if samples else 0
    size = min(_FRAME_SIZES, key=lambda size: abs(size * SECOND // rate - usual))
    return size if abs(size * SECOND // rate - usual) <= _CLOCK_SLACK else 0


class Silence(NamedTuple):
    data: bytes
    size: int
    """In samples."""


@lru_cache(16)
def silent_frame(codec: str, like: Description) -> Silence | None:
    """None unless FFmpeg can encode a frame that the track's decoder takes."""
    if codec not in _ENCODERS or (codec == "opus" and like.channels > 2):
        return None
    import av  # Slow to import, and only a gap needs it.

    try:
        encoder: Any = av.CodecContext.create(_ENCODERS[codec], "w")
        encoder.sample_rate, encoder.layout = like.sample_rate, f"{like.channels}c"
        encoder.format = encoder.codec.audio_formats[0]
        encoder.open()
        frame = av.AudioFrame(encoder.format, encoder.layout, 4 * encoder.frame_size)
        frame.sample_rate = like.sample_rate
        for plane in frame.planes:
            plane.update(bytes(plane.buffer_size))
        packets = encoder.encode(frame) + encoder.encode(None)
    except (av.FFmpegError, ValueError):
        return None
    if codec == "aac" and (encoder.extradata or b"")[:2] != like.config[:2]:
        return None
    return Silence(bytes(packets[2]), encoder.frame_size)
