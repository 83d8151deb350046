"""A live feed's timestamps, made to follow the wall clock whatever the feed's own clock does.

Times are in seconds. A track's own time plus its `offset` is its *steady* time, which has no jumps or wraps.
Tracks that share a clock form a programme. Its gaps and its slew move them all alike, so they stay in sync.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from framewell import Timestamp
from framewell.media.ingest.slew import Slew
from framewell.model.time import SECOND

_WRAPS = [0, *(sign * wrap for wrap in (2**33 / 90_000, 2**32 / 1000, 2**31 / 1000) for sign in (1, -1))]
"""Of MPEG-TS, and of RTMP with and without a sign. FFmpeg itself unwraps RTP."""
_JITTER = 0.5
_SKEW = 5.0
"""How far apart the tracks of one programme may arrive."""
_LIVE_HOLE, _FILE_HOLE = 1.0, 10.0
"""A longer hole in the feed's time is a jump, unless as much time has really passed."""
_LEFT_BEHIND = 30.0
_RESTART_GAP = 1.0
_RARELY = 60.0
_DATA_NEAR = 600.0
_MOST_SETTLING_BYTES, _PACKET_COST = 64 << 20, 10_000


def wall_clock() -> float:
    return Timestamp.now().ns / SECOND


@dataclass(eq=False)
class _Programme:
    latest: float
    tracks: list["_Track"] = field(default_factory=list)
    slew: Slew = field(default_factory=Slew)
    period: float = 0.0
    """Of its video, if it has any."""
    gaps: float = 0.0
    """The sum of the gaps so far. A track takes up the last one at a jump, or at a keyframe from `gap_at`."""
    gap_at: float = 0.0
    restarted: float = -math.inf

    def leave_gap(self, seconds: float, at: float) -> None:
        """A whole number of frames, so that those after it keep whole frame numbers."""
        self.gaps += self.whole_frames(seconds)
        self.gap_at = at
        self.slew.restart()

    def whole_frames(self, seconds: float) -> float:
        return math.ceil(seconds / self.period - 1e-3) * self.period if self.period else seconds


@dataclass(eq=False)
class _Track:
    programme: _Programme
    video: bool
    offset: float
    last: float
    """The steady decode time of its last packet."""
    gaps: float
    end: float = -math.inf
    length: float = 0.0
    delay: float = 0.0
    last_dts: int | None = None
    odd: "_Timed | None" = None
    """A packet with an odd time, held until the next one shows whether the clock has jumped."""


@dataclass(slots=True)
class _Timed:
    packet: Any
    tick: float
    time: float
    """When it is decoded, by the feed's clock."""
    delay: float
    """How much later it is shown."""


def _fitting(offsets: Iterable[float], time: float, target: float, within: float) -> float | None:
    """The offset, give or take a wrap, that brings `time` near `target`."""
    choices = (offset + wrap for offset in offsets for wrap in _WRAPS)
    return next((offset for offset in choices if abs(time + offset - target) <= within), None)


class LiveClock:
    """No frame is placed before `not_before`, in nanoseconds. `now` gives the wall clock in TAI.

    No packet is given out for the first `settle` seconds, in which a server may send what it has buffered.
    """

    def __init__(
        self,
        note: Callable[[str], object],
        not_before: int = 0,
        now: Callable[[], float] = wall_clock,
        settle: float = 0,
    ) -> None:
        self._note, self._not_before, self._now, self._settling = note, not_before, now, settle
        self._tracks: dict[int, _Track] = {}
        self._programmes: list[_Programme] = []
        self._began = self._earliest = self._shift = math.inf
        """`_shift` turns the times that this gives out into the wall clock's."""
        self._anchored = False

    def anchor(self, first: Fraction, rate: Fraction | None) -> Fraction:
        """The wall clock's time for the packet that was given the time `first`, on a whole frame number."""
        if math.isinf(self._shift):  # no packet had a time
            self._shift, self._earliest = self._now() - first, float(first)
        step = 1 / rate if rate else Fraction(1, 1000)
        soonest = Fraction(self._not_before, SECOND) + first - Fraction(self._earliest) + Fraction(1, 1000)
        target = max(round((first + Fraction(self._shift)) / step), math.ceil(soonest / step)) * step
        self._shift, self._anchored = float(target - first), True
        return target

    def retimed(self, packets: Iterable[Any], ticks: Mapping[int, tuple[str, Fraction]]) -> Iterator[Any]:
        """The packets, with new times. `ticks` has the kind and time base of each stream that matters."""
        retimed, opening, size = self._retimed(packets, ticks), [], 0
        for packet in retimed:
            opening.append(packet)
            size += packet.size + _PACKET_COST
            if abs(self._now() - self._began) >= self._settling or size > _MOST_SETTLING_BYTES:
                break
        opening.reverse()
        while opening:
            yield opening.pop()
        yield from retimed

    def _retimed(self, packets: Iterable[Any], ticks: Mapping[int, tuple[str, Fraction]]) -> Iterator[Any]:
        streams = {index: (kind, float(tick)) for index, (kind, tick) in ticks.items()}
        early_data: list[Any] = []
        for packet in packets:
            if not packet.size or (index := packet.stream_index) not in streams:
                continue
            kind, tick = streams[index]
            if kind != "data":
                yield from self._essence(packet, index, kind == "video", tick)
            else:
                early_data.append(packet)
            if early_data and self._programmes:
                yield from (self._data(held, streams[held.stream_index][1]) for held in early_data)
                early_data.clear()
        for track in self._tracks.values():
            if odd := track.odd:
                at = odd.time + track.offset if self._follows(track, odd) else track.last + track.length
                yield self._place(track, odd, at)
        yield from early_data

    def _essence(self, packet: Any, index: int, video: bool, tick: float) -> Iterator[Any]:
        track, pts, dts = self._tracks.get(index), packet.pts, packet.dts
        if pts is None and dts is None:
            if track:
                if track.odd:
                    yield self._settle(track, track.odd, None)
                track.last += track.length
            yield packet
            return
        shown = (dts if pts is None else pts) * tick
        # Where FFmpeg works decode times out from the others, they jump a few packets late.
        delay = math.inf if dts is None else shown - dts * tick
        if abs(delay) > max(_LIVE_HOLE, 16 * (track.length if track else (packet.duration or 0) * tick)):
            delay = track.delay if track else 0.0
        timed = _Timed(packet, tick, shown - delay, delay)
        track = track or self._add_track(index, video, timed.time)
        if track.odd:
            yield self._settle(track, track.odd, timed)
        follows, at = self._follows(track, timed), timed.time + track.offset
        if follows and (dts is None or at - track.last <= 1.5 * track.length):
            yield self._place(track, timed, at)
        else:
            track.odd = timed

    def _settle(self, track: _Track, odd: _Timed, following: _Timed | None) -> Any:
        """Place a held packet, which was a glitch, the end of a hole, or the first after a jump."""
        after_hole = self._follows(track, odd)
        at = odd.time + track.offset
        if following and self._follows(track, following):
            room = following.time + track.offset - track.last
            if not after_hole or track.last + room <= at:
                return self._place(track, odd, track.last + min(track.length, max(room, 0) / 2))
        return self._place(track, odd, at) if after_hole else self._jump(track, odd)

    def _add_track(self, index: int, video: bool, time: float) -> _Track:
        for programme in self._programmes:
            offsets = [other.offset for other in programme.tracks]
            if (offset := _fitting(offsets, time, programme.latest, _SKEW)) is not None:
                break
        else:
            # A programme with a clock of its own begins at the moment that the first one has reached.
            first = self._programmes[0] if self._programmes else None
            start = first.latest + first.gaps + first.slew.correction(first.latest) if first else time
            programme, offset = _Programme(start), start - time
            self._programmes.append(programme)
            self._began = min(self._began, self._now())
        track = self._tracks[index] = _Track(programme, video, offset, time + offset, programme.gaps)
        programme.tracks.append(track)
        return track

    def _wall(self, programme: _Programme) -> float:
        """The wall clock, as a steady time."""
        return self._now() - self._shift - programme.gaps - programme.slew.correction(programme.latest)

    def _follows(self, track: _Track, timed: _Timed) -> bool:
        """Whether a packet goes on from the last. It takes up a wrap."""
        programme, at = track.programme, timed.time + track.offset
        back = max(_JITTER, 8 * track.length)
        if at >= max(track.last - back, programme.latest - _LEFT_BEHIND):
            hole = at - programme.latest - 2 * track.length
            if hole <= _LIVE_HOLE:
                return True
            wall = self._wall(programme)
            live = self._now() - self._began > 2 * _LIVE_HOLE and programme.latest < wall + 2 * _LIVE_HOLE
            if at <= wall + _LIVE_HOLE or (hole <= _FILE_HOLE and not live):
                return True
        offset = _fitting([track.offset], timed.time, track.last + track.length, back)
        if offset is not None:
            track.offset = offset
        return offset is not None

    def _jump(self, track: _Track, timed: _Timed) -> Any:
        programme = track.programme
        at = max(track.last + track.length, programme.latest - _SKEW)
        if timed.packet.is_keyframe:
            at = max(at, track.end - timed.delay)
        others = [other.offset for other in programme.tracks if abs(other.offset - track.offset) > _JITTER]
        if (offset := _fitting(others, timed.time, programme.latest, _SKEW)) is not None:
            # Another track has jumped already. Sound that overlaps a little is squeezed by its Track.
            overlap = at + track.gaps - (timed.time + offset + programme.gaps)
            if overlap > (timed.tick if track.video else _JITTER / 2):
                programme.leave_gap(overlap, programme.latest)
        else:
            jump, now = timed.time + track.offset - at, self._now()
            offset = at - timed.time if track.video else programme.whole_frames(at - timed.time)
            gap = self._wall(programme) - max(programme.latest, at)
            gap = gap if gap > _LIVE_HOLE else 0.0
            # A new encoder may begin its tracks apart. A gap at every loop of a short clip would add up.
            if jump < 0 and now - programme.restarted > _RARELY:
                gap = max(gap, _RESTART_GAP)
            if jump < 0:
                programme.restarted = now
            if gap:
                programme.leave_gap(gap, programme.latest + _JITTER)
            what = "began again" if jump < 0 else f"jumped ahead by {jump:,.0f} s"
            self._note(f"the timestamps {what}. It goes on after a gap of {gap:.1f} s.")
        track.offset, track.gaps, track.end = offset, programme.gaps, -math.inf
        return self._place(track, timed, timed.time + offset)

    def _place(self, track: _Track, timed: _Timed, at: float) -> Any:
        programme, packet, tick = track.programme, timed.packet, timed.tick
        slew, shown = programme.slew, at + timed.delay
        if packet.duration:
            track.length = packet.duration * tick
        elif 0 < at - track.last < _LIVE_HOLE:
            track.length = at - track.last
        if track.video:
            programme.period = programme.period or _period(packet) or track.length
        # A gap inside a GOP would part frames that are shown out of order.
        if (slew.behind or track.gaps != programme.gaps) and (packet.is_keyframe or not track.video):
            if slew.behind and (track.video or not programme.period or slew.behind > _LEFT_BEHIND):
                self._note(f"it fell {slew.behind:.1f} s behind the wall clock, and goes on after that gap.")
                programme.leave_gap(slew.behind, at)
            if at >= programme.gap_at:
                track.gaps = programme.gaps
        track.last, track.delay, track.odd = at, timed.delay, None
        track.end = max(track.end, shown + track.length)
        programme.latest = max(programme.latest, at)

        pts = round((shown + track.gaps + slew.correction(shown)) / tick)
        dts = round((at + track.gaps + slew.correction(at)) / tick)
        if packet.dts is not None or packet.pts is None:
            if track.video and track.last_dts is not None and dts <= track.last_dts:
                pts, dts = pts + track.last_dts + 1 - dts, track.last_dts + 1
            packet.dts = track.last_dts = dts
        if packet.pts is not None:
            packet.pts = pts

        lag = self._now() - shown - track.length - track.gaps
        if not self._anchored:
            self._shift, self._earliest = min(self._shift, lag), min(self._earliest, min(pts, dts) * tick)
        elif track.gaps == programme.gaps:
            slew.observe(at, lag - self._shift)
        return packet

    def _data(self, packet: Any, tick: float) -> Any:
        """Data is too rare to have a clock of its own. It takes a programme's, or else the present time."""
        known = packet.dts if packet.pts is None else packet.pts
        programme = self._programmes[0]
        at = programme.latest
        for track in self._tracks.values() if known is not None else ():
            if (offset := _fitting([track.offset], known * tick, track.last, _DATA_NEAR)) is not None:
                programme, at = track.programme, known * tick + offset
                break
        at += programme.gaps + programme.slew.correction(at)
        packet.pts = packet.dts = round(at / tick)
        return packet


def _period(packet: Any) -> float:
    rate = packet.stream.guessed_rate
    return rate.denominator / rate.numerator if rate else 0.0
