"""The containers whose segments the service can remux, when a stock TAMS client stores them whole."""

MEDIA_FILES = frozenset(
    {
        *("video/mp2t", "audio/mp2t"),
        *("video/mp4", "audio/mp4", "application/mp4", "video/iso.segment", "audio/iso.segment"),
        *("video/quicktime", "application/mxf"),
        *("video/webm", "audio/webm", "video/matroska", "audio/matroska"),
        *("video/x-matroska", "audio/x-matroska"),
        *("audio/wav", "audio/x-wav", "audio/wave", "audio/vnd.wave", "audio/aac"),
    }
)


def is_media_file(container: str | None) -> bool:
    return container is not None and container.lower() in MEDIA_FILES
