"""A picture as the service serves it. This runs in a child process, which is given the frames' bytes."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, islice, pairwise

import av

from framewell.media.decoding.alpha import with_alpha_plane
from framewell.media.decoding.sources import Source
from framewell.media.decoding.stills import decode_still, encode_still
from framewell.media.decoding.video import LACKS_FRAMES, decode_video
from framewell.model.buffers import Chunk


def picture_file(data: memoryview, layers: list[Source], suffix: str, width: int | None) -> bytes:
    """`layers` are the picture and perhaps its alpha, and `data` has the frames of each in turn."""
    ends = accumulate((size for layer in layers for size in layer.sizes), initial=0)
    frames = (data[start:end] for start, end in pairwise(ends))
    picture = reduce(with_alpha_plane, [_decode(layer, frames) for layer in layers])
    return encode_still(picture, suffix, width=width)


def _decode(source: Source, frames: Iterator[Chunk]) -> av.VideoFrame:
    packets = list(islice(frames, len(source.sizes)))
    last = len(packets) - 1
    if source.still_decoder:
        return decode_still(source.still_decoder, packets[last])
    if found := dict(decode_video(source.header, packets, {last}, source.times)):
        return found[last]
    raise ValueError(LACKS_FRAMES)
