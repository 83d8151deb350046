"""The TIFF files that FFmpeg refuses or garbles: tiled, BigTIFF, signed, and most kinds of float."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
import numpy
import tifffile

from framewell.media.decoding.samples import from_samples
from framewell.model.buffers import Chunk

_UNSIGNED, _FLOAT = 1, 3
_GREY, _RGB = 1, 2
_JPEG = (6, 7)
# By the Orientation tag: whether to swap the axes, and then the step down and the step across.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@contextmanager
def _first_page(data: Chunk) -> Iterator[Any]:
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages.first
    except ValueError:
        raise
    except Exception as error:  # tifffile passes on whatever a damaged file or a missing codec causes
        raise ValueError(f"the TIFF file cannot be read ({error})") from None


def suits_ffmpeg(data: Chunk) -> bool:
    with _first_page(data) as page:
        if page.is_tiled or page.parent.is_bigtiff or page.compression in _JPEG:
            return False
        if page.sampleformat == _FLOAT:
            return bool(page.bitspersample == 32 and page.photometric == _RGB)
        return bool(page.sampleformat == _UNSIGNED and numpy.max(page.bitspersample) <= 16)


def decode(data: Chunk) -> tuple[av.VideoFrame, Fraction]:
    """The picture, upright, and its pixels' width over their height."""
    with _first_page(data) as page:
        if page.photometric not in (_GREY, _RGB) and page.compression not in _JPEG:
            raise ValueError(f"this kind of TIFF file is read only as RGB or grey, not {page.photometric!r}")
        planes = page.asarray(squeeze=False)[:, 0]
        samples = numpy.dstack(list(planes))[..., : 1 if page.photometric == _GREY else 4]
        if samples.dtype.kind in "iu" and page.bitspersample != 8 * samples.itemsize:
            samples = samples / ((1 << page.bitspersample) - 1)
        swap, down, across = _ORIENTATIONS.get(page.tags.valueof("Orientation"), (False, 1, 1))
        x, y = (Fraction(value or 1).limit_denominator(1000) for value in page.get_resolution())
    upright = (samples.swapaxes(0, 1) if swap else samples)[::down, ::across]
    return from_samples(upright), x / y if swap else y / x
