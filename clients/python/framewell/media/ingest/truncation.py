"""Telling that an input was cut short. FFmpeg takes that for an ordinary end."""

import os
from pathlib import Path
from typing import BinaryIO

import av

from framewell.media.containers.boxes import file_boxes
from framewell.media.containers.header import open_mp4, packet_of
from framewell.media.containers.segment import Sample

_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_MXF_HEADER_PARTITION = bytes.fromhex("060e2b34020501010d0102010102")
_MOVIE_BOXES = (b"moov", b"mdat", b"moof")


def missing_bytes(path: Path) -> int:
    """How much shorter a file is, at least, than its own structure says."""
    with path.open("rb") as file:
        declared = _declared_size(file)
        return max(declared - file.seek(0, os.SEEK_END), 0)


def _declared_size(file: BinaryIO) -> int:
    head = file.read(4096)
    if head[4:8] in (b"ftyp", b"wide", b"free", *_MOVIE_BOXES):
        ends = [
            each.end + 8 * (each.kind == b"moof") for each in file_boxes(file) if each.kind in _MOVIE_BOXES
        ]
        return max(ends, default=0)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return size + 7 if size < 0x7FFFF000 else 0  # a writer that cannot seek leaves a huge size
    if head.startswith(bytes.fromhex("1a45dfa3")) and 0 < (at := head.find(_MATROSKA_SEGMENT) + 4) < len(
        head
    ):
        width = 9 - head[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(head[at : at + width]) & unknown
        return 0 if size == unknown else at + width + size
    if head.startswith(_MXF_HEADER_PARTITION) and len(head) > 64:
        pack = 17 + (head[16] & 0x7F if head[16] & 0x80 else 0)
        return int.from_bytes(head[pack + 24 : pack + 32]) + 16  # where the footer's key ends
    return 0


class TransportTail:
    """The last bytes of an MPEG-TS input."""

    def __init__(self, tail: bytes) -> None:
        self._packets: list[bytes] = []
        self.ends_mid_packet = False
        """Whether it stops in the middle of a transport packet."""
        for stride, after in ((188, 0), (192, 0), (204, 16)):
            for last in range(len(tail) - 188, max(len(tail) - 188 - stride, 0), -1):
                starts = range(last, -1, -stride)
                if all(tail[at] == 0x47 for at in starts[:8]):
                    self._packets = [tail[at : at + 188] for at in starts]
                    self.ends_mid_packet = last + 188 + after != len(tail)
                    return

    def ends_padded(self, pid: int) -> bool:
        """Whether a track's last transport packet has stuffing, which shows that its frame is complete."""
        for packet in self._packets:
            if int.from_bytes(packet[1:3]) & 0x1FFF == pid and packet[3] & 0x10:
                clock = 7 if packet[4] and packet[5] & 0x10 else 1 if packet[4] and packet[5] else -1
                return bool(packet[3] & 0x20) and packet[4] > clock
        return False


def last_decodes(header: bytes, samples: list[Sample]) -> bool:
    """Whether the last of a track's samples decodes with no error."""
    start = max((n for n, sample in enumerate(samples) if sample.keyframe), default=0)
    with open_mp4(header) as template:
        decoder = template.streams.video[0].codec_context
        decoder.thread_count = 1
        decoder.options = {"err_detect": "explode"}
        pictures = []
        for sample in samples[start:]:
            packet = packet_of(sample.data)
            packet.pts = sample.pts
            try:
                pictures += decoder.decode(packet)
            except av.FFmpegError:
                if sample is samples[-1]:
                    return False
        pictures += decoder.decode(None)
    return not any(picture.is_corrupt for picture in pictures if picture.pts == samples[-1].pts)
