"""Writing flows out as a media file, with no re-encoding. The modules in this package are internal."""

from framewell.media.export.file import export_media, is_media_name

__all__ = ["export_media", "is_media_name"]
