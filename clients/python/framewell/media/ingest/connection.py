"""One spell of a feed that goes on for ever: until it ends, fails, or changes its tracks."""

import re
import time
from collections.abc import Callable, Container, Iterator
from typing import Any

import av
from av.container import InputContainer

from framewell.media.containers.header import codec_of, packet_of
from framewell.media.containers.pyav import open_input
from framewell.media.ingest.input import is_described, listed_tracks, open_pipe
from framewell.media.ingest.pipe import Pipe

SILENCE_SECONDS = 10
_NO_VIDEO_SECONDS = 30
_PROBE_SECONDS = (5, 20)
"""FFmpeg stops sooner once it knows every track. Only a long GOP that is joined midway needs the second."""
_OPTIONS = {
    "protocol_whitelist": "rtsp,rtsps,rtp,srtp,rtmp,rtmps,udp,tcp,tls,http,https,httpproxy,crypto",
    "correct_ts_overflow": "0",
    "probesize": str(64 << 20),
}
_OPTIONS_BY_SCHEME = {"rtsp": {"rtsp_flags": "prefer_tcp"}, "udp": {"overrun_nonfatal": "1"}}
"""PyAV 19 warns of an option that the protocol does not have."""
_PARAMETERS = {
    codec: re.compile(pattern, re.DOTALL).search
    for codec, pattern in {
        "h264": rb"\0\0\x01[\x27\x47\x67].*?\0\0\x01",
        "hevc": rb"\0\0\x01\x42\x01.*?\0\0\x01",
        "mpeg2video": rb"\0\0\x01\xb3...",
        "mjpeg": rb"\xff\xc0\0\x11.....",
    }.items()
}
"""These find the part of a keyframe that holds the picture's size."""
_PARAMETERS_WITHIN = 2048
_PACKETS_BETWEEN_LOOKS = 64
_MOST_WITHOUT_KEYFRAME = 3000
_FRAGMENT = 16
_BURST_PACKETS, _BURST_SECONDS = 32, 0.3


class Connection:
    """`source` is a URL or a pipe. Raises ValueError or an FFmpeg error, whose own text has the URL in it.

    `after` is why the last connection ended. A track that always begins late ends only one.
    """

    stopped = True
    """Its end is never a truncation."""

    def __init__(
        self, source: str | Pipe, name: str, stopping: Callable[[], bool] = lambda: False, after: str = ""
    ) -> None:
        self._pipe = source if isinstance(source, Pipe) else None
        self.container = open_pipe(source, name) if isinstance(source, Pipe) else _open_url(source, name)
        self._stopping, self._after = stopping, after
        self._listed = listed_tracks(self.container)
        # Of the formats that come through a pipe, only MPEG-TS can be opened again in its middle.
        self._watches = not self._pipe or self.container.format.name == "mpegts"
        self._parameters: dict[int, bytes] = {}
        self._sizes: dict[int, tuple[int, int]] = {}
        self.changed = False
        self.reason = "it ended"

    @property
    def tail(self) -> bytes:
        return self._pipe.tail if self._pipe and not self.changed else b""

    def watched(self, packets: Iterator[Any], kept: Container[int]) -> Iterator[Any]:
        """The packets, up to the first that the tracks as they began cannot hold."""
        unchanged = self._until_change(packets, kept)
        return unchanged if self._pipe else _in_bursts(unchanged)

    def _until_change(self, packets: Iterator[Any], kept: Container[int]) -> Iterator[Any]:
        streams = {stream.index: stream for stream in self.container.streams}
        videos = {index for index, stream in streams.items() if stream.type == "video" and index in kept}
        silent = {
            index for index, _, _ in self._listed if index in streams and not is_described(streams[index])
        }
        keyless = dict.fromkeys(videos, 0)
        times: dict[int, int] = {}
        seen = time.monotonic()
        position = unseen = 0
        try:
            for count, packet in enumerate(packets):
                if self._stopping():
                    return
                if not self._watches or not packet.size:
                    yield packet
                    continue
                index, dts = packet.stream_index, packet.dts
                position = max(position, packet.pos or 0)
                follows = dts is not None and dts > times.get(index, dts - 1)
                times[index] = dts or 0
                suspect = not follows or packet.is_corrupt or not count % _PACKETS_BETWEEN_LOOKS
                if suspect and (change := self._new_codec()):
                    if follows and packet.size > _FRAGMENT:
                        yield packet  # FFmpeg gives out a frame only when the next one has begun
                    return self._change(change, position)
                if index in silent and streams[index].codec_context and self._after != _began(index):
                    return self._change(_began(index), position)
                # Packets are counted too, since this process may itself have waited.
                if index in videos or not videos or self._pipe:
                    seen, unseen = time.monotonic(), 0
                elif (
                    unseen := unseen + 1
                ) > _PACKETS_BETWEEN_LOOKS and time.monotonic() > seen + _NO_VIDEO_SECONDS:
                    return self._change("its video stopped while the rest went on", position)
                if index in keyless:
                    keyless[index] += 1
                    if packet.is_keyframe:
                        del keyless[index]
                    elif keyless[index] > _MOST_WITHOUT_KEYFRAME:
                        return self._change("its video has no keyframes", position)
                framed = packet.is_keyframe if index in videos else index in kept
                if framed and (change := self._new_format(index, streams[index], packet)):
                    return self._change(change, packet.pos or position)
                yield packet
        except av.ExitError:
            self.reason = f"it sent nothing for {SILENCE_SECONDS} s"
        except av.FFmpegError as error:
            self.reason = f"reading stopped at “{error.strerror}”"
        except IndexError:
            pass  # PyAV raises this at the end of an input in which a track began after the probe

    def _change(self, reason: str, position: int) -> None:
        self.changed, self.reason = True, reason
        if self._pipe:
            self._pipe.repeat_from(position)

    def _new_codec(self) -> str | None:
        listed = listed_tracks(self.container)
        for (_, kind, old), (_, _, new) in zip(self._listed, listed, strict=False):
            if new != old:
                return f"its {kind} changed from {old} to {new}"
        late = [_began(index) for index, _, _ in listed[len(self._listed) :]]
        return late[0] if late and late[0] != self._after else None

    def _new_format(self, index: int, stream: Any, packet: Any) -> str | None:
        """A change of the picture's size, or of the sound's rate or channels."""
        extradata = None
        if packet.has_sidedata("new_extradata"):
            parameters = extradata = bytes(packet.get_sidedata("new_extradata"))
        elif stream.type == "video":
            search = _PARAMETERS.get(codec_of(stream) or "")
            found = search and search(memoryview(packet)[:_PARAMETERS_WITHIN])
            parameters = bytes(found[0]) if found else self._parameters.get(index, b"")
        else:
            head = bytes(memoryview(packet)[:4])
            is_adts = len(head) == 4 and head[:2] in (b"\xff\xf1", b"\xff\xf9")
            parameters = bytes([head[2], head[3] >> 6]) if is_adts else self._parameters.get(index, b"")
        if self._parameters.get(index) == parameters:
            return None
        self._parameters[index] = parameters
        size = _decoded_size(stream, packet, extradata)
        if size is None or self._sizes.setdefault(index, size) == size:
            return None
        if stream.type == "video":
            return f"its picture changed to {size[0]}x{size[1]}"
        return "its sound changed its rate or channels"


def _in_bursts(packets: Iterator[Any]) -> Iterator[Any]:
    """Taken one at a time, each packet would find the processor's caches cold, which doubles its cost."""
    burst, due = [], 0.0
    for packet in packets:
        burst.append(packet)
        if len(burst) >= _BURST_PACKETS or time.monotonic() >= due:
            yield from burst
            burst, due = [], time.monotonic() + _BURST_SECONDS
    yield from burst


def _began(index: int) -> str:
    return f"track {index} began"


def _decoded_size(stream: Any, packet: Any, extradata: bytes | None) -> tuple[int, int] | None:
    """Width and height, or sample rate and channels. None if the packet does not decode alone."""
    if stream.type not in ("video", "audio"):
        return None
    try:
        decoder: Any = av.CodecContext.create(stream.codec_context.name, "r")
        decoder.thread_count = 1
        decoder.extradata = extradata or stream.codec_context.extradata
        frames = [*decoder.decode(packet_of(memoryview(packet))), *decoder.decode(None)]
    except (av.FFmpegError, ValueError):
        return None
    if not frames:
        return None
    first = frames[0]
    return (first.width, first.height) if stream.type == "video" else (first.rate, first.layout.nb_channels)


def _open_url(url: str, name: str) -> InputContainer:
    for seconds in _PROBE_SECONDS:
        options = _OPTIONS | {"analyzeduration": str(seconds * 10**6)}
        options |= _OPTIONS_BY_SCHEME.get(url.partition(":")[0], {})
        timeouts = seconds + SILENCE_SECONDS, SILENCE_SECONDS
        container = open_input(url, container_options=options, timeout=timeouts)
        lead = [s for s in container.streams.video if s.codec_context] or container.streams.audio
        if any(map(is_described, lead)):
            # A server may repeat the URL in a title, and metadata would become tags.
            container.metadata.clear()
            for stream in container.streams:
                for key in stream.metadata.keys() - {"language"}:
                    del stream.metadata[key]
            return container
        container.close()
    raise ValueError(f"{name} has no video or audio that can be read.")
