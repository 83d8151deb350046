"""Short clips from many flows."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from framewell.datasets.dataset import Dataset, Flows, Folder, Group, Plan, at_least_1
from framewell.datasets.index import SLACK, Track
from framewell.datasets.reads import FrameRead, SoundRead
from framewell.media.muxing.track import Column
from framewell.model.rate import parse_rate
from framewell.model.time import SECOND

_MOST_CHANNELS = 8


class _Footage(NamedTuple):
    pictures: Track
    sound: list[Track]
    """A recording has one for each format that its feed has had, and they take turns."""
    starts: Column | None
    """Each clip's time, where they are sampled by time."""


class Clips(Dataset[_Footage]):
    """Each sample has `pictures` (uint8: frames, height, width, RGB), `tags`, `flow` and `timestamp`.

    `flows` is a snapshot, or a list of flows. A clip has `frames` pictures, which are `stride` frames apart,
    or else `fps` to a second. One starts at every `step`th frame, and by default where the last one ends.
    `size` is a height and a width. `role` keeps to the tracks of multi flows that have that role.
    `sound` adds the clip's sound (float32: `channels`, samples at `sample_rate`).
    `cache` is a folder that keeps up to `cache_size` of what has been fetched.
    """

    _noun = "clip"

    def __init__(
        self,
        flows: Flows,
        frames: int = 16,
        *,
        stride: int | None = None,
        fps: str | int | float | Fraction | None = None,
        step: int | None = None,
        size: int | Sequence[int] | None = None,
        role: str | None = None,
        sound: bool = False,
        sample_rate: int = 16000,
        channels: int = 1,
        cache: Folder | None = None,
        cache_size: int | str = "10GB",
    ) -> None:
        if stride is not None and fps is not None:
            raise ValueError("Give stride, which counts frames, or fps, which goes by time, but not both.")
        if not isinstance(sound, bool) or at_least_1("channels", channels) > _MOST_CHANNELS:
            raise ValueError(
                f"sound is True or False, with a sample_rate and 1 to {_MOST_CHANNELS} channels."
            )
        self._frames = at_least_1("frames", frames)
        self._stride = 1 if stride is None else at_least_1("stride", stride)
        self._period = None if fps is None else SECOND / parse_rate(fps)
        self._step = None if step is None else at_least_1("step", step)
        self._role, self._sample_rate = role, at_least_1("sample_rate", sample_rate)
        super().__init__(flows, size, cache, cache_size)
        self._sound_shape = None
        if sound:
            if self._groups and not any(group.details.sound for group in self._groups):
                raise ValueError("None of these flows has a track of sound. Leave out sound=True.")
            longest = max((self._usual_length(group.details.pictures) for group in self._groups), default=0)
            self._sound_shape = channels, round(longest * sample_rate / SECOND)

    def _find_groups(self, flows: list[Track]) -> Iterator[Group[_Footage]]:
        paths = [path for flow in flows for path in flow.paths() if path[-1].has_pictures]
        if self._role is not None:
            paths = [p for p in paths if any((self._role, b) in a.members for a, b in pairwise(p))]
        if not paths:
            raise ValueError(
                "None of these flows has pictures"
                + (f" in a track with the role {self._role!r}." if self._role is not None else ".")
                + " Give flows of video or images, as `framewell ingest` stores them."
            )
        for path in paths:
            track, beside = path[-1], path[-2].members if len(path) > 1 else ()
            sound = [member for _, member in beside if member.head.content == "sound"]
            if self._period:
                starts = self._start_times(track, self._period)
                yield Group(path, len(starts), _Footage(track, sound, starts))
            else:
                spare = track.count - (self._frames - 1) * self._stride - 1
                yield Group(path, spare // self._frame_step + 1, _Footage(track, sound, None))

    @property
    def _frame_step(self) -> int:
        return self._step or self._frames * self._stride

    def _start_times(self, track: Track, period: Fraction) -> Column:
        """A clip does not reach over a hole that would take one of its pictures."""
        if not track.count:
            return np.empty(0, np.int64)
        starts, ends = map(np.concatenate, zip(*track.times(), strict=True))
        firsts = np.flatnonzero(np.concatenate([[True], starts[1:] - ends[:-1] > int(period) + SLACK]))
        stretch_ends = np.maximum(ends, starts + SLACK + 1)[np.append(firsts[1:], len(starts)) - 1]
        latest = stretch_ends - int((self._frames - 1) * period) - SLACK - 1
        if self._step:
            numbers = np.arange(0, track.count, self._step)
            fits = starts[numbers] <= latest[np.searchsorted(firsts, numbers, "right") - 1]
            return np.asarray(starts[numbers[fits]])
        length = self._frames * period
        found = (
            first + math.floor(number * length)
            for first, last in zip(starts[firsts].tolist(), latest.tolist(), strict=True)
            for number in range((last - first) // length + 1)
        )
        return np.fromiter(found, np.int64)

    def _usual_length(self, track: Track) -> Fraction:
        if self._period:
            return self._frames * self._period
        frame = (
            SECOND / Fraction(track.head.rate)
            if track.head.rate
            else Fraction(track.end - track.start, track.count)
        )
        return self._frames * self._stride * frame

    def _plan(self, details: _Footage, number: int) -> Plan:
        track, numbers = details.pictures, list[int]()
        if self._period and details.starts is not None:
            times = (int(details.starts[number]) + int(n * self._period) for n in range(self._frames))
            numbers += (track.number_at(time) for time in times)
        else:
            numbers += range(number * self._frame_step, track.count, self._stride)[: self._frames]
        start, parts = track.time_of(numbers[0]), {"pictures": FrameRead(track, numbers)}
        if self._sound_shape is None:
            return Plan(start, parts)
        samples, end = np.zeros(self._sound_shape, np.float32), start + round(self._usual_length(track))
        heard = [one for one in details.sound if one.count and one.start < end and start < one.end]
        reads = [SoundRead(one, start, end, samples, self._sample_rate) for one in heard]
        return Plan(start, {**parts, "sound": samples}, [read for read in reads if read.jobs][:1])
