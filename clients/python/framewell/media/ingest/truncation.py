"""Telling that an input with no stated length was cut short. FFmpeg takes that for an ordinary end."""

from typing import Any

import av

from framewell.media.containers.header import open_mp4, packet_of
from framewell.media.containers.segment import Sample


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
    starts = (n for n, s in enumerate(samples) if s.keyframe and not s.gradual and s.pts <= samples[-1].pts)
    if (start := max(starts, default=None)) is None:
        return True  # there is no telling
    with open_mp4(header) as template:
        decoder: Any = template.streams[0].codec_context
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
