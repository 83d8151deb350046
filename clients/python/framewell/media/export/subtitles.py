"""One subtitle track of an export."""

import base64
import io
import json
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from typing import Any

from framewell import Flow, TimeRange
from framewell.media import _tags
from framewell.media.containers.header import packet_of
from framewell.media.containers.pyav import open_input
from framewell.media.containers.subtitles import template_muxer


class SubtitleTrack:
    """The subtitles from `start` to `end`, as a stream of `output`."""

    def __init__(self, flow: Flow, start: int, end: int, output: Any, stack: ExitStack) -> None:
        tags = flow.tags
        self._start, self._end = start, end
        file = io.BytesIO(base64.b64decode(tags[_tags.TEMPLATE]))
        template = stack.enter_context(open_input(file, format=template_muxer(tags[_tags.CODEC])))
        self._stream = output.add_stream_from_template(template.streams[0], opaque=True)
        self._stream.metadata.update(json.loads(tags.get(_tags.TRACK_METADATA, "{}")))
        self._stream.disposition = int(tags.get(_tags.DISPOSITION, 0))
        self._frames = stack.enter_context(flow.read(TimeRange.from_ns(start, end)))

    def packets(self) -> Iterator[tuple[int, Any]]:
        for frame in self._frames:
            start = max(frame.timestamp.ns, self._start)
            packet = packet_of(frame.data)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, Fraction(1, 10**9), True
            packet.pts = packet.dts = start - self._start
            packet.duration = min(frame.timestamp.ns + frame.duration.ns, self._end) - start
            yield start, packet
