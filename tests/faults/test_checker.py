"""Each of the checker's rules, on the smallest histories that break it or only seem to."""

import pytest

from tests.faults.checker import (
    BOUNDED,
    DURABLE,
    MIRRORED,
    ONE_WINNER,
    RECOVERS,
    RIGHT_BYTES,
    STATELESS,
    VISIBLE,
    check,
)
from tests.faults.history import (
    NEVER,
    Delete,
    Disaster,
    Follow,
    History,
    Loss,
    Read,
    Recovery,
    Refusal,
    Write,
)

A = [(0, "a")]
LOSS = Loss("f", "a", 3, 7)


def write(outcome="created", value="a", ended=2):
    return Write("f", 0, value, 1, ended, outcome)


def read(frames, began=5, **fields):
    return Read("f", 0, 1, began, began + 1, frames, **fields)


def delete(done=True):
    return Delete("f", 0, 1, 3, 4, done)


def damaged(began, log="a"):
    return Refusal("PUT", 500, f"Damaged: 00/00.log.{log}.1 is missing", False, began, began + 1)


CASES = {
    "written and read": ([write(), read(A), Follow("f", A)], None),
    "lost": ([write(), read([], final=True)], DURABLE),
    "damaged": ([write(), read([], outcome="damaged")], DURABLE),
    "collected while it was read": ([write(), delete(), read([], 2.5, outcome="damaged")], None),
    "stale read": ([write(), read([])], VISIBLE),
    "read that failed openly": ([write(), read([], outcome="failed")], None),
    "read during the write": ([write(), read([], 1.5)], None),
    "seen, then gone": ([write("unknown"), read(A), read([], 7)], VISIBLE),
    "unanswered, and absent": ([write("unknown"), read([], final=True)], None),
    "deleted, yet read": ([write(), delete(), read(A)], VISIBLE),
    "perhaps deleted": ([write(), delete(False), read(A), read([], 7)], None),
    "landed after the delete": ([write("unknown", ended=NEVER), delete(), read(A)], None),
    "skipped by a follower": ([write(), Follow("f", [])], VISIBLE),
    "followed twice": ([write(), Follow("f", A * 2)], STATELESS),
    "two 201s": ([write(), write()], ONE_WINNER),
    "two contents": ([write(), write("stored", "b")], ONE_WINNER),
    "the loser's bytes": ([write("unknown", "b"), write("conflict"), read(A)], ONE_WINNER),
    "no winner": ([write("conflict"), write("conflict", "b")], ONE_WINNER),
    "the winner's reply was lost": ([write("unknown"), write("repeated"), write("conflict", "b")], None),
    "bytes that nobody wrote": ([write(), read([(0, "z")])], RIGHT_BYTES),
    "read twice in one reply": ([write(), read(A * 2)], RIGHT_BYTES),
    "damaged while entries were lost": ([write(), LOSS, read([], outcome="damaged"), damaged(5)], None),
    "short while entries were lost": ([write(), LOSS, read([])], VISIBLE),
    "damaged after the repair": ([write(), LOSS, read([], 8, outcome="damaged")], DURABLE),
    "refused after the repair": ([LOSS, damaged(8)], DURABLE),
    "refused for another log's damage": ([LOSS, damaged(5, log="b")], DURABLE),
    "refused for a flipped bit": ([Refusal("PUT", 400, "DigestMismatch", False, noisy=True)], None),
    "refused though no bit flipped": ([Refusal("PUT", 400, "DigestMismatch", False)], STATELESS),
    "503": ([Refusal("GET", 503, "", True)], None),
    "503 with no advice": ([Refusal("GET", 503, "", False)], BOUNDED),
    "flow unknown to one instance": ([Refusal("GET", 404, "FlowNotFound", False)], STATELESS),
    "mirrored": ([write(), Disaster(3, 4), read(A)], None),
    "within the lag, and not mirrored": ([write(), Disaster(1.5, 4), read([])], None),
    "before the lag, and not mirrored": ([write(), Disaster(3, 4), read([])], MIRRORED),
    "deleted within the lag": ([write(), delete(), Disaster(3.5, 4.5), read(A)], None),
    "deleted before the lag, yet mirrored": ([write(), delete(), Disaster(4.2, 4.5), read(A)], MIRRORED),
    "damaged in the mirror": ([write(), Disaster(3, 4), read([], outcome="damaged")], MIRRORED),
    "not served by the mirror": ([write(), Disaster(3, 4), read([], outcome="failed")], MIRRORED),
    "a mirror that scrub faults": ([Disaster(3, 4, "An entry is missing.")], MIRRORED),
}


@pytest.mark.parametrize(("events", "promise"), CASES.values(), ids=CASES)
def test_verdict(events, promise):
    history = History()
    for event in events:
        if isinstance(event, Disaster):
            history.disaster = event
            continue
        kind = "losses" if isinstance(event, Loss) else f"{type(event).__name__.lower()}s"
        getattr(history, kind).append(event)
    assert {objection.promise for objection in check(history)} == ({promise} if promise else set())


def test_growing_process_is_an_objection():
    assert [objection.promise for objection in check(History(peak_memory=1 << 30))] == [BOUNDED]


@pytest.mark.parametrize(("seconds", "promises"), [(30, []), (30.1, [RECOVERS]), (NEVER, [RECOVERS])])
def test_every_activity_must_be_back_30_seconds_after_the_network(seconds, promises):
    history = History(recoveries=[Recovery("a cut", {"write": 1, "follow": seconds})])
    assert [objection.promise for objection in check(history)] == promises
