"""Decoding pictures from a run of packets that begins at a keyframe."""

from fractions import Fraction
from typing import Any

import av
import numpy as np

from framewell.media.containers.header import open_mp4, packet_of
from framewell.media.containers.pyav import fraction
from framewell.media.decoding.display import Shape, clean_aperture
from framewell.model.buffers import Chunk

LACKS_FRAMES = "it depends on frames that were never stored, or have been deleted"
"""Why a wanted packet gives no picture."""
_DEEPEST_REORDER = 16


def _reorder_depth(times: list[int]) -> int:
    """The most pictures that are decoded before one and shown after it."""
    shown, later = np.array(times), np.zeros(len(times), int)
    for back in range(1, min(_DEEPEST_REORDER + 1, len(times))):
        later[back:] += shown[:-back] > shown[back:]
    return int(later.max())


def decode_video(
    header: bytes, packets: list[Chunk], wanted: set[int], times: list[int]
) -> dict[int, av.VideoFrame]:
    """The wanted pictures, by their places in `packets`. `times` says when each packet is shown."""
    found: dict[Any, av.VideoFrame] = {}
    with open_mp4(header) as template:
        decoder = template.streams.video[0].codec_context
        # FFmpeg's v210 decoder may write past a row's end, and so into the rows of the next thread.
        if len(packets) == 1 and decoder.name != "v210":
            decoder.thread_type = "SLICE"
        else:
            decoder.thread_count = 1  # GOPs are decoded side by side
        skips = decoder.name in ("h264", "mpeg2video")
        if decoder.name == "h264":
            decoder.reorder_depth = _reorder_depth(times)  # or it drops pictures while it learns the depth
        for index, data in enumerate([*packets, None]):
            packet = None
            if data is not None:
                packet = packet_of(data)
                packet.pts = index
                if skips:
                    decoder.skip_frame = "DEFAULT" if index in wanted else "NONREF"
            try:
                decoded = decoder.decode(packet)
            except av.InvalidDataError:
                if index in wanted:
                    raise
                continue  # an open GOP's leading pictures lack their references, and nothing needs them
            found |= {picture.pts: picture for picture in decoded if picture.pts in wanted}
        # The container's ratio overrides the codec's.
        ratio = fraction(template.streams.video[0].sample_aspect_ratio or decoder.sample_aspect_ratio)
    for picture in found.values():
        Shape(ratio or Fraction(1), clean_aperture(header, picture.width, picture.height)).attach(picture)
    return found
