"""Decoding pictures from a run of packets that begins at a keyframe."""

from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np

from framewell.media.containers.header import open_mp4, packet_of
from framewell.media.containers.pyav import fraction
from framewell.media.decoding.display import Shape, clean_aperture
from framewell.model.buffers import Chunk

LACKS_FRAMES = "it depends on frames that were never stored, or have been deleted"
"""Why a wanted packet gives no picture."""
_DEEPEST_REORDER = 16
_UNREFERENCED_SLICE = 1
"""The first byte of such a NAL unit."""


def _reorder_depth(times: list[int]) -> int:
    """The most pictures that are decoded before one and shown after it."""
    shown, later = np.array(times), np.zeros(len(times), int)
    for back in range(1, min(_DEEPEST_REORDER + 1, len(times))):
        later[back:] += shown[:-back] > shown[back:]
    return int(later.max())


def _is_one_unreferenced_slice(packet: Chunk) -> bool:
    """In H.264. A decoder would skip it too, but handing it over takes longer than this."""
    return (
        len(packet) > 4 and packet[4] == _UNREFERENCED_SLICE and int.from_bytes(packet[:4]) == len(packet) - 4
    )


def decode_video(
    header: bytes, packets: list[Chunk], wanted: set[int], times: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """The wanted pictures as they come, with their places in `packets`. `times` says when each is shown.

    The decoder reuses the memory of a picture that the caller has let go of.
    """
    with open_mp4(header) as template:
        stream = template.streams.video[0]
        decoder = stream.codec_context
        # FFmpeg's v210 decoder may write past a row's end, and so into the rows of the next thread.
        if len(packets) == 1 and decoder.name != "v210":
            decoder.thread_type = "SLICE"
        else:
            decoder.thread_count = 1  # GOPs are decoded side by side
        is_h264, skips = decoder.name == "h264", decoder.name in ("h264", "mpeg2video")
        if is_h264:
            decoder.reorder_depth = _reorder_depth(times)  # or it drops pictures while it learns the depth
        for index, data in enumerate([*packets, None]):
            packet = None
            if data is not None:
                if is_h264 and index not in wanted and _is_one_unreferenced_slice(data):
                    continue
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
            for picture in decoded:
                if picture.pts in wanted:
                    # The container's ratio overrides the codec's.
                    ratio = fraction(stream.sample_aspect_ratio or decoder.sample_aspect_ratio) or Fraction(1)
                    Shape(ratio, clean_aperture(header, picture.width, picture.height)).attach(picture)
                    yield picture.pts, picture
