"""Reads of 1 MiB frames from a far store, on a clock that the test moves."""

import math
from collections import deque

import pytest

from framewell.reading import read_ahead
from framewell.reading.read_ahead import ReadAhead
from framewell.transport.tuning import Tuning

FRAME, FPS = 1 << 20, 30


@pytest.fixture(autouse=True)
def no_other_reads(monkeypatch):
    monkeypatch.setattr(read_ahead, "_crowd", read_ahead._Crowd())


class Read:
    """Each span `takes` so long to come. `most` is the most frames that were ever ahead."""

    def __init__(self, takes, duration=1 / FPS):
        tuning = Tuning(None, None)
        tuning.note_answer(0.03)
        self.now, self.takes, self.duration = 0, takes, duration
        self.ahead = ReadAhead(tuning, lambda: self.now)
        self.coming, self.most, self.longest = deque(), 0, 0

    def fill(self):
        while self.ahead.has_room():
            count = self.ahead.longest_span() // FRAME
            self.ahead.asked(count * FRAME, count * self.duration)
            self.coming.append((count, self.now + self.takes))
            self.longest = max(self.longest, count)
        self.most = max(self.most, sum(count for count, _ in self.coming))

    def consume(self, frames, fps=math.inf):
        done = 0
        while done < frames:
            self.now = max(self.now, done / fps)
            self.fill()
            count, arrives = self.coming.popleft()
            waited, self.now = arrives > self.now, max(arrives, self.now)
            self.ahead.taken(count * FRAME, count * self.duration, waited=waited)
            done += count
        return self


@pytest.mark.parametrize("takes", [0.03, 0.1, 0.15])
def test_a_player_keeps_up_and_stays_near_the_clock(takes):
    read = Read(takes).consume(3000, FPS)
    assert read.now <= 3000 / FPS
    assert (read.most <= 14, read.longest) == (True, 4)


@pytest.mark.parametrize("takes", [0.05, 0.14, 0.2, 0.3, 0.5, 2])
@pytest.mark.parametrize("duration", [1 / FPS, 0, 3600])
def test_a_copy_earns_all_of_the_prefetch_however_long_each_span_takes(takes, duration):
    read = Read(takes, duration).consume(6000)
    assert (192 <= read.most < 200, read.longest) == (True, 8)
    assert read.now < 1.4 * takes * 6000 / 192


def test_the_reads_of_a_process_share_twice_one_reads_prefetch_until_they_pause():
    others, read = [Read(0.1).consume(6, FPS) for _ in range(7)], Read(0.1)
    assert 48 <= read.consume(400).most < 56
    assert read.consume(6000).most >= 192
    assert all(other.coming for other in others)


def test_a_consumer_in_a_hurry_is_not_held_to_the_clock():
    read = Read(0.1)
    read.fill()
    assert read.most < 10
    read.ahead.hurry()
    read.fill()
    assert read.most >= 192


@pytest.mark.parametrize("players", [16, 32, 128])
def test_players_that_crowd_a_store_each_ask_for_less(players):
    """The store gives 1,000 MiB a second, in the order asked. Each player wants 120, and began unhindered."""
    now = free_at = 0
    reads, coming = [ReadAhead(Tuning(None, None), lambda: now) for _ in range(players)], deque()
    for read in reads:
        read.asked(4 * FRAME, 1 / FPS)
    now = 0.004
    coming.extend((now, read) for read in reads)
    while now < 60:
        now, read = coming.popleft()
        read.taken(4 * FRAME, 1 / FPS, waited=True)
        while read.has_room():
            read.asked(4 * FRAME, 1 / FPS)
            free_at = max(free_at, now) + 0.004
            coming.append((free_at, read))
    assert 2 * players <= len(coming) <= 3 * players
