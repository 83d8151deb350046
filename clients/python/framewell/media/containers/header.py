"""A track's header: the MP4 boxes that hold its codec parameters, with HDR and Dolby Vision intact."""

import io
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.packet import PacketSideData, PktSideDataT, packet_sidedata_type_from_literal

from framewell.media.containers.boxes import MEDIA_HEADER, SAMPLE_DESCRIPTION, boxes, rewrite, timescale_at
from framewell.media.containers.codecs import IN_MP4
from framewell.media.containers.pyav import open_input, valid_text
from framewell.media.containers.sample_entry import colour_box, with_boxes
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
_NAMED_BY_HEADER = ("h264", "hevc", "aac")
"""Some others, such as MP2 and MP3, are told apart only by a frame."""
_SELF_DESCRIBING = IN_MP4 | {"prores", "dnxhd", "jpeg2000", "mjpeg", "dvvideo", "ffv1"}
_UNSPECIFIED, _FULL_RANGE = 2, 2


class PlainSound(NamedTuple):
    """What a track is stored as, where that is not its source's codec."""

    codec: str
    sample_rate: int
    layout: str
    extradata: bytes | None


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


def set_side_data(packet: Any, kind: PktSideDataT, data: bytes) -> None:
    side: Any = PacketSideData(packet_sidedata_type_from_literal(kind), len(data))  # type: ignore[call-arg]
    side.update(data)
    packet.set_sidedata(side)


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


def make_header(
    source: Stream,
    first: Chunk,
    timescale: int,
    config: bytes | PlainSound | None = None,
    source_boxes: Sequence[bytes] = (),
) -> bytes:
    """The ftyp and moov boxes of a track. `first` is a keyframe, where some codecs keep their parameters.

    `config` replaces the source's extradata, or its whole codec. `source_boxes` are from its sample entry.
    Raises ValueError if neither MP4 nor QuickTime holds the codec.
    """
    codec = config.codec if isinstance(config, PlainSound) else codec_of(source)
    muxers = ("mp4", "mov") if codec in IN_MP4 else ("mov", "mp4")
    # Less common codecs leave their pixel format to the container, and FFmpeg may state another in silence.
    doubtful = source.type == "video" and codec not in _SELF_DESCRIBING and config is None
    expected = _first_picture(source, first) if doubtful else None
    for muxer, same_tag in product(muxers, (False, True) if expected else (False,)):
        try:
            data = _mux(muxer, source, first, config, same_tag)
            header = data[: max(each.end for each in boxes(data) if each.kind == b"moov")]
            if codec in _NAMED_BY_HEADER and not expected and stated_by(header)[0] == codec:
                break
            with open_mp4(data) as check:
                same = [codec_of(stream) for stream in check.streams] == [codec]
                if same and (not expected or _first_picture(check.streams[0], first) == expected):
                    break
        except (av.FFmpegError, ValueError):
            continue
    else:
        raise ValueError("MP4 and QuickTime cannot hold it")

    def retime(body: bytes) -> bytes:
        at = timescale_at(body)
        return body[: at.start] + timescale.to_bytes(4) + body[at.stop :]

    header = rewrite(header, (b"moov", b"udta"), lambda _: None)
    if source.type == "video":
        wanted = [*_colour_boxes(source.codec_context), *source_boxes]
        header = rewrite(header, (b"moov", b"trak", *SAMPLE_DESCRIPTION), lambda old: with_boxes(old, wanted))
    return rewrite(header, (b"moov", b"trak", *MEDIA_HEADER), retime)


def _first_picture(stream: Stream, data: Chunk) -> tuple[str, list[bytes]] | None:
    """Its pixel format and rows, if it can be decoded."""
    decoder = stream.codec_context
    try:
        picture, *_ = decoder.decode(packet_of(data)) + decoder.decode(None)
    except (av.FFmpegError, ValueError):
        return None
    decoder.flush_buffers()
    plane = picture.planes[0]
    if plane.line_size < 0:
        return "bottom up", []
    rows = (memoryview(plane)[row * plane.line_size :][: plane.width] for row in range(0, plane.height, 7))
    return picture.format.name, [] if picture.format.components[0].bits < 8 else list(map(bytes, rows))


def _colour_boxes(context: Any) -> list[bytes]:
    """FFmpeg states a colour only if all three of its parts are known, and in QuickTime never its range."""
    parts, layout = (context.color_primaries, context.color_trc, context.colorspace), context.format
    full = context.color_range == _FULL_RANGE
    # RGB and JPEG say for themselves that they have the full range, and RGB that it has no matrix.
    implied = bool(layout and (layout.is_rgb or layout.name.startswith(("yuvj", "gray", "pal"))))
    known = any(part != _UNSPECIFIED for part in (parts[:2] if implied else parts))
    return [colour_box(*parts, full and not implied)] if known or (full and not implied) else []


def _mux(
    muxer: str, source: Stream, first: Chunk, config: bytes | PlainSound | None, same_tag: bool
) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format=muxer, container_options=_OPTIONS) as output:
        if isinstance(config, PlainSound):
            stream: Stream = output.add_stream(config.codec, config.sample_rate, layout=config.layout)
            stream.codec_context.open()  # which would overwrite the extradata
            extradata = config.extradata
        else:
            stream, extradata = copy_stream(output, source, muxer), config
        if same_tag:
            stream.codec_context.codec_tag = source.codec_context.codec_tag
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


@lru_cache(32)
def stated_by(header: bytes) -> tuple[str | None, bytes]:
    """Its codec and extradata. To open one is a tenth of a short clip's work, and a card's are all alike."""
    with open_mp4(header) as stored:
        [stream] = stored.streams
        return codec_of(stream), getattr(stream.codec_context, "extradata", None) or b""


def is_quicktime(header: bytes) -> bool:
    return header[8:12] == b"qt  "
