"""On a clock that the test moves."""

from collections import deque

from framewell._read_ahead import ReadAhead
from framewell._tuning import Tuning

MIB = 1 << 20
FRAME, FPS = MIB, 30


class Read:
    """A read of 1 MiB frames from a far store, whose consumer has to wait for every span."""

    def __init__(self, seconds=1 / FPS):
        self.now, self.seconds, self.started = 0, seconds, deque()
        tuning = Tuning(None, None)
        tuning.note_answer(0.03)
        self.ahead = ReadAhead(tuning, lambda: self.now)
        self.fill()

    def fill(self):
        while self.ahead.has_room():
            self.started.append(self.ahead.longest_span() // FRAME)
            self.ahead.asked(self.started[-1] * FRAME, self.started[-1] * self.seconds)

    def consume(self, frames, fps):
        """Returns the most frames that were ever ahead."""
        most = 0
        while frames > 0:
            count = self.started.popleft()
            self.ahead.taken(count * FRAME, count * self.seconds, waited=True)
            frames, self.now = frames - count, self.now + count / fps
            self.fill()
            most = max(most, sum(self.started))
        return most


def test_a_player_stays_near_the_clock_however_often_it_waits():
    read = Read()
    assert 9 <= read.consume(1000, FPS) <= 14
    assert max(read.started) == 4


def test_a_copy_earns_all_of_the_prefetch_and_the_longest_spans():
    read = Read()
    assert 192 <= read.consume(1000, 20 * FPS) < 200
    assert read.started[-1] == 8


def test_a_read_that_has_fallen_behind_the_clock_widens_to_catch_up():
    assert Read().consume(1000, FPS / 2) >= 192


def test_frames_with_no_duration_are_not_held_back():
    assert Read(seconds=0).consume(1000, FPS) >= 192


def test_there_is_always_room_for_the_next_span():
    read = Read(seconds=3600)
    assert read.consume(100, 1e9) >= 5


def test_a_consumer_in_a_hurry_is_not_held_to_the_clock():
    read = Read()
    assert sum(read.started) == 5
    read.ahead.hurry()
    read.fill()
    assert sum(read.started) >= 192
