"""The parts of a sample. Each says which frames it needs, and makes an array of their bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framewell.datasets.index import SLACK, Placed, Run, Track
from framewell.media.decoding.display import ToRgb
from framewell.media.decoding.sound import decode_sound
from framewell.media.decoding.stills import decode_still
from framewell.media.decoding.video import LACKS_FRAMES, decode_video
from framewell.model.arrays import ArrayType
from framewell.model.buffers import MIB, Buffers, Chunk
from framewell.model.stream_format import DISCARD
from framewell.model.time import SECOND, format_ns

_MOST_BYTES = 16 * MIB
_LEAD_IN = SECOND // 4
"""Codecs overlap their frames, and MP3 keeps bytes in earlier ones."""
_LEAD_OUT = SECOND // 50
"""A resampler looks ahead."""


class Tools(NamedTuple):
    """What a job is lent while it decodes."""

    header_of: Callable[[Placed], bytes]
    to_rgb: ToRgb
    buffers: Buffers


class Read(ABC):
    track: Track
    jobs: list[list[Run]]
    """The runs of a job are fetched together. Jobs may be decoded in any order, on any threads."""

    @abstractmethod
    def decode(self, runs: list[Run], data: Iterator[Chunk], tools: Tools) -> None:
        """`data` has the bytes of each frame of the runs. Raises ValueError or FFmpegError."""

    @abstractmethod
    def result(self) -> NDArray[Any]: ...


class FrameRead(Read):
    """Pictures or arrays, by their numbers in a track. None stands for zeros."""

    def __init__(self, track: Track, numbers: Sequence[int | None]) -> None:
        self.track, self._numbers = track, numbers
        self._array_type = ArrayType.parse(track.head.coding)
        self._stacked: NDArray[Any] | None = None
        self._making = Lock()
        self._rows: dict[int | None, list[int]] = {}
        for row, number in enumerate(numbers):
            self._rows.setdefault(number, []).append(row)
        self.jobs, room = [], 0
        # Zeros take their shape from a real frame.
        for run in track.runs([number for number in numbers if number is not None] or [0]):
            if room <= 0:
                self.jobs.append([])
                room = _MOST_BYTES
            self.jobs[-1].append(run)
            room -= sum(frame.size for frame in run.frames)

    def decode(self, runs: list[Run], data: Iterator[Chunk], tools: Tools) -> None:
        for run in runs:
            for number, array in self._arrays(run, [next(data) for _ in run.frames], tools):
                stacked = self._stacked_like(array, tools.buffers)
                for row in self._rows.get(number, ()):
                    stacked[row] = array

    def _arrays(self, run: Run, packets: list[Chunk], tools: Tools) -> Iterator[tuple[int, NDArray[Any]]]:
        """One at a time, so that each is converted and copied while it is in the processor's cache."""
        head, (frames, wanted) = self.track.head, run
        if head.content == "video":
            times, lacking = [frame.pts for frame in frames], set(wanted)
            for place, picture in decode_video(tools.header_of(frames[0]), packets, set(wanted), times):
                lacking.discard(place)
                yield wanted[place], tools.to_rgb(picture)
            if lacking:
                time = format_ns(min(times[place] for place in lacking))
                raise ValueError(f"the frame at {time} gives no picture: {LACKS_FRAMES}")
        elif head.content == "stills":
            yield wanted[0], tools.to_rgb(decode_still(head.coding, packets[0]))
        elif self._array_type:
            yield wanted[0], self._array_type.decode(packets)[0, ...]
        else:
            yield wanted[0], np.frombuffer(packets[0], np.uint8)

    def _stacked_like(self, array: NDArray[Any], buffers: Buffers) -> NDArray[Any]:
        with self._making:
            if self._stacked is None:
                count = len(self._numbers)
                self._stacked = np.ndarray(
                    (count, *array.shape), array.dtype, buffers.take(count * array.nbytes)
                )
                self._stacked[self._rows.get(None, [])] = 0
        if (shape := self._stacked.shape[1:]) != array.shape:
            cure = "Give a size" if self.track.has_pictures else "Create the flow with a dtype and a shape"
            raise ValueError(f"its frames have the shapes {shape} and {array.shape}. {cure}")
        return self._stacked

    def result(self) -> NDArray[Any]:
        stacked, self._stacked = self._stacked, None
        assert stacked is not None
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

    def decode(self, runs: list[Run], data: Iterator[Chunk], tools: Tools) -> None:
        channels, length = self._samples.shape
        for frames, _ in runs:
            packets, times = [next(data) for _ in frames], [frame.pts for frame in frames]
            if shown := [frame for frame in frames if not frame.flags & DISCARD]:
                time, sound = decode_sound(
                    tools.header_of(frames[0]), packets, times, self._start, self._rate, channels
                )
                at, end = self._place(time), min(shown[-1].pts + shown[-1].duration, self._end)
                first = max(self._place(shown[0].pts), at, 0)
                if first < (stop := min(self._place(end), at + sound.shape[1], length)):
                    self._samples[:, first:stop] = sound[:, first - at : stop - at]

    def result(self) -> NDArray[Any]:
        return self._samples
