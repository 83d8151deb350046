"""A track's TAMS metadata and tags."""

import base64
import json
from fractions import Fraction
from typing import Any

from framewell._catalogue import format_urn
from framewell.media import _tags
from framewell.media.containers.boxes import SAMPLE_DESCRIPTION, VIDEO_ENTRY_BOXES, find
from framewell.media.containers.codecs import is_pcm, media_type, pcm_bits
from framewell.media.containers.header import is_quicktime, stated_by
from framewell.media.containers.orientation import Orientation
from framewell.media.containers.pyav import fraction, valid_text
from framewell.media.containers.subtitles import subtitle_template
from framewell.media.ingest.track import Track

# By FFmpeg's numbers, which for colour are those of ITU-T H.273.
_INTERLACE = {
    1: "progressive",
    2: "interlaced_tff",
    3: "interlaced_bff",
    4: "interlaced_tff",
    5: "interlaced_bff",
}
_PRIMARIES = {1: "BT709", 5: "BT601", 6: "BT601", 9: "BT2020"}
_TRANSFER = {**dict.fromkeys((1, 4, 5, 6, 13, 14, 15), "SDR"), 16: "PQ", 18: "HLG"}

_OF_THE_OLD_FILE = {"major_brand", "minor_version", "compatible_brands", "duration", "timecode", "vendor_id"}
_MOST_METADATA = 64_000


def metadata_tag(metadata: dict[str, str]) -> str:
    """What is worth carrying into an export, as JSON, less any document that would swell the flow."""
    kept, room = {}, _MOST_METADATA
    for name, value in sorted(valid_text(metadata).items(), key=lambda item: len(item[1])):
        room -= len(json.dumps([name, value]))
        if name.lower() not in _OF_THE_OLD_FILE and room >= 0:
            kept[name] = value
    return json.dumps(kept, sort_keys=True)


def describe(track: Track, rate: Fraction | None) -> dict[str, Any]:
    stream = track.stream
    tags = {
        _tags.CODEC: track.codec,
        _tags.DISPOSITION: str(int(stream.disposition)),
        _tags.TRACK_METADATA: metadata_tag(stream.metadata),
    }
    if track.is_alpha:
        tags |= {_tags.ALPHA: "true", _tags.DISPOSITION: "0"}
    if (language := valid_text(stream.metadata).get("language", "und")) != "und":
        tags["language"] = language
    fields = {"format": format_urn(track.kind), "codec": media_type(track.kind, track.codec), "tags": tags}
    if track.kind == "data":
        if template := subtitle_template(stream):
            tags[_tags.TEMPLATE] = template
        return fields | {"essence_parameters": {}}
    _, extradata = stated_by(track.header)
    if extradata:
        tags[_tags.EXTRADATA] = base64.b64encode(extradata).decode()
    if text := _codec_string(track, extradata):
        tags[_tags.CODEC_STRING] = text
    degrees, mirrored = Orientation.of_header(track.header)
    if track.kind == "video" and degrees:
        tags[_tags.ROTATION] = str(degrees)
    if track.kind == "video" and mirrored:
        tags[_tags.MIRRORED] = "true"
    return fields | {
        "container": "video/quicktime" if is_quicktime(track.header) else f"{track.kind}/mp4",
        "essence_parameters": _video(track, rate, extradata) if track.kind == "video" else _audio(track),
    }


def _ratio(value: Fraction) -> dict[str, int]:
    return {"numerator": value.numerator, "denominator": value.denominator}


def _video(track: Track, rate: Fraction | None, extradata: bytes) -> dict[str, Any]:
    context = track.stream.codec_context
    transfer = _TRANSFER.get(context.color_trc)
    colours = _PRIMARIES.get(context.color_primaries)
    essence = {
        "frame_width": context.width,
        "frame_height": context.height,
        **({"frame_rate": _ratio(rate)} if rate else {"vfr": True}),
        "interlace_mode": _INTERLACE.get(context.field_order),
        "colorspace": "BT2100" if colours == "BT2020" and transfer in ("PQ", "HLG") else colours,
        "transfer_characteristic": transfer,
    }
    if pixel := fraction(track.stream.sample_aspect_ratio):
        essence["pixel_aspect_ratio"] = _ratio(pixel)
        essence["aspect_ratio"] = _ratio(pixel * context.width / context.height)
    if layout := context.format:
        essence["bit_depth"] = layout.components[0].bits
        essence["component_type"] = "RGB" if layout.is_rgb else "YCbCr"
        if not layout.is_rgb and len(layout.components) >= 3:
            essence["horiz_chroma_subs"] = 16 // layout.chroma_width(16)
            essence["vert_chroma_subs"] = 16 // layout.chroma_height(16)
    if track.codec == "h264" and len(extradata) > 3:
        essence["avc_parameters"] = {"profile": extradata[1], "flags": extradata[2], "level": extradata[3]}
    return {name: value for name, value in essence.items() if value is not None}


def _audio(track: Track) -> dict[str, Any]:
    context = track.stream.codec_context
    essence = {"sample_rate": context.sample_rate, "channels": context.channels}
    if is_pcm(track.codec):
        return essence | {"bit_depth": pcm_bits(track.codec), "unc_parameters": {"unc_type": "interleaved"}}
    if context.frame_size:
        essence["codec_parameters"] = {"coded_frame_size": context.frame_size}
    return essence


def _codec_string(track: Track, record: bytes) -> str | None:
    """The codec's name in WebCodecs."""
    codec = track.codec
    if codec == "h264" and len(record) > 3:
        return f"avc1.{record[1:4].hex()}"
    if codec == "hevc" and len(record) > 12:
        profile = ("", "A", "B", "C")[record[1] >> 6] + str(record[1] & 31)
        compatible = int(f"{int.from_bytes(record[2:6]):032b}"[::-1], 2)
        constraints = "".join(f".{byte:X}" for byte in record[6:12].rstrip(b"\0"))
        return f"hvc1.{profile}.{compatible:X}.{'LH'[record[1] >> 5 & 1]}{record[12]}{constraints}"
    if codec == "av1" and len(record) > 2:
        depth = 12 if record[2] & 0x20 else 10 if record[2] & 0x40 else 8
        return f"av01.{record[1] >> 5}.{record[1] & 31:02}{'MH'[record[2] >> 7]}.{depth:02}"
    if codec == "vp9":
        entry = find(track.header, b"moov", b"trak", *SAMPLE_DESCRIPTION)[VIDEO_ENTRY_BOXES:]
        config = find(entry, b"vpcC")
        return f"vp09.{config[4]:02}.{config[5] or 10:02}.{config[6] >> 4:02}" if config else None
    if codec == "aac" and record:
        return f"mp4a.40.{record[0] >> 3}"
    return {"opus": "opus", "ac3": "ac-3", "eac3": "ec-3", "mp3": "mp3", "flac": "flac"}.get(codec)
