"""The media type of a frame file, and the size of its picture."""

import mimetypes

_UNKNOWN = "application/octet-stream"

# Media type, FFmpeg's decoder, extensions.
_PICTURES = (
    ("image/x-dpx", "dpx", (".dpx",)),
    ("image/x-exr", "exr", (".exr", ".sxr")),
    ("image/tiff", "tiff", (".tif", ".tiff")),
    ("image/png", "png", (".png",)),
    ("image/jpeg", "mjpeg", (".jpg", ".jpeg")),
    ("image/jp2", "jpeg2000", (".jp2",)),
    ("image/j2c", "jpeg2000", (".j2c", ".j2k")),
    ("image/webp", "webp", (".webp",)),
    ("image/bmp", "bmp", (".bmp",)),
    ("image/gif", "gif", (".gif",)),
    ("image/x-tga", "targa", (".tga",)),
    ("image/x-sgi", "sgi", (".sgi",)),
    ("image/x-portable-pixmap", "ppm", (".ppm",)),
    ("image/x-portable-graymap", "pgm", (".pgm",)),
    ("image/vnd.radiance", "hdr", (".hdr",)),
    ("image/x-cineon", None, (".cin",)),
    ("image/x-adobe-dng", None, (".dng",)),
)
_MOVIES = (
    "3g2 3gp aac ac3 aif aifc aiff asf avi braw bwf caf crm dv flac flv insv lrf lrv m2t m2ts m4a m4v mka "
    "mkv mov mp2 mp3 mp4 mpeg mpg mts mxf oga ogg ogv opus qt r3d rf64 ts vob w64 wav webm wma wmv y4m"
)
_MOVIE_EXTENSIONS = tuple(f".{name}" for name in _MOVIES.split())


def is_movie(name: str) -> bool:
    """Whether it is named as a file with a timeline of its own, be it only sound."""
    return name.lower().endswith(_MOVIE_EXTENSIONS)


def picture_type(name: str) -> str | None:
    return next((kind for kind, _, extensions in _PICTURES if name.lower().endswith(extensions)), None)


def media_type(name: str) -> str:
    # Python's own table, not the machine's, so that every machine gives the same answer.
    known = mimetypes.MimeTypes().types_map[True]
    return picture_type(name) or known.get("." + name.rpartition(".")[2].lower(), _UNKNOWN)


def extension_of(kind: str | None) -> str | None:
    return next((extensions[0] for known, _, extensions in _PICTURES if known == kind), None)


def decoder_of(*kinds: str | None) -> str | None:
    """FFmpeg's decoder for any of these media types."""
    return next((decoder for known, decoder, _ in _PICTURES if known in kinds), None)


def picture_size(kind: str, data: bytes) -> tuple[int, int] | None:
    decoder = decoder_of(kind)
    if decoder is None:
        return None
    import av  # Slow to import, and an export never needs it.

    try:
        context = av.CodecContext.create(decoder, "r")
        assert isinstance(context, av.VideoCodecContext)
        pictures = context.decode(av.Packet(data)) + context.decode(None)
    except (av.FFmpegError, ValueError):
        return None
    return (pictures[0].width, pictures[0].height) if pictures else None
