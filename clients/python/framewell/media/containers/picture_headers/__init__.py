"""What a coded picture says of itself. A container's times and keyframe flags may be absent or wrong."""

from framewell.media.containers.picture_headers.h264 import H264Reader
from framewell.media.containers.picture_headers.hevc import HevcReader
from framewell.media.containers.picture_headers.mpeg import Mpeg2Reader, Mpeg4Reader
from framewell.media.containers.picture_headers.picture import Picture, PictureReader

__all__ = ["Picture", "PictureReader", "picture_reader"]

_READERS: dict[str, type[PictureReader]] = {
    "h264": H264Reader,
    "hevc": HevcReader,
    "mpeg1video": Mpeg2Reader,
    "mpeg2video": Mpeg2Reader,
    "mpeg4": Mpeg4Reader,
}


def picture_reader(codec: str, extradata: bytes | None) -> PictureReader | None:
    """For the codecs that reorder pictures. FFmpeg finds the keyframes of VP9 and AV1 by itself."""
    try:
        return _READERS[codec](extradata or b"") if codec in _READERS else None
    except (ValueError, IndexError):
        return None
