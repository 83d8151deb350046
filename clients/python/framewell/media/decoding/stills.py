"""Single images: decoding a stored one, and saving a picture as one."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from framewell import Flow
from framewell.media.containers.header import packet_of
from framewell.model.buffers import Chunk
from framewell.sequences.formats import decoder_of

# FFmpeg's encoder, and its pixel formats for 8 bits and for more, each without alpha and with.
_PNG = ("png", "rgb24", "rgba", "rgb48be", "rgba64be")
_JPEG = ("mjpeg", *["yuvj444p"] * 4)
_TIFF = ("tiff", "rgb24", "rgba", "rgb48le", "rgba64le")
_FORMATS = {
    ".png": _PNG,
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".dpx": ("dpx", "rgb24", "rgba", "rgb48le", "rgba64le"),
    ".bmp": ("bmp", "bgr24", "bgra", "bgr24", "bgra"),
}
_TURNS: dict[int, list[Any]] = {
    90: [("transpose", "cclock")],
    180: [("hflip", None), ("vflip", None)],
    270: [("transpose", "clock")],
}


def still_decoder(flow: Flow) -> str | None:
    return decoder_of(flow.metadata.get("codec"), flow.metadata.get("container"))


def decode_still(flow: Flow, data: Chunk) -> av.VideoFrame:
    decoder: Any = av.CodecContext.create(still_decoder(flow) or "", "r")
    pictures: list[av.VideoFrame] = decoder.decode(packet_of(data)) + decoder.decode(None)
    if not pictures:
        raise av.InvalidDataError(0, "it holds no image")
    return pictures[0]


def save_still(picture: av.VideoFrame, path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"A picture cannot be saved as {path.name}. End the name in {', '.join(_FORMATS)}.")
    name, *layouts = _FORMATS[path.suffix.lower()]
    components = picture.format.components
    layout = layouts[
        2 * (components[0].bits > 8 and not picture.format.has_palette) + any(c.is_alpha for c in components)
    ]
    # FFmpeg's filters convert as the ffmpeg command does, by the picture's own matrix and range.
    graph = av.filter.Graph()
    steps: list[Any] = [*_TURNS.get(round(picture.rotation) % 360, []), ("format", layout)]
    if picture.rotation:
        steps.append(("sidedata", "mode=delete:type=DISPLAYMATRIX"))
    source = graph.add(
        "buffer",
        f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}:time_base=1/1"
        f":colorspace={int(picture.colorspace)}:range={int(picture.color_range)}",
    )
    graph.link_nodes(source, *(graph.add(*step) for step in steps), graph.add("buffersink")).configure()
    graph.vpush(picture)
    upright = graph.vpull()
    upright.pts = None
    encoder: Any = av.CodecContext.create(name, "w")
    encoder.width, encoder.height, encoder.pix_fmt = upright.width, upright.height, layout
    encoder.time_base = Fraction(1)
    if name == "mjpeg":
        encoder.qmin = encoder.qmax = 2
    path.write_bytes(b"".join(map(bytes, encoder.encode(upright) + encoder.encode(None))))
