"""PCM on its way out. Containers play it end to end whatever its times, so it must have no gaps."""

from collections.abc import Iterable, Iterator

from framewell.media import _tags
from framewell.media.containers.pcm import sample_size, samples_in, silent_byte, true_start
from framewell.media.containers.segment import Sample
from framewell.media.muxing.excerpt import Excerpt
from framewell.media.muxing.track import Track
from framewell.model.buffers import Chunk
from framewell.model.time import SECOND, Timestamp

_CLOCK_SLACK = SECOND // 500
_MOST_AHEAD = SECOND // 25
"""A camera whose clock runs fast gives more samples than its recording has time for."""


def gapless_pcm(
    frames: Iterable[Sample], excerpt: Excerpt[Track], start: int, rate: int, channels: int
) -> Iterator[Sample]:
    """The excerpt, cut to the sample, with silence in its gaps and from `start`. Times are nanoseconds."""
    width = sample_size(excerpt.codec) * channels
    silence = memoryview(silent_byte(excerpt.codec) * (rate * width))
    at, count = start, 0

    def next_sample(data: Chunk) -> Sample:
        nonlocal at, count
        begins, count = at, count + len(data) // width
        at = start + count * SECOND // rate
        return Sample(begins, begins, at - begins, True, False, data)

    def silence_until(ns: int) -> Iterator[Sample]:
        missing = samples_in(ns - at, rate)
        for done in range(0, missing, rate):
            yield next_sample(silence[: min(missing - done, rate) * width])

    source_start, usual = Timestamp(excerpt.tags.get(_tags.START, "0:0")).ns, 0
    for frame in frames:
        if frame.discard:
            continue
        begins, usual = frame.pts, usual or len(frame.data) // width
        cut_short = begins + frame.duration > excerpt.end
        if begins - at > (_CLOCK_SLACK if count else 0):
            yield from silence_until(begins)
        cut_into = begins < excerpt.start
        if samples_in(frame.duration, rate) != len(frame.data) // width:
            begins = true_start(begins, source_start, usual, rate)
        ahead = at - begins if at - begins > _MOST_AHEAD else 0
        head = samples_in(max(excerpt.start - begins if cut_into else 0, ahead), rate)
        stop = max(samples_in(excerpt.end - begins, rate), 0) * width if cut_short else None
        if data := frame.data[head * width : stop]:
            yield next_sample(data)
    if excerpt.is_joined and excerpt.end - at > SECOND // rate:
        yield from silence_until(excerpt.end)
