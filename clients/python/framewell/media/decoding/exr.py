"""The main layer of an OpenEXR file.

FFmpeg reads only channels named R, G and B, of one type, in the first part, and garbles some DWA files.
"""

import io
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy
import OpenEXR

from framewell.media.decoding.samples import from_samples
from framewell.model.buffers import Chunk

_MAIN_LAYERS = ("", "rgba", "rgb", "composite", "combined", "beauty", "final", "image", "main", "c", "ci")
"""What renderers call the finished picture, best first."""
_COLOURS = {"r": "R", "g": "G", "b": "B", "a": "A", "red": "R", "green": "G", "blue": "B", "alpha": "A"}
_LINEAR = 8


class _Layer(NamedTuple):
    part: int
    name: str
    channels: list[str]
    """One for grey, or red, green, blue and perhaps alpha."""

    @property
    def rank(self) -> tuple[bool, int]:
        words = self.name.lower().split(".")
        places = [n for n, name in enumerate(_MAIN_LAYERS) if name in words]
        return len(self.channels) < 3, min(places, default=len(_MAIN_LAYERS))


def suits_ffmpeg(data: Chunk) -> bool:
    first, *others = _open(data, header_only=True).parts
    names = sorted(channel.name for channel in first.header["channels"])
    lossy = first.header["compression"] in (OpenEXR.DWAA_COMPRESSION, OpenEXR.DWAB_COMPRESSION)
    return not others and not lossy and names in (["B", "G", "R"], ["A", "B", "G", "R"])


def decode(data: Chunk) -> tuple[av.VideoFrame, Fraction]:
    """The picture, and its pixels' width over their height."""
    parts = _open(data, separate_channels=True).parts
    layer = _main_layer(parts)
    part = parts[layer.part]
    channels = [part.channels[name] for name in layer.channels]
    if "RY" in part.channels or any(channel.pixels.dtype.kind == "O" for channel in channels):
        raise ValueError("it is a deep or a luminance-chroma EXR file")
    samples = numpy.dstack([channel.pixels for channel in channels])
    picture = from_samples(_in_display_window(samples, part.header))
    picture.color_trc = _LINEAR
    return picture, Fraction(part.header["pixelAspectRatio"]).limit_denominator(255)


def _open(data: Chunk, **options: bool) -> Any:
    try:
        file = OpenEXR.File(io.BytesIO(data), **options)
    except RuntimeError:
        file = None
    if file is None or not file.parts:
        raise ValueError("it is not a whole EXR file")
    return file


def _main_layer(parts: list[Any]) -> _Layer:
    found: dict[tuple[int, str], dict[str, str]] = {}
    for index, part in enumerate(parts):
        for channel in part.channels:
            prefix, _, last = channel.rpartition(".")
            name = prefix or (part.name() if len(parts) > 1 else "")
            found.setdefault((index, name), {})[_COLOURS.get(last.lower(), last)] = channel
    layers = []
    for (index, name), channels in found.items():
        if channels.keys() >= set("RGB"):
            layers.append(_Layer(index, name, [channels[key] for key in "RGBA" if key in channels]))
        elif "Y" in channels or len(channels) == 1:
            layers.append(_Layer(index, name, [channels.get("Y") or min(channels.values())]))
    if not layers:
        names = ", ".join(repr(channel) for channels in found.values() for channel in channels.values())
        raise ValueError(f"none of its channels ({names[:200]}) make an RGB or a grey picture")
    return min(layers, key=lambda layer: layer.rank)


def _in_display_window(samples: Any, header: dict[str, Any]) -> Any:
    """A file may hold only the box around what was rendered, or more than is to be shown."""
    (low, high), (start, end) = header["displayWindow"], header["dataWindow"]
    shown = numpy.zeros((*(high - low + 1)[::-1], samples.shape[2]), numpy.float32)
    first, stop = numpy.maximum(low, start), numpy.minimum(high, end) + 1

    def box(origin: Any) -> tuple[slice, ...]:
        return tuple(slice(first[axis] - origin[axis], stop[axis] - origin[axis]) for axis in (1, 0))

    if all(first < stop):
        shown[box(low)] = samples[box(start)]
    return shown
