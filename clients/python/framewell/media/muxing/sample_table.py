"""A track's index in a file: the boxes of `stbl`, its edits, and the chunks that its samples lie in."""

import struct

import numpy as np

from framewell.media.containers.edit_lists import Edit, Run
from framewell.media.muxing.narrow import Entries
from framewell.media.muxing.samples import CHUNK_NS, NONE
from framewell.media.muxing.track import Column, Rows, run_starts
from framewell.model.pieces import Stored
from framewell.model.time import SECOND

Parts = list[bytes | Stored[Entries]]
"""Bytes that are never joined: the index of a day has tens of megabytes."""

CHUNK = np.dtype(
    [("source", "i8"), ("size", "i8"), ("turn", "i8"), ("count", "u4"), ("literal", "i4"), ("track", "i4")]
)
"""Samples of one track that lie together in the file. `source` and `literal` are as in `SAMPLE`."""
LONGEST_STEP = (1 << 31) - 1
_ENTRIES_IN_A_PART = 1 << 13


def bytes_of(parts: Parts) -> bytes:
    return b"".join(one if isinstance(one, bytes) else one.frame.read(one.offset, one.size) for one in parts)


def long_box(kind: bytes, *contents: bytes | Parts) -> Parts:
    parts = [part for each in contents for part in ([each] if isinstance(each, bytes) else each)]
    return [struct.pack(">I4s", 8 + sum(map(len, parts)), kind), *parts]


def _words(*columns: np.ndarray, word: str = ">u4") -> Parts:
    """In short parts, so that one large number widens few others."""
    starts = range(0, len(columns[0]), _ENTRIES_IN_A_PART)
    parts = (Entries([column[at : at + _ENTRIES_IN_A_PART] for column in columns], word) for at in starts)
    return [Stored(part, 0, part.size) for part in parts]


def _counted(kind: bytes, entries: Parts, entry_size: int) -> Parts:
    return long_box(kind, struct.pack(">II", 0, sum(map(len, entries)) // entry_size), entries)


def to_ticks(ns: Column, timescale: int) -> Column:
    """The nearest. Seconds are split off first, or the product could pass 64 bits."""
    seconds = ns // SECOND
    ticks: Column = seconds * timescale + (2 * (ns - seconds * SECOND) * timescale + SECOND) // (2 * SECOND)
    return ticks


def rising(ticks: Column, after: int) -> Column:
    """Each moved later as far as it takes to pass the one before."""
    steps = np.arange(len(ticks))
    return np.maximum.accumulate(np.maximum(ticks - steps, after + 1)) + steps


class _RunLengths:
    """The entries of `stts` or `ctts`."""

    def __init__(self) -> None:
        self._entries: Parts = []
        self._count = self._value = 0

    def add(self, values: Column) -> None:
        if len(values):
            values = np.concatenate(([self._value], values))
            firsts = run_starts(values[1:] == values[:-1])
            counts = np.diff(firsts, append=len(values))
            counts[0] += self._count - 1
            closed = slice(0 if counts[0] else 1, -1)
            self._entries += _words(counts[closed], values[firsts][closed])
            self._count, self._value = int(counts[-1]), int(values[-1])

    @property
    def is_all_zero(self) -> bool:
        return not self._value and not self._entries

    def box(self, kind: bytes) -> Parts:
        return _counted(kind, [*self._entries, struct.pack(">II", self._count, self._value)], 8)


class SampleTable:
    def __init__(
        self, timescale: int, origin: int, anchor: int, shown: tuple[int, int], width: int = 0
    ) -> None:
        """The file's time zero is `origin`. `width` is the size of one sample of all channels, for PCM.

        Times count from `anchor`, a frame's, so that those floored to nanoseconds all round the same way.
        """
        self.timescale, self._origin, self._width = timescale, origin, width
        self._anchor = origin if timescale == 1000 else anchor
        self._offset = int(to_ticks(np.array([self._anchor - origin]), timescale)[0])
        low, self._high = self._ticks(np.array(shown)).tolist()
        self._low = max(low, 0)
        self.count = self.duration = 0
        self._steps, self._delays = _RunLengths(), _RunLengths()
        self._sizes: Parts = []
        self._first_keyframes = 0
        """Counted until another kind of sample comes. Sound has no other, and so needs no list of them."""
        self._keyframes: Parts = []
        self._chunks: list[Rows] = []
        self._runs: list[Run] = []
        self._shift = self._first_dts = self._last_dts = self._latest = self._last_length = 0
        self._turn = np.iinfo(np.int64).min

    def _ticks(self, ns: Column) -> Column:
        return to_ticks(ns - self._anchor, self.timescale) + self._offset

    def add(self, samples: Rows, *, joins: bool = False) -> None:
        """With `joins`, a keyframe may go back in time."""
        self._add_chunks(samples)
        if self._width:
            if not self._runs:
                self._runs.append(Run(-int(self._ticks(samples["pts"][:1])[0])))
            self.count = self.duration = self.count + int(samples["size"].sum()) // self._width
            return
        self._sizes += _words(samples["size"])
        if not self._keyframes and samples["keyframe"].all():
            self._first_keyframes += len(samples)
        else:
            self._keyframes += _words(np.flatnonzero(samples["keyframe"]) + self.count + 1) or [b""]
        pts, dts = self._ticks(samples["pts"]), self._ticks(samples["dts"])
        ends = np.maximum(self._ticks(samples["pts"] + samples["duration"]), pts + 1)
        if not self._runs:
            self._first_dts = self._latest = int(dts[0])
            self._last_dts = self._first_dts - 1
            self._runs.append(Run(-self._first_dts))
        may_go_back, at = samples["keyframe"] & joins, 0
        while at < len(samples):
            stop = at + self._add_run(pts[at:], dts[at:], ends[at:], may_go_back[at:], samples["hidden"][at:])
            if stop < len(samples):
                # At a join, the hidden frames before a cut would overlap earlier ones, and a gap may be too
                # long for the table. Go on from the latest frame; the edit list puts the shown ones back.
                self._shift = min(max(self._latest, self._last_dts + 1), self._last_dts + LONGEST_STEP)
                self._shift -= int(dts[stop])
                self._runs.append(Run(self._shift - self._first_dts))
                may_go_back[stop] = False
            at = stop

    def _add_run(
        self, pts: Column, dts: Column, ends: Column, may_go_back: np.ndarray, hidden: np.ndarray
    ) -> int:
        """Adds samples up to the first that needs another shift, and says how many."""
        shift = self._shift
        decoded = rising(dts + shift, self._last_dts)
        before = np.concatenate(([self._last_dts], decoded[:-1]))
        latest = np.maximum.accumulate(np.concatenate(([self._latest], ends + shift)))
        breaks = may_go_back & ((dts + shift <= before) | (pts + shift < latest[:-1]))
        breaks |= decoded - before > LONGEST_STEP
        if count := int(breaks.argmax()) if breaks.any() else len(pts):
            pts, ends, decoded, hidden = pts[:count], ends[:count], decoded[:count], hidden[:count]
            self._steps.add((decoded - before[:count])[0 if self.count else 1 :])
            self._delays.add(np.maximum(pts + shift - decoded, 0))
            self._note_shown(pts, ends, hidden)
            self._last_dts, self._latest = int(decoded[-1]), int(latest[count])
            self._last_length = min(int(ends[-1] - pts[-1]), LONGEST_STEP)
            self.count += count
            self.duration = self._last_dts - self._first_dts + self._last_length
        return count

    def _note_shown(self, pts: Column, ends: Column, hidden: np.ndarray) -> None:
        run, shown = self._runs[-1], ~hidden & (ends > self._low)
        run.hidden += pts[hidden].tolist()
        if shown.any():
            starts = np.sort(np.maximum(pts[shown], self._low))
            ends = np.sort(np.minimum(ends[shown], self._high))
            firsts = run_starts(starts[1:] == ends[:-1])
            run.starts.extend(starts[firsts].tolist())
            run.ends.extend(np.maximum.reduceat(ends, firsts).tolist())

    def _add_chunks(self, samples: Rows) -> None:
        chunks = a_chunk_each(samples)
        turns = np.maximum((samples["dts"] - self._origin) // CHUNK_NS, self._turn)
        chunks["turn"] = np.maximum.accumulate(turns)
        chunks["count"] = samples["size"] // self._width if self._width else 1
        self._turn = int(chunks["turn"][-1])
        # The last may go on in the next samples, so it is merged again with those.
        chunks = merged(np.concatenate([self._chunks.pop(), chunks]) if self._chunks else chunks)
        self._chunks += [chunks[:-1], chunks[-1:]]

    def finish(self) -> list[Rows]:
        """The track's chunks, in parts."""
        self._steps.add(np.array([self._last_length]))
        chunks, self._chunks = self._chunks, []
        return chunks

    def edits(self) -> list[Edit]:
        if self._width:
            start = -self._runs[0].shift
            return [Edit(start, start + self.count, 0)]
        return [edit for run in self._runs for edit in run.edits()]

    def boxes(self, counts: np.ndarray, offsets: Column) -> Parts:
        """All of `stbl` but `stsd`, given how many samples each chunk has and where it lies."""
        if self._width:
            parts = _counted(b"stts", [struct.pack(">II", self.count, 1)], 8)
        else:
            parts = self._steps.box(b"stts")
            if self._keyframes:
                parts += _counted(b"stss", _words(np.arange(self._first_keyframes) + 1) + self._keyframes, 4)
            if not self._delays.is_all_zero:
                parts += self._delays.box(b"ctts")
        firsts = run_starts(counts[1:] == counts[:-1])
        parts += _counted(b"stsc", _words(firsts + 1, counts[firsts], np.ones_like(firsts)), 12)
        parts += long_box(b"stsz", struct.pack(">III", 0, self._width, self.count), self._sizes)
        return parts + _counted(b"co64", _words(offsets, word=">u8"), 8)


def a_chunk_each(samples: Rows) -> Rows:
    chunks = np.zeros(len(samples), CHUNK)
    for name in ("source", "size", "literal"):
        chunks[name] = samples[name]
    return chunks


def merged(chunks: Rows) -> Rows:
    turn, source, size, literal = chunks["turn"], chunks["source"], chunks["size"], chunks["literal"]
    stored = (literal[1:] == NONE) & (source[1:] == source[:-1] + size[:-1])
    firsts = run_starts(
        (turn[1:] == turn[:-1]) & (literal[1:] == literal[:-1]) & (stored | (source[1:] == NONE))
    )
    joined = chunks[firsts]
    for name in ("size", "count"):
        joined[name] = np.add.reduceat(chunks[name], firsts)
    return joined
