"""Subtitles are stored as data flows. A tag holds their template: a tiny file with the codec's parameters."""

import base64
import io

import av

from framewell.media.containers.codecs import SUBTITLE_CODECS
from framewell.media.containers.header import Stream, codec_of, packet_of

_MOST_BYTES = 100_000


def template_muxer(codec: str | None) -> str:
    return "mp4" if codec == "mov_text" else "matroska"


def subtitle_template(source: Stream) -> str | None:
    codec = codec_of(source)
    if codec not in SUBTITLE_CODECS[template_muxer(codec)] or source.codec_context is None:
        return None
    file = io.BytesIO()
    try:
        with av.open(
            file, "w", format=template_muxer(codec), container_options={"fflags": "bitexact"}
        ) as output:
            packet = packet_of(b"\0\0")
            packet.stream = output.add_stream_from_template(source, opaque=True)
            packet.pts, packet.dts, packet.duration = 0, 0, 1
            output.mux(packet)
    except (av.FFmpegError, ValueError):
        return None
    return base64.b64encode(file.getvalue()).decode() if len(file.getvalue()) <= _MOST_BYTES else None
