"""Opening a file or a pipe, and refusing what is not media."""

import re
import threading
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from framewell.media.containers.header import Stream, codec_of, packet_of
from framewell.media.containers.pyav import open_input
from framewell.media.containers.structure import missing_bytes
from framewell.media.ingest.pipe import Pipe
from framewell.media.ingest.side_data import UNNAMED_CURE

_OPTIONS = {
    "protocol_whitelist": "file",  # a playlist must not send us to the network
    "correct_ts_overflow": "0",  # TransportClock does it: FFmpeg mistakes a restart for a wrap
}
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")
"""Text files, which FFmpeg would render as video."""
_PROBES = ((0.3, 5 << 20), (2, 16 << 20), (15, 64 << 20))
"""Seconds and bytes. A short probe starts a feed soon, but one joined mid-GOP needs a longer one."""
_log_level = threading.Lock()
"""FFmpeg has one for the whole process, where several files may be ingested side by side."""


def is_described(stream: Stream) -> bool:
    context = stream.codec_context
    if context is None or stream.type not in ("video", "audio"):
        return False
    return bool(context.width and context.height if stream.type == "video" else context.sample_rate)


def open_file(path: Path) -> InputContainer:
    with path.open("rb") as file:
        if not file.read(1):
            raise ValueError(f"{path} is empty. Nothing was stored.")
    try:
        container = open_input(f"file:{path.resolve()}", container_options=_OPTIONS)
        return _checked(container, str(path))
    except av.FFmpegError:
        if missing := missing_bytes(path):
            raise ValueError(
                f"{path} is truncated: at least {missing:,} bytes are missing, and no frame can be found "
                "without them. Nothing was stored. Copy the file again."
            ) from None
        raise _not_media(str(path)) from None


def open_pipe(pipe: Pipe, name: str) -> InputContainer:
    for seconds, size in _PROBES:
        pipe.rewind()
        options = _OPTIONS | {"analyzeduration": str(round(seconds * 1e6)), "probesize": str(size)}
        try:
            container = open_input(pipe, container_options=options)
            essence = [s for s in container.streams if s.type in ("video", "audio") and s.codec_context]
            if (essence and all(map(is_described, essence))) or pipe.ended or size == _PROBES[-1][1]:
                pipe.forget()
                return _checked(container, name)
        except av.FFmpegError:
            break
        container.close()
    if not pipe.size:
        raise ValueError(f"{name} is empty. Nothing was stored.")
    raise _not_media(name, " Through a pipe, send MPEG-TS or Matroska.")


def _checked(container: InputContainer, name: str) -> InputContainer:
    if container.format.name in _TEXT_FORMATS or not any(map(is_described, container.streams)):
        unnamed = container.format.name == "mpegts" and "bin_data" in map(codec_of, container.streams)
        container.close()
        if unnamed:
            raise ValueError(
                f"{name} has only a track of an unknown codec. Nothing was stored. {UNNAMED_CURE}."
            )
        raise av.InvalidDataError(0, "no video or audio")
    return container


def _not_media(name: str, cure: str = "") -> ValueError:
    return ValueError(
        f"{name} is not media that can be read: it has no video or audio, or is truncated or damaged. "
        f"Nothing was stored.{cure}"
    )


def listed_tracks(container: InputContainer) -> list[tuple[int, str, str]]:
    """The index, kind and codec of the video and audio as they now are. Only FFmpeg's log tells."""
    with _log_level:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            listing = container.dumps_format()  # type: ignore[attr-defined]
        finally:
            av.logging.set_level(level)
    found = re.findall(r"^ +Stream #0:(\d+)\S*: (Video|Audio): (\w+)", listing, re.MULTILINE)
    return sorted({(int(index), kind.lower(), codec) for index, kind, codec in found})


def late_tracks(container: InputContainer) -> list[str]:
    """The video and audio that FFmpeg met after the probe. PyAV skips them."""
    late = [track for track in listed_tracks(container) if track[0] >= len(container.streams)]
    return [f"Track {index} ({kind}, {codec})" for index, kind, codec in late]


def lacks_timestamps(container: InputContainer) -> bool:
    flag: Any = av.format.Flags.no_timestamps.value
    return bool(container.format.flags & flag and container.streams.video)


def timed_by_rate(container: InputContainer, rate: Fraction) -> Iterator[Any]:
    """The packets of a raw video stream, timed in frames. Only a decoder knows their order on screen."""
    stream: Stream = container.streams.video[0]
    decoder = stream.codec_context
    delay = decoder.reorder_depth
    if delay:
        decoder.options = {"skip_loop_filter": "all", "skip_idct": "all"}
    waiting: deque[tuple[int, Any]] = deque()
    ranks: dict[int, int] = {}
    shown = 0
    for number, packet in enumerate(container.demux(stream)):
        if packet.size:
            waiting.append((number, packet))
        order = [number] if packet.size else []
        if delay:
            probe = packet_of(memoryview(packet)) if packet.size else None
            if probe:
                probe.pts = number
            try:
                order = [picture.pts for picture in decoder.decode(probe)]
            except av.InvalidDataError:
                order = []
        for done in order:
            ranks[done], shown = shown, shown + 1
        while waiting and (waiting[0][0] in ranks or len(waiting) > 64 or not packet.size):
            index, ready = waiting.popleft()
            if index not in ranks:  # it gives no picture, but later ones may need it
                ranks[index], shown = shown, shown + 1
            ready.time_base = 1 / rate
            ready.pts, ready.dts, ready.duration = ranks.pop(index), index - delay, 1
            yield ready
