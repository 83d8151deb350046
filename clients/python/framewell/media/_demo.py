"""A generated clip: a test card with a frame counter, and a beep each second."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av

_SECONDS, _RATE, _SAMPLE_RATE = 10, 25, 48_000
_WIDTH, _HEIGHT = 640, 360
_ENCODERS = {"libx264": {"preset": "veryfast", "crf": "26"}, "libvpx-vp9": {"deadline": "realtime"}}


def write_demo(path: Path) -> None:
    encoder = next((name for name in _ENCODERS if name in av.codecs_available), None)
    if encoder is None:
        raise ValueError("This build of PyAV can encode neither H.264 nor VP9. Install PyAV from its wheel.")
    with av.open(f"file:{path}", "w", format="mp4") as output:
        video: Any = output.add_stream(encoder, _RATE, {**_ENCODERS[encoder], "g": str(_RATE)})
        context = video.codec_context
        context.width, context.height, context.pix_fmt = _WIDTH, _HEIGHT, "yuv420p"
        context.color_primaries = context.color_trc = context.colorspace = 6  # BT.601, as the card is drawn
        video.metadata["timecode"] = "10:00:00:00"
        audio = output.add_stream("aac", _SAMPLE_RATE, layout="mono")
        pictures = _generate(
            ("testsrc2", f"s={_WIDTH}x{_HEIGHT}:r={_RATE}:d={_SECONDS}"),
            ("format", "yuv420p"),
            ("buffersink",),
        )
        sounds = _generate(
            ("sine", f"f=220:b=4:r={_SAMPLE_RATE}:d={_SECONDS}"), ("volume", "0.5"), ("abuffersink",)
        )
        for stream, graph in ((video, pictures), (audio, sounds)):
            while frame := _next_frame(graph):
                frame.time_base = Fraction(1, _RATE if stream is video else _SAMPLE_RATE)
                output.mux(stream.encode(frame))
            output.mux(stream.encode(None))


def _generate(*steps: tuple[str, ...]) -> Any:
    graph: Any = av.filter.Graph()
    graph.link_nodes(*(graph.add(*step) for step in steps)).configure()
    return graph


def _next_frame(graph: Any) -> Any:
    try:
        frame = graph.pull()
    except EOFError:
        return None
    if isinstance(frame, av.VideoFrame):
        frame.pict_type = av.video.frame.PictureType.NONE  # a source marks every frame as a keyframe
    return frame
