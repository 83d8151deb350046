"""A track's header: the MP4 boxes that hold its codec parameters, with HDR and Dolby Vision intact."""

import io
from typing import Any

import av
from av.container import InputContainer

from framewell.media.containers.boxes import MEDIA_HEADER, boxes, rewrite, timescale_at
from framewell.media.containers.codecs import IN_MP4
from framewell.media.containers.pyav import open_input, valid_text
from framewell.model.buffers import Chunk

Stream = Any
"""A PyAV stream. Which attributes it has depends on its kind."""

_OPTIONS = {
    "movflags": "empty_moov+delay_moov+default_base_moof",
    "use_editlist": "0",
    "fflags": "bitexact",
    "strict": "unofficial",  # or Dolby Vision is left out
}
_MP4_TAGS = ("avc1", "avc3", "hvc1", "hev1", "dvh1")


def codec_of(stream: Stream) -> str | None:
    if stream.codec_context is not None:
        return str(stream.codec_context.codec.canonical_name)
    name = getattr(stream, "name", None)
    return None if name in (None, "none") else str(name)


def packet_of(data: Chunk) -> Any:
    """A copy of `data`. FFmpeg reads past a packet's end, so it needs the padding that this allocates."""
    packet = av.Packet(len(data))
    if len(data):
        packet.update(data)  # type: ignore[arg-type]
    return packet


def copy_stream(output: Any, source: Stream, muxer: str) -> Stream:
    stream = output.add_stream_from_template(source, opaque=True)
    if source.type == "video" and source.sample_aspect_ratio:
        # The container's ratio overrides the codec's, and a template copies only the latter.
        stream.codec_context.sample_aspect_ratio = source.sample_aspect_ratio
    if source.type == "video" and _keeps_tag(source, muxer):
        stream.codec_context.codec_tag = source.codec_context.codec_tag
    return stream


def _keeps_tag(source: Stream, muxer: str) -> bool:
    """Whether to copy the source's four-letter codec tag.

    Only the tag tells ProRes 4444 from 422, and Apple's players refuse HEVC under FFmpeg's default tag.
    """
    if codec_of(source) == "prores":
        return muxer in ("mov", "matroska")
    if "mp4" not in source.container.format.name:
        return False
    tag = source.codec_context.codec_tag
    return tag != "mp4v" if muxer == "mov" else muxer == "mp4" and tag in _MP4_TAGS


def make_header(source: Stream, first: Chunk, timescale: int, extradata: bytes | None = None) -> bytes:
    """The ftyp and moov boxes of a track. `first` is a keyframe, where some codecs keep their parameters.

    Raises ValueError if neither MP4 nor QuickTime holds the codec.
    """
    for muxer in ("mp4", "mov") if codec_of(source) in IN_MP4 else ("mov", "mp4"):
        try:
            data = _mux(muxer, source, first, extradata)
            with open_mp4(data) as check:
                if [codec_of(stream) for stream in check.streams] == [codec_of(source)]:
                    break
        except (av.FFmpegError, ValueError):
            continue
    else:
        raise ValueError("MP4 and QuickTime cannot hold it")

    def retime(body: bytes) -> bytes:
        at = timescale_at(body)
        return body[: at.start] + timescale.to_bytes(4) + body[at.stop :]

    header = data[: next(each.end for each in boxes(data) if each.kind == b"moov")]
    header = rewrite(header, (b"moov", b"udta"), lambda _: None)
    return rewrite(header, (b"moov", b"trak", *MEDIA_HEADER), retime)


def _mux(muxer: str, source: Stream, first: Chunk, extradata: bytes | None) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format=muxer, container_options=_OPTIONS) as output:
        stream = copy_stream(output, source, muxer)
        if extradata:
            stream.codec_context.extradata = extradata
        if language := valid_text(source.metadata).get("language"):
            stream.metadata["language"] = language
        packet = packet_of(first)
        packet.stream, packet.pts, packet.dts, packet.duration, packet.is_keyframe = stream, 0, 0, 1, True
        output.mux(packet)
    return file.getvalue()


def open_mp4(data: bytes) -> InputContainer:
    return open_input(io.BytesIO(data), format="mp4")


def is_quicktime(header: bytes) -> bool:
    return header[8:12] == b"qt  "
