"""Pictures from arrays of samples, in pixel formats that FFmpeg can convert."""

from typing import Any

import av
import numpy

_FULL_RANGE = 2
_FORMATS = {
    "uint8": {1: "gray", 3: "rgb24", 4: "rgba"},
    "uint16": {1: "gray16le", 3: "rgb48le", 4: "rgba64le"},
    "float32": {3: "gbrpf32le", 4: "gbrapf32le"},
}


def from_samples(samples: Any) -> av.VideoFrame:
    """`samples` has rows, columns and 1, 3 or 4 channels. Integers span their type, and floats 0 to 1."""
    if samples.dtype.name not in _FORMATS and samples.dtype.kind in "iu":
        limits = numpy.iinfo(samples.dtype)
        samples = (samples.astype(float) - limits.min) / (limits.max - limits.min)
    kind = samples.dtype.name if samples.dtype.name in _FORMATS else "float32"
    if kind == "float32" and samples.shape[2] == 1:
        samples = samples.repeat(3, 2)  # FFmpeg takes grey floats to be in video range, whatever they say
    channels = samples.shape[2]
    array = numpy.ascontiguousarray(samples[..., 0] if channels == 1 else samples, kind)
    picture = av.VideoFrame.from_ndarray(array, format=_FORMATS[kind][channels])
    picture.color_range = _FULL_RANGE
    return picture
