"""Single images: decoding a stored one, and saving a picture as one."""

import importlib
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from framewell.media.containers.header import packet_of
from framewell.media.containers.pyav import fraction
from framewell.media.decoding.display import Shape, as_shown, is_deep, orientation_of
from framewell.model.buffers import Chunk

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
_FOR_SCREENS = ("mjpeg", "bmp")
"""These cannot say that their samples are linear."""
_OTHER_READERS = ("exr", "tiff")
"""Modules of this package that read what FFmpeg's decoder of the same name cannot."""


def decode_still(name: str, data: Chunk) -> av.VideoFrame:
    """`name` is the decoder's. Raises ValueError or FFmpegError if it gives no picture."""
    # Their libraries are slow to import, and video needs neither.
    other = importlib.import_module(f"{__package__}.{name}") if name in _OTHER_READERS else None
    decoded: tuple[av.VideoFrame, Fraction | None] | None = None
    if other is None or other.suits_ffmpeg(data):
        try:
            decoded = _decode(name, data)
        except av.FFmpegError:
            if other is None:
                raise
    picture, ratio = decoded or other.decode(data)  # type: ignore[union-attr]
    Shape(ratio or Fraction(1)).attach(picture)
    return picture


def _decode(name: str, data: Chunk) -> tuple[av.VideoFrame, Fraction | None]:
    decoder: Any = av.CodecContext.create(name, "r")
    pictures: list[av.VideoFrame] = decoder.decode(packet_of(data)) + decoder.decode(None)
    if not pictures:
        raise av.InvalidDataError(0, "it holds no image")
    return pictures[0], fraction(decoder.sample_aspect_ratio)


def save_still(picture: av.VideoFrame, path: Path, square_pixels: bool) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"A picture cannot be saved as {path.name}. End the name in {', '.join(_FORMATS)}.")
    path.write_bytes(encode_still(picture, path.suffix.lower(), square_pixels))


def _suits_422(picture: av.VideoFrame, width: int) -> bool:
    """Whether its rows stay whole rows, and at that width have fewer samples of colour than pixels."""
    is_subsampled = picture.format.chroma_width(picture.width) < min(width, picture.width)
    return is_subsampled and not Shape.of(picture).crop and not orientation_of(picture).degrees


def encode_still(
    picture: av.VideoFrame, suffix: str, square_pixels: bool = False, width: int | None = None
) -> bytes:
    name, *layouts = _FORMATS[suffix]
    has_alpha = picture.format.has_palette or any(c.is_alpha for c in picture.format.components)
    layout = layouts[2 * is_deep(picture) + has_alpha]
    if name == "mjpeg" and width and _suits_422(picture, width):
        layout = "yuvj422p"  # a third fewer bytes to encode, send and decode
    # FFmpeg states the pixels' shape in every format but BMP.
    square_pixels |= name == "bmp"
    shown = as_shown(picture, layout, square_pixels=square_pixels, srgb=name in _FOR_SCREENS, width=width)
    shown.pts, ratio = None, Shape.of(shown).pixel_ratio
    encoder: Any = av.CodecContext.create(name, "w")
    encoder.width, encoder.height, encoder.pix_fmt = shown.width, shown.height, layout
    encoder.time_base, encoder.sample_aspect_ratio = Fraction(1), ratio
    if name == "mjpeg":
        encoder.qmin = encoder.qmax = 2
    return b"".join(map(bytes, encoder.encode(shown) + encoder.encode(None)))
