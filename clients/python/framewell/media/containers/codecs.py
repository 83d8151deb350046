"""What each codec is called, and which containers hold it. Codecs go by FFmpeg's names."""

from collections.abc import Iterable
from dataclasses import dataclass

_MEDIA_TYPES = {
    "h264": "video/h264",
    "hevc": "video/h265",
    "mpeg2video": "video/mpeg2",
    "prores": "video/prores",
    "dnxhd": "video/dnxhd",
    "vp9": "video/vp9",
    "av1": "video/av1",
    "jpeg2000": "video/jp2",
    "aac": "audio/aac",
    "ac3": "audio/ac3",
    "eac3": "audio/eac3",
    "opus": "audio/opus",
    "mp2": "audio/mpeg",
    "mp3": "audio/mpeg",
    "flac": "audio/flac",
}
_BROADCAST = {"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4", "aac", "ac3", "eac3", "mp2", "mp3", "opus"}
_NOT_IN_MOV = {"vp8", "vp9", "av1", "opus", "flac", "vorbis", "truehd"}
IN_MP4 = _BROADCAST | {"vp9", "av1", "flac", "alac", "vorbis", "vvc"}
_IN_MATROSKA = {"subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"}
SUBTITLE_CODECS = {
    "mp4": {"mov_text"},
    "mov": {"mov_text"},
    "matroska": _IN_MATROSKA,
    "webm": {"webvtt"},
    "mpegts": {"dvb_subtitle"},
}
"""Those that each muxer can write."""


def is_pcm(codec: str) -> bool:
    """Whether a packet is plain interleaved samples, and so can be cut anywhere."""
    return codec.startswith(("pcm_s", "pcm_f", "pcm_u8")) and codec[-1] in "e8"


def pcm_bits(codec: str) -> int:
    return int("".join(filter(str.isdigit, codec)))


def media_type(kind: str, codec: str) -> str:
    if is_pcm(codec):
        return "audio/x-raw-float" if codec.startswith("pcm_f") else "audio/x-raw-int"
    return _MEDIA_TYPES.get(codec) or f"{kind if kind in ('video', 'audio') else 'application'}/x-{codec}"


@dataclass(frozen=True)
class Container:
    muxer: str
    only: frozenset[str] | None = None
    never: frozenset[str] = frozenset()

    def holds(self, codec: str) -> bool:
        return codec not in self.never if self.only is None else codec in self.only

    def refusal(self, codecs: list[str]) -> str | None:
        """Why a file cannot have a track of each of these, in words that follow "A .mp4 file"."""
        if refused := [codec for codec in dict.fromkeys(codecs) if not self.holds(codec)]:
            return f"cannot hold {' or '.join(refused)}, and nothing is re-encoded"
        return f"holds one track, not {len(codecs)}" if self.muxer == "wav" and len(codecs) > 1 else None

    @property
    def is_matroska(self) -> bool:
        return self.muxer in ("matroska", "webm")

    @property
    def has_edit_list(self) -> bool:
        return self.muxer in ("mp4", "mov")

    @property
    def is_ours(self) -> bool:
        """Whether our own muxer writes it, and not FFmpeg's."""
        return self.muxer in ("mp4", "mov", "wav")


# We list the codecs because FFmpeg accepts too many: it writes ProRes to MPEG-TS as data that nothing plays.
_MP4 = Container("mp4", frozenset(IN_MP4))
_MATROSKA = Container("matroska")
_PCM = frozenset({"pcm_s16le", "pcm_s24le"})
_TS = Container("mpegts", _PCM | _BROADCAST)
CONTAINERS = {
    ".mp4": _MP4,
    ".mov": Container("mov", never=frozenset(_NOT_IN_MOV)),
    ".mkv": _MATROSKA,
    ".mxf": Container("mxf", _PCM | {"mpeg2video", "h264", "prores", "dnxhd", "dvvideo", "jpeg2000", "ffv1"}),
    ".ts": _TS,
    ".webm": Container("webm", frozenset({"vp9", "av1", "opus", "vorbis"})),
    ".wav": Container("wav", _PCM | {"pcm_u8", "pcm_s32le", "pcm_f32le", "pcm_f64le"}),
    ".mp3": Container("mp3", frozenset({"mp3"})),
    ".m4a": _MP4,
    ".m4v": _MP4,
    ".mka": _MATROSKA,
    ".m2ts": _TS,
    ".mts": _TS,
}


def suffixes_for(codecs: Iterable[str]) -> list[str]:
    """The general-purpose containers that hold all of these."""
    wanted = set(codecs)
    return [suffix for suffix in (".mp4", ".mov", ".mkv") if all(map(CONTAINERS[suffix].holds, wanted))]


def served_suffix(codecs: Iterable[str]) -> str | None:
    """The container for a link or a mount: the first of those served as files that holds all of these."""
    wanted = list(codecs)
    choices = (".wav", ".mp4", ".mov") if wanted else ()
    return next((suffix for suffix in choices if not CONTAINERS[suffix].refusal(wanted)), None)
