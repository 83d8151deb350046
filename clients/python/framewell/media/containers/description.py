"""What a stored header says of its track, read with no help from FFmpeg."""

import struct
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from framewell.media.containers import bitstream
from framewell.media.containers.boxes import (
    MEDIA_HEADER,
    SAMPLE_DESCRIPTION,
    box,
    boxes,
    find,
    timescale_at,
)
from framewell.media.containers.orientation import Orientation

_VIDEO_FIELDS = 78
_SOUND_FIELDS = {0: 28, 1: 44, 2: 64}
"""By QuickTime's version of the entry."""
_CONFIGS = (b"avcC", b"hvcC", b"vvcC", b"dOps", b"dfLa", b"alac", b"glbl")
_HIGH_AAC_RATES = {
    kind << 4 | index: rate for kind in (1, 2, 3, 4) for index, rate in enumerate((96000, 88200))
}
"""By the first nine bits of an AudioSpecificConfig: the object type, and the rate's index."""
_PARAMETERS_IN_FRAMES = ("av1", "vp9", "mpeg2video", "prores", "dnxhd")


@dataclass(frozen=True)
class Description:
    is_video: bool
    timescale: int
    geometry: bytes
    """The end of `tkhd`: the display matrix, the width and the height."""
    orientation: Orientation
    tag: bytes
    """The kind of the sample entry, such as avc1."""
    fields: bytes
    children: bytes
    """The entry's boxes, which follow its fields."""

    @property
    def entry(self) -> bytes:
        # A stored header's bit rate is that of one frame.
        rate = next((each for each in boxes(self.children) if each.kind == b"btrt"), None)
        children = self.children[: rate.start] + self.children[rate.end :] if rate else self.children
        return box(self.tag, self.fields, children)

    def made_by(self, encoder: str) -> "Description":
        """With the compressor's name, which editing programs show."""
        name = encoder.encode(errors="replace")[:31].decode(errors="ignore").encode()
        return replace(self, fields=self.fields[:42] + struct.pack("32p", name) + self.fields[74:])

    @cached_property
    def sample_rate(self) -> int:
        if len(self.fields) == _SOUND_FIELDS[2]:
            return round(float(struct.unpack_from(">d", self.fields, 32)[0]))
        # The entry has 16 bits for it, so FFmpeg halves a rate until it fits.
        config = self.config
        if self.tag == b"fLaC":
            return int.from_bytes(config[18:21]) >> 4
        if self.tag == b"alac" and len(config) >= 24:
            return int.from_bytes(config[-4:])
        if self.tag == b"mp4a" and (rate := _HIGH_AAC_RATES.get(int.from_bytes(config[:2]) >> 7)):
            return rate
        return int.from_bytes(self.fields[24:26]) or self.timescale

    @property
    def channels(self) -> int:
        is_version_2 = len(self.fields) == _SOUND_FIELDS[2]
        return int.from_bytes(self.fields[40:44] if is_version_2 else self.fields[16:18])

    @property
    def config(self) -> bytes:
        """The parameters that its decoder starts with: FFmpeg's extradata."""
        for parent in (self.children, find(self.children, b"wave")):
            if descriptors := find(parent, b"esds"):
                return _decoder_specific_info(descriptors)
            if found := next(filter(None, (find(parent, kind) for kind in _CONFIGS)), None):
                return found
        return b""

    def parameters(self, codec: str) -> tuple[object, ...]:
        """Frames of two headers can share a track if these are equal."""
        if not self.is_video:
            return self.config, self.sample_rate, self.channels
        return () if codec in _PARAMETERS_IN_FRAMES else (self.config,)

    def can_carry(self, other: "Description", codec: str) -> bool:
        """Whether frames of this track can carry the other's parameter sets in front of their own bytes."""
        return codec in ("h264", "hevc") and (
            bitstream.length_size(codec, self.config) == bitstream.length_size(codec, other.config)
        )


@lru_cache(32)
def describe_header(header: bytes) -> Description:
    return describe_trak(find(header, b"moov", b"trak"))


def describe_trak(trak: bytes) -> Description:
    try:
        media, entries = find(trak, *MEDIA_HEADER), find(trak, *SAMPLE_DESCRIPTION)
        entry, geometry = next(boxes(entries, 8)), find(trak, b"tkhd")[-44:]
        body, kind = entries[entry.body : entry.end], find(trak, b"mdia", b"hdlr")[8:12]
        fields = len(body)
        if kind in (b"vide", b"soun"):
            fields = _VIDEO_FIELDS if kind == b"vide" else _SOUND_FIELDS[int.from_bytes(body[8:10])]
        timescale = int.from_bytes(media[timescale_at(media)])
        orientation = Orientation.of(struct.unpack_from(">9i", geometry))
    except (StopIteration, LookupError, struct.error):
        timescale = 0
    if not timescale:
        raise ValueError("A segment's header describes no track. Ingest the media again.")
    return Description(
        kind == b"vide", timescale, geometry, orientation, entry.kind, body[:fields], body[fields:]
    )


def _decoder_specific_info(esds: bytes) -> bytes:
    """It lies in two other descriptors, each after some fixed fields: ISO 14496-1, section 7.2.6."""
    at = 4
    for tag, fixed in ((3, 3), (4, 13), (5, 0)):
        if esds[at : at + 1] != bytes([tag]):
            return b""
        size, at = 0, at + 1
        for byte in esds[at : at + 4]:
            size, at = size << 7 | byte & 127, at + 1
            if byte < 128:
                break
        at += fixed
    return esds[at : at + size]
