"""What a container attaches to packets, beside their bytes."""

from typing import Any

from framewell.media.containers.header import Stream, codec_of, packet_of

_ADDITION = "matroska_block_additional"
_ALPHA_ID = (1).to_bytes(8)
_NOT_KEPT = {
    _ADDITION: "Matroska block additions",
    "dynamic_hdr10_plus": "HDR10+ metadata",
    "palette": "palette",
    "encryption_info": "encryption parameters",
}
_HOLD_THEIR_PALETTE = {"png", "apng", "gif", "bmp", "tiff", "targa", "pcx", "mjpeg", "jpeg2000"}
_PRIVATE_STREAM, _SOUND_AND_VIDEO = 0xBD, range(0xC0, 0xF0)
UNNAMED_CURE = (
    "MPEG-TS cannot name G.711 or plain PCM. Send Matroska instead (ffmpeg -f matroska), "
    "or convert the sound (-c:a aac)"
)


def has_any(packet: Any) -> bool:
    """Most packets have none, and this is far quicker than asking PyAV for one kind."""
    return next(packet.iter_sidedata(), None) is not None


def has_alpha(stream: Stream) -> bool:
    """WebM carries alpha as a second VP9 stream, a frame of it beside each picture."""
    stated = (value for name, value in stream.metadata.items() if name.lower() == "alpha_mode")
    return codec_of(stream) == "vp9" and "1" in stated


def alpha_packet(packet: Any) -> Any | None:
    addition = bytes(packet.get_sidedata(_ADDITION)) if packet.has_sidedata(_ADDITION) else b""
    if not addition.startswith(_ALPHA_ID) or len(addition) == len(_ALPHA_ID):
        return None
    alpha = packet_of(addition[len(_ALPHA_ID) :])
    alpha.duration = packet.duration
    first = addition[len(_ALPHA_ID)]
    alpha.is_keyframe = not first & (0x06 if first & 0x30 == 0x30 else 0x0C)  # profile 3 has one more bit
    return alpha


def not_kept(packet: Any, alpha_kept: bool) -> list[str]:
    if not has_any(packet):
        return []
    kinds = (kind for kind in _NOT_KEPT if packet.has_sidedata(kind))
    return [
        _NOT_KEPT[kind]
        for kind in kinds
        if not (kind == _ADDITION and alpha_kept)
        and not (kind == "palette" and codec_of(packet.stream) in _HOLD_THEIR_PALETTE)
    ]


def may_be_sound_or_video(packet: Any) -> bool:
    """For an MPEG-TS packet of no known codec. Tables and metadata have other stream ids."""
    id = bytes(packet.get_sidedata("mpegts_stream_id"))[0] if packet.has_sidedata("mpegts_stream_id") else 0
    return id == _PRIVATE_STREAM or id in _SOUND_AND_VIDEO
