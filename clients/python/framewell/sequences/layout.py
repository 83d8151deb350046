"""Where each file lies on the timeline and what it is called. A flow keeps this in its tags."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from framewell import Flow
from framewell.model.rate import frame_start_ns, nearest_frame
from framewell.model.time import Timestamp, format_ns, parse_ns
from framewell.sequences.names import NumberedName, Pattern

DEFAULT_RATE = Fraction(24)
NAMES_TAG = "framewell_sequence_names"
_START_TAG = "framewell_sequence_start"

# A run is stored as FIRST/PREFIX/WIDTH/SUFFIX. No file name holds a slash, so nothing needs escaping.
_split_run = re.compile(r"(-?[0-9]{1,255})/([^/\0]*)/([0-9]{1,3})/([^/\0]*)").fullmatch
_split_start = re.compile(r"(-?[0-9]{1,255})@(-?[0-9]+:[0-9]+)").fullmatch


@dataclass(frozen=True)
class Layout:
    """File `number` is at `start_ns`. Each run is a frame number, and the pattern of the names from there."""

    rate: Fraction
    runs: list[tuple[int, Pattern]]
    number: int = 0
    start_ns: int = 0

    @classmethod
    def of(cls, names: Iterable[NumberedName], rate: Fraction, start: Timestamp | None) -> Layout:
        runs: list[tuple[int, Pattern]] = []
        for name in names:
            if not runs or runs[-1][1].name(name.number) != str(name):
                runs.append((name.number, name.pattern))
        return cls(rate, runs) if start is None else cls(rate, runs, runs[0][0], start.ns)

    @classmethod
    def from_tags(cls, tags: Mapping[str, object], rate: Fraction) -> Layout:
        names = tags[NAMES_TAG]
        runs = []
        for text in names if isinstance(names, list) and names else [names]:
            run = _split_run(str(text))
            pattern = Pattern(run[2], int(run[3]), run[4]) if run else None
            if not run or not pattern or Path(pattern.name(0)).name != pattern.name(0):
                raise ValueError(
                    f"The flow's tag {NAMES_TAG} holds {text!r}, which does not describe plain file names. "
                    "Remove the tag, and export to a pattern."
                )
            runs.append((int(run[1]), pattern))
        start = _split_start(str(tags.get(_START_TAG, "0@0:0")))
        if not start:
            raise ValueError(f"The flow's tag {_START_TAG} is not NUMBER@TIMESTAMP. Correct it or remove it.")
        return cls(rate, sorted(runs, key=lambda run: run[0]), int(start[1]), parse_ns(start[2]))

    @classmethod
    def of_flow(cls, flow: Flow) -> Layout | None:
        """None if the flow has no rate. One that was not ingested as a sequence has frame 0 at 0:0."""
        if flow.rate is None:
            return None
        return cls.from_tags(flow.tags, flow.rate) if NAMES_TAG in flow.tags else cls(flow.rate, [])

    def tags(self) -> dict[str, str | list[str]]:
        return {
            NAMES_TAG: [f"{first}/{p.prefix}/{p.width}/{p.suffix}" for first, p in self.runs],
            _START_TAG: f"{self.number}@{format_ns(self.start_ns)}",
        }

    def time_of(self, number: int) -> int:
        shift, offset_ns = self._from_grid()
        return frame_start_ns(number + shift, self.rate) + offset_ns

    def number_at(self, ns: int) -> int:
        shift, offset_ns = self._from_grid()
        return nearest_frame(ns - offset_ns, self.rate) - shift

    def name_of(self, number: int) -> str:
        index = bisect_right(self.runs, number, key=lambda run: run[0])
        return self.runs[max(index - 1, 0)][1].name(number)

    def _from_grid(self) -> tuple[int, int]:
        """How far the files are moved from their own numbers, in whole frames and left-over nanoseconds."""
        nearest = nearest_frame(self.start_ns, self.rate)
        return nearest - self.number, self.start_ns - frame_start_ns(nearest, self.rate)
