"""How far a read runs ahead of its consumer. A player asks for little, leaving bandwidth for others."""

import math
import time
import weakref
from collections import deque
from collections.abc import Callable

from framewell.model.buffers import MIB
from framewell.transport.tuning import Tuning

_LEAST_WINDOW, _FIRST_WINDOW = 2, 5
_ALWAYS_ALLOWED = 5 * MIB
_MAX_SPAN = 8 * MIB
_LEAD_SECONDS = 0.3
_REWARD = 4
_CROWD_SECONDS = 1.5
_TRAVEL_TIMES = 4
_MEASURED_SECONDS = 0.5
_FULL_READS = 2
"""The reads under way in a process, of whatever client, share as much as this many may have ahead."""
_PAUSED_SECONDS = 2


class _Crowd:
    """The reads that have lately wanted more. One that has paused or failed soon stops counting."""

    def __init__(self) -> None:
        self._since = -math.inf
        self._current, self._previous = weakref.WeakSet[object](), weakref.WeakSet[object]()

    def size_with(self, read: object, now: float) -> int:
        if now - self._since > _PAUSED_SECONDS:
            self._since, self._previous, self._current = now, self._current, weakref.WeakSet()
        self._current.add(read)
        return max(len(self._current), len(self._previous), 1)


_crowd = _Crowd()


class _Share:
    """The most bytes to have ahead: as many as the consumer has lately been given.

    In a crowd each read gets less, and so asks for less, and all of them together hold no more than a few
    would. Otherwise each would answer its waiting with more requests, whose threads and fresh memory cost
    more than the bytes. "Lately" is several times what a span takes at best, so a far store still fills.
    """

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._given: deque[tuple[float, int]] = deque()
        self._given_bytes = 0
        self._best_pace = math.inf
        """Seconds for each byte of a span."""
        self.most = math.inf

    def note(self, now: float, size: int, took: float, ahead: int, *, waited: bool) -> None:
        """A span has been given. `ahead` is the bytes that have been requested after it."""
        if not size:
            return
        self._best_pace = min(self._best_pace, took / size)
        # A consumer that does not wait is being served, and may keep its cushion.
        least = self._tuning.longest_queue() if waited else _MEASURED_SECONDS
        lately = max(_TRAVEL_TIMES * self._best_pace * size, least)
        measured = max(lately, _MEASURED_SECONDS)
        self._given.append((now, size if self._given else size + ahead))  # or it would begin by slowing down
        self._given_bytes += self._given[-1][1]
        while self._given[0][0] < now - measured:
            self._given_bytes -= self._given.popleft()[1]
        self.most = self._given_bytes * lately / max(now - self._given[0][0], lately)


class ReadAhead:
    """Counts spans, which are one request's worth of frames, by their bytes and their playing time."""

    def __init__(self, tuning: Tuning, clock: Callable[[], float] = time.monotonic) -> None:
        self._tuning = tuning
        self._clock = clock
        self._began = clock()
        self._window = self._excused = min(_FIRST_WINDOW, self._widest())
        self._asked_at: deque[float] = deque()
        self._bytes = 0
        self._least_lead = _LEAD_SECONDS
        self._quickest = math.inf
        self._last_ready = self._began
        self._seconds_asked = self._seconds_taken = 0.0
        self._eager = False
        self._share = _Share(tuning)
        self.requested = 0
        """All the bytes so far."""

    def _widest(self) -> int:
        return 2 * self._tuning.concurrency()

    def hurry(self) -> None:
        """For a consumer that wants everything at once."""
        self._window, self._eager = self._widest(), True

    def longest_span(self) -> int:
        """The first requests are small, for a quick first frame. Later ones are large, for economy.

        A player's stay small enough to arrive before the rest of its lead has been shown.
        """
        longest = min(self.requested // 2, _MAX_SPAN)
        if self._seconds_asked and not self._eager:
            longest = min(longest, int(self.requested / self._seconds_asked * self._lead() / 2))
        return max(longest, MIB)

    def has_room(self) -> bool:
        if len(self._asked_at) >= self._window or self._bytes >= self._tuning.prefetch():
            return False
        if self._eager or self._bytes < _ALWAYS_ALLOWED:
            return True
        reads = _crowd.size_with(self, self._clock())
        share = min(self._share.most, _FULL_READS * self._tuning.prefetch() / reads)
        is_fair = self._bytes < share or len(self._asked_at) < _LEAST_WINDOW
        return is_fair and self._seconds_asked < self._elapsed() + self._lead()

    def _elapsed(self) -> float:
        return self._clock() - self._began

    def _lead(self) -> float:
        """The seconds of media to request ahead of the clock: more for a consumer that is faster than play.

        Waiting for spans is no sign of that, since a player that has fallen behind waits for each too.
        """
        early = self._seconds_taken - self._elapsed() - _LEAD_SECONDS / 2
        return self._least_lead + _REWARD * max(early, 0)

    def asked(self, size: int, seconds: float) -> None:
        self._asked_at.append(self._clock())
        self._bytes += size
        self._seconds_asked += seconds
        self.requested += size

    def taken(self, size: int, seconds: float, *, waited: bool) -> None:
        """Double the window if it is full and the consumer still waited, at most once for each windowful."""
        if waited and self._excused <= 0 and len(self._asked_at) >= self._window:
            self._window = min(2 * self._window, self._widest())
            self._excused = len(self._asked_at)
        self._excused -= 1
        took = self._clock() - self._asked_at.popleft()
        self._note_span(took, waited)
        self._bytes -= size
        self._share.note(self._clock(), size, took, self._bytes, waited=waited)
        self._seconds_taken += seconds

    def _note_span(self, took: float, waited: bool) -> None:
        """Keep the lead at twice a span's travel time, or a slow link would hold any read to playing speed.

        Spans are also slow while many players start at once, and a longer lead would add to that load. So
        the quickest span counts, until the consumer has had to wait for `_CROWD_SECONDS` on end.
        """
        self._quickest = min(self._quickest, took)
        if waited:
            lasting = self._clock() - self._last_ready > _CROWD_SECONDS
            self._least_lead = max(_LEAD_SECONDS, 2 * (took if lasting else self._quickest))
        else:
            self._last_ready = self._clock()
