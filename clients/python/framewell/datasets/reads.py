"""The parts of a sample. Each says which frames it needs, and makes an array of their bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framewell.datasets.index import SLACK, Placed, Run, Track
from framewell.media.decoding.display import ToRgb
from framewell.media.decoding.sound import decode_sound
from framewell.media.decoding.stills import decode_still
from framewell.media.decoding.video import LACKS_FRAMES, decode_video
from framewell.model.arrays import ArrayType
from framewell.model.buffers import MIB, Chunk
from framewell.model.stream_format import DISCARD
from framewell.model.time import SECOND, format_ns

HeaderOf = Callable[[Placed], bytes]

_MOST_BYTES = 16 * MIB
_LEAD_IN = SECOND // 4
"""Codecs overlap their frames, and MP3 keeps bytes in earlier ones."""
_LEAD_OUT = SECOND // 50
"""A resampler looks ahead."""


class Read(ABC):
    track: Track
    jobs: list[list[Run]]
    """The runs of a job are fetched together. Jobs may be decoded in any order, on any threads."""

    @abstractmethod
    def decode(self, runs: list[Run], data: Iterator[Chunk], header_of: HeaderOf) -> None:
        """`data` has the bytes of each frame of the runs. Raises ValueError or FFmpegError."""

    @abstractmethod
    def result(self) -> NDArray[Any]: ...


class FrameRead(Read):
    """Pictures or arrays, by their numbers in a track. None stands for zeros."""

    def __init__(self, track: Track, numbers: Sequence[int | None], size: tuple[int, int] | None) -> None:
        self.track, self._numbers, self._size = track, numbers, size
        self._found: dict[int, NDArray[Any]] = {}
        self.jobs, room = [], 0
        # Zeros take their shape from a real frame.
        for run in track.runs([number for number in numbers if number is not None] or [0]):
            if room <= 0:
                self.jobs.append([])
                room = _MOST_BYTES
            self.jobs[-1].append(run)
            room -= sum(frame.size for frame in run.frames)

    def decode(self, runs: list[Run], data: Iterator[Chunk], header_of: HeaderOf) -> None:
        head, to_rgb = self.track.head, ToRgb(self._size)
        array_type = ArrayType.parse(head.coding)
        for frames, wanted in runs:
            packets = [next(data) for _ in frames]
            if head.content == "video":
                times = [frame.pts for frame in frames]
                pictures = decode_video(header_of(frames[0]), packets, set(wanted), times)
                for place, number in wanted.items():
                    if place not in pictures:
                        raise ValueError(
                            f"the frame at {format_ns(times[place])} gives no picture: {LACKS_FRAMES}"
                        )
                    self._found[number] = to_rgb(pictures.pop(place))
            elif head.content == "stills":
                self._found[wanted[0]] = to_rgb(decode_still(head.coding, packets[0]))
            elif array_type:
                self._found[wanted[0]] = array_type.decode(packets)[0, ...]
            else:
                self._found[wanted[0]] = np.frombuffer(packets[0], np.uint8)

    def result(self) -> NDArray[Any]:
        first, *others = self._found.values()
        for other in (other for other in others if other.shape != first.shape):
            cure = "Give a size" if self.track.has_pictures else "Create the flow with a dtype and a shape"
            raise ValueError(f"its frames have the shapes {first.shape} and {other.shape}. {cure}")
        stacked = np.empty((len(self._numbers), *first.shape), first.dtype)
        for at, number in enumerate(self._numbers):
            stacked[at] = 0 if number is None else self._found[number]
        self._found = {}
        return stacked


class SoundRead(Read):
    """Fills `samples`, a channel to a row, with the sound that there is from `start` to `end`."""

    def __init__(self, track: Track, start: int, end: int, samples: NDArray[np.float32], rate: int) -> None:
        self.track, self._start, self._end, self._samples, self._rate = track, start, end, samples, rate
        runs: list[Run] = []
        for frame in track.overlapping(start - _LEAD_IN, end + _LEAD_OUT):
            last = runs[-1].frames[-1] if runs else None
            if (
                not last
                or last.header != frame.header
                or abs(last.pts + last.duration - frame.pts) > 2 * SLACK
            ):
                runs.append(Run([], {}))
            runs[-1].frames.append(frame)
        self.jobs = [runs] if runs else []

    def _place(self, time: int) -> int:
        return round((time - self._start) * self._rate / SECOND)

    def decode(self, runs: list[Run], data: Iterator[Chunk], header_of: HeaderOf) -> None:
        channels, length = self._samples.shape
        for frames, _ in runs:
            packets, times = [next(data) for _ in frames], [frame.pts for frame in frames]
            if shown := [frame for frame in frames if not frame.flags & DISCARD]:
                time, sound = decode_sound(
                    header_of(frames[0]), packets, times, self._start, self._rate, channels
                )
                at, end = self._place(time), min(shown[-1].pts + shown[-1].duration, self._end)
                first = max(self._place(shown[0].pts), at, 0)
                if first < (stop := min(self._place(end), at + sound.shape[1], length)):
                    self._samples[:, first:stop] = sound[:, first - at : stop - at]

    def result(self) -> NDArray[Any]:
        return self._samples
