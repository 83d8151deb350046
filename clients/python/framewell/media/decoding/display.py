"""Showing a decoded picture as its source means it: cropped, upright and in RGB."""

import math
import struct
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import av
from av.sidedata.sidedata import SideDataContainer

from framewell import FramewellError
from framewell.media.containers.boxes import SAMPLE_DESCRIPTION, VIDEO_ENTRY_BOXES, find
from framewell.media.containers.orientation import Orientation
from framewell.media.decoding.samples import from_samples

Step = tuple[str, str | None]
"""An FFmpeg filter and its arguments."""
_Graphs = dict[tuple[Step, ...], Any]

_TURNS: dict[int, list[Step]] = {
    0: [],
    90: [("transpose", "clock")],
    180: [("hflip", None), ("vflip", None)],
    270: [("transpose", "cclock")],
}
# Matrices and curves go by their numbers in ITU-T H.273.
_UNSPECIFIED, _YCGCO, _LINEAR, _SRGB = 2, 8, 8, 13
_CONVERTED_AS = {3: _UNSPECIFIED, 10: 9}
"""FFmpeg refuses these. Players take the reserved matrix as none, and both of BT.2020's as one."""
_UNCONVERTIBLE = {
    11: "SMPTE 2085",
    12: "chroma-derived",
    13: "chroma-derived",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
_SUBSAMPLED = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")
_MOST_GRAPHS = 4
_TO_SRGB = "maxval*if(lt(val/maxval,0.0031308),12.92*val/maxval,1.055*pow(val/maxval,1/2.4)-0.055)"


@dataclass(frozen=True)
class Shape:
    """What PyAV's pictures do not say of themselves. A picture that has any carries it as `opaque`."""

    pixel_ratio: Fraction = Fraction(1)
    """A pixel's width over its height."""
    crop: tuple[int, int, int, int] | None = None
    """The width, height, left and top of what is to be shown."""

    def attach(self, picture: av.VideoFrame) -> None:
        if self != Shape():
            picture.opaque = self

    @staticmethod
    def of(picture: av.VideoFrame) -> "Shape":
        return picture.opaque if isinstance(picture.opaque, Shape) else Shape()


@lru_cache(32)
def clean_aperture(header: bytes, width: int, height: int) -> tuple[int, int, int, int] | None:
    """The crop that a track's header asks for, if it lies inside the picture."""
    body = find(find(header, b"moov", b"trak", *SAMPLE_DESCRIPTION)[VIDEO_ENTRY_BOXES:], b"clap")
    ratios = list(struct.iter_unpack(">ii", body)) if len(body) == 32 else []
    if not ratios or not all(under for _, under in ratios):
        return None
    wide, high, across, down = (Fraction(*ratio) for ratio in ratios)
    w, h, x, y = map(round, (wide, high, (width - wide) / 2 + across, (height - high) / 2 + down))
    inside = 0 <= x < x + w <= width and 0 <= y < y + h <= height
    return (w, h, x, y) if inside and (w, h) != (width, height) else None


def orientation_of(picture: av.VideoFrame) -> Orientation:
    # `picture.side_data` would make a cycle, and keep the picture in memory until the next collection.
    matrix = SideDataContainer(picture).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    return Orientation.of(struct.unpack("=9i", bytes(matrix))) if matrix else Orientation()


def as_shown(
    picture: av.VideoFrame,
    layout: str = "rgb24",
    *,
    square_pixels: bool = False,
    srgb: bool = False,
    width: int | None = None,
) -> av.VideoFrame:
    """The picture cropped, mirrored and turned as a player shows it, in the pixel format `layout`.

    `square_pixels` stretches it to its shape. `srgb` gives linear light, as in EXR, the curve of a screen.
    `width` scales it to that many square pixels across.
    """
    return _shown(picture, layout, square_pixels, srgb, width)


class ToRgb:
    """Turns pictures into arrays as `as_shown` does, scaled to a height and a width if those are given.

    It keeps its filters from one picture to the next, so it is for one thread at a time.
    """

    def __init__(self, size: tuple[int, int] | None) -> None:
        self._size = size
        self._graphs: _Graphs = {}

    def __call__(self, picture: av.VideoFrame) -> Any:
        return _shown(picture, "rgb24", False, True, None, self._size, self._graphs).to_ndarray()


def _shown(
    picture: av.VideoFrame,
    layout: str,
    square_pixels: bool,
    srgb: bool,
    width: int | None,
    bilinear_to: tuple[int, int] | None = None,
    graphs: _Graphs | None = None,
) -> av.VideoFrame:
    """`bilinear_to` is the height and the width as shown."""
    shape, orientation = Shape.of(picture), orientation_of(picture)
    ratio, curve = shape.pixel_ratio, int(picture.color_trc)
    primaries = int(picture.color_primaries)
    picture = _convertible(picture)
    if layout.startswith("yuvj"):  # FFmpeg would keep the picture's own matrix, which a JPEG cannot state.
        layout = f"pix_fmts={layout}:color_spaces=bt470bg"
    matrix = int(picture.colorspace) if _has_chroma(picture) else _UNSPECIFIED
    # Only the matrix is to be applied, and FFmpeg refuses even that if it does not know the curve.
    steps: list[Step] = [
        (
            "setparams",
            f"color_trc=unknown:color_primaries=unknown:colorspace={_CONVERTED_AS.get(matrix, matrix)}",
        )
    ]
    if srgb and curve == _LINEAR:
        steps += [("format", "rgba64le"), ("lutrgb", ":".join(f"{c}='{_TO_SRGB}'" for c in "rgb"))]
        curve = _SRGB
    if shape.crop or not (width or bilinear_to):  # or else one pass both scales and converts
        steps.append(("format", layout))  # before turning, which subsampled chroma does not survive
    if shape.crop:
        steps.append(("crop", ":".join(map(str, shape.crop))))
    if width:
        wide, high = shape.crop[:2] if shape.crop else (picture.width, picture.height)
        aspect, is_on_its_side = wide * ratio / high, orientation.degrees in (90, 270)
        size = (width * aspect, width) if is_on_its_side else (width, width / aspect)
        steps += [("scale", ":".join(str(max(round(side), 1)) for side in size)), ("format", layout)]
        ratio = Fraction(1)
    elif bilinear_to:
        across, down = bilinear_to if orientation.degrees in (90, 270) else bilinear_to[::-1]
        steps.append(("scale", f"{across}:{down}:flags=bilinear"))
        if picture.format.name in _SUBSAMPLED and len(steps) == 2 and not (across % 2 or down % 2):
            # FFmpeg's scaler makes 4:2:2 on its way to RGB anyway, but uses SIMD for the last step only
            # where that is a pass of its own. So two passes take 40% of the time of one.
            steps += [("format", "yuv422p"), ("scale", "flags=bilinear")]
        steps.append(("format", layout))
    elif ratio != 1 and (square_pixels or orientation.degrees % 90):
        steps.append(("scale", f"round(iw*{ratio}):ih" if ratio > 1 else f"iw:round(ih*{1 / ratio})"))
        ratio = Fraction(1)
    if orientation.mirrored:
        steps.append(("hflip", None))
    steps += _TURNS.get(orientation.degrees, [("rotate", str(math.radians(orientation.degrees)))])
    if orientation.degrees in (90, 270):
        ratio = 1 / ratio
    steps.append(("sidedata", "mode=delete:type=DISPLAYMATRIX"))
    shown = _filtered(picture, [*steps, ("format", layout)], graphs)
    shown.color_trc, shown.color_primaries, shown.opaque = curve, primaries, None
    Shape(ratio).attach(shown)
    return shown


def _has_chroma(picture: av.VideoFrame) -> bool:
    return not picture.format.is_rgb and len(picture.format.components) >= 3


def _convertible(picture: av.VideoFrame) -> av.VideoFrame:
    """The picture, or the same in a form that FFmpeg's scaler takes."""
    matrix = int(picture.colorspace)
    if _has_chroma(picture) and matrix in _UNCONVERTIBLE:
        raise FramewellError(
            f"The picture's colours are coded as {_UNCONVERTIBLE[matrix]}, which FFmpeg cannot turn into "
            "RGB. Export the video, and convert it with a program that can."
        )
    if _has_chroma(picture) and matrix == _YCGCO:
        alike = "iall=bt709:ispace=ycgco:all=bt709:format=" + ("yuv444p12" if is_deep(picture) else "yuv444p")
        return _filtered(picture, [("setparams", "color_trc=bt709"), ("colorspace", alike)])
    if picture.format.name.startswith("rgbaf32"):
        return from_samples(picture.to_ndarray())
    return picture


def is_deep(picture: av.VideoFrame) -> bool:
    """Whether it has over 8 bits a sample."""
    return picture.format.components[0].bits > 8 and not picture.format.has_palette


def _filtered(picture: av.VideoFrame, steps: list[Step], graphs: _Graphs | None = None) -> av.VideoFrame:
    """`graphs` keeps those that were last used, for a caller that converts pictures on threads of its own."""
    # FFmpeg's filters convert as the ffmpeg command does, by the picture's own matrix and range.
    source = (
        f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}:time_base=1/1"
        f":colorspace={int(picture.colorspace)}:range={int(picture.color_range)}"
    )
    chain = ("buffer", source), *steps, ("buffersink", None)
    try:
        if (graph := (graphs or {}).pop(chain, None)) is None:
            graph = av.filter.Graph()
            if graphs is not None:
                graph.threads = 1
            graph.link_nodes(*(graph.add(*step) for step in chain)).configure()
        graph.vpush(picture)
        result: av.VideoFrame = graph.vpull()
    except av.FFmpegError as error:
        raise FramewellError(
            f"A picture in the pixel format {picture.format.name} cannot be converted: {error.strerror}."
        ) from None
    if graphs is not None:
        graphs[chain] = graph
        if len(graphs) > _MOST_GRAPHS:
            del graphs[next(iter(graphs))]
    result.pts, result.time_base = picture.pts, picture.time_base or Fraction(1)
    return result
