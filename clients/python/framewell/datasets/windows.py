"""Aligned stretches of the tracks of multi flows, such as a robot's episodes."""

import operator
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from framewell.datasets.dataset import Dataset, Flows, Folder, Group, Plan, at_least_1
from framewell.datasets.index import SLACK, Track, slack_for
from framewell.datasets.reads import FrameRead
from framewell.model.arrays import ArrayType

_OWN_KEYS = ("padded", "tags", "flow", "timestamp")


class _Episode(NamedTuple):
    tracks: list[Track]
    """For each role. The first is the clock."""
    anchors: range
    """The clock's frames that have a window."""


class Windows(Dataset[_Episode]):
    """Each sample has an array for each role, and `padded`, `tags`, `flow` and `timestamp`.

    `flows` is a snapshot, or a list of multi flows. `offsets` gives each role's frames, counted in its own
    track from the one that is current. There is a window at every `step`th frame of the first role's track.
    Beyond a track's ends, `pad` gives its "edge" frame or "zero"; with None such windows are left out.
    `size`, `cache` and `cache_size` are as for `Clips`.
    """

    _noun = "window"

    def __init__(
        self,
        flows: Flows,
        offsets: Mapping[str, Iterable[int]],
        *,
        pad: Literal["edge", "zero"] | None = "edge",
        step: int = 1,
        size: int | Sequence[int] | None = None,
        cache: Folder | None = None,
        cache_size: int | str = "10GB",
    ) -> None:
        try:
            self._offsets = {role: list(map(operator.index, some)) for role, some in offsets.items()}
        except (AttributeError, TypeError):
            self._offsets = {}
        if not (self._offsets and all(self._offsets.values())):
            raise ValueError(
                'Give each role a list of whole numbers, as in {"top": [-1, 0], "state": range(16)}.'
            )
        for role in (role for role in self._offsets if role in _OWN_KEYS):
            raise ValueError(f"Each sample has a {role!r} of its own. Give that track another role.")
        if pad not in ("edge", "zero", None):
            raise ValueError(f'pad is "edge", "zero" or None, not {pad!r}.')
        self._pad, self._step = pad, at_least_1("step", step)
        super().__init__(flows, size, cache, cache_size)

    def _find_groups(self, flows: list[Track]) -> Iterator[Group[_Episode]]:
        paths = [path for flow in flows for path in flow.paths()]
        # A movie in an episode has roles of its own, such as "video", and is no second episode.
        episodes = [
            path for path in paths if self._has_roles(path[-1]) and not any(map(self._has_roles, path[:-1]))
        ]
        if not episodes:
            roles = sorted({role for path in paths for role, _ in path[-1].members})[:20]
            cure = f"Their roles are {roles}." if roles else "Make multi flows with create_flow(tracks=…)."
            raise ValueError(
                f"None of these flows has a track with any of the roles {list(self._offsets)}. {cure}"
            )
        kinds: dict[str, tuple[str, Track]] = {}
        for path in episodes:
            tracks = [_track_of(path[-1], role) for role in self._offsets]
            for role, track in zip(self._offsets, tracks, strict=True):
                kind = (
                    "pictures" if track.has_pictures else str(ArrayType.parse(track.head.coding) or "bytes")
                )
                if (usual := kinds.setdefault(role, (kind, path[-1])))[0] != kind:
                    raise ValueError(
                        f"The track {role!r} holds {usual[0]} in {usual[1]}, and {kind} in {path[-1]}. "
                        "Make a data set of each kind."
                    )
                if track.end <= tracks[0].start - SLACK or tracks[0].end <= track.start - SLACK:
                    raise ValueError(
                        f"The tracks {next(iter(self._offsets))!r} and {role!r} of {path[-1]} have no time "
                        "in common. Store them on one timeline, or leave that flow out."
                    )
            anchors = self._anchors(tracks)
            yield Group(path, len(anchors), _Episode(tracks, anchors))

    def _has_roles(self, flow: Track) -> bool:
        return any(role in self._offsets for role, _ in flow.members)

    def _anchors(self, tracks: list[Track]) -> range:
        anchors = range(0, tracks[0].count, self._step)
        for track, offsets in zip(tracks, self._offsets.values(), strict=True) if self._pad is None else ():
            first, stop = (
                bisect_left(anchors, bound, key=lambda anchor: _current(tracks[0], anchor, track))
                for bound in (-min(offsets), track.count - max(offsets))
            )
            anchors = anchors[first:stop]
        return anchors

    def _plan(self, details: _Episode, number: int) -> Plan:
        clock, anchor = details.tracks[0], details.anchors[number]
        parts: dict[str, Any] = {}
        padded = {}
        for track, (role, offsets) in zip(details.tracks, self._offsets.items(), strict=True):
            wanted = np.array(offsets) + _current(clock, anchor, track)
            padded[role] = (inside := wanted.clip(0, track.count - 1)) != wanted
            blank = padded[role] & (self._pad == "zero")
            numbers = [None if is_blank else n for n, is_blank in zip(inside.tolist(), blank, strict=True)]
            parts[role] = FrameRead(track, numbers)
        return Plan(clock.time_of(anchor), parts | {"padded": padded})


def _current(clock: Track, anchor: int, track: Track) -> int:
    """The track's last frame to start by the clock's. Beyond its ends, the numbers go on at its mean rate."""
    if track is clock:
        return anchor
    time, period = clock.time_of(anchor), max((track.end - track.start) // track.count, 1)
    if (number := track.number_at(time)) < 0:
        return min((time + slack_for(period) - track.start) // period, -1)
    if number < track.count - 1:
        return number
    duration = track.end - track.time_of(number)
    past = time + slack_for(duration) - track.end
    # An instant, which occupies 1 ns, holds until the next, and the last one for good.
    return track.count + past // period if duration > 1 and past >= 0 else number


def _track_of(episode: Track, role: str) -> Track:
    """An ingested movie may have the role, and then stands for its first track of pictures."""
    members = [member for its_role, member in episode.members if its_role == role]
    under = [path[-1] for member in members for path in member.paths()]
    for track in under:
        if track.count and (track.has_pictures or (track in members and track.head.content == "data")):
            return track
    problem = "has no pictures or data in its track" if members else "has no track"
    roles = [its_role for its_role, _ in episode.members]
    raise ValueError(
        f"The {episode} {problem} {role!r}. Its roles are {roles}. Leave that flow or that role out."
    )
