"""Putting a VP9 track's alpha back beside its pictures, as Matroska and WebM carry it."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from framewell import Flow, TimeRange
from framewell.media.containers.header import set_side_data
from framewell.media.export.flow_track import FlowTrack
from framewell.media.muxing.excerpt import Excerpt

_ALPHA_ID = (1).to_bytes(8)


def with_alpha(
    packets: Iterator[tuple[int, Any]], video: Excerpt[FlowTrack], alpha: Flow, stack: ExitStack
) -> Iterator[tuple[int, Any]]:
    frames = stack.enter_context(alpha.read(TimeRange.from_ns(video.start, video.end)))
    frame = next(frames, None)
    for time, packet in packets:
        while frame and frame.timestamp.ns < time:
            frame = next(frames, None)
        if frame and frame.timestamp.ns == time:
            set_side_data(packet, "matroska_block_additional", _ALPHA_ID + frame.data)
        yield time, packet
