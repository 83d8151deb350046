import threading
from concurrent.futures import wait

from framewell.transport.tuning import Tuning
from framewell.transport.workers import Lanes

MIB = 1 << 20


def after(*answers, concurrency=None, part_size=None):
    tuning = Tuning(concurrency, part_size)
    for seconds in answers:
        tuning.note_answer(seconds)
    return tuning.concurrency(), tuning.part_size(1000 * MIB, 5 * MIB)


def test_a_far_store_gets_more_and_smaller_requests():
    assert (after(0.001), after(0.03)) == ((16, 16 * MIB), (64, 8 * MIB))


def test_a_busy_moment_is_not_taken_for_distance():
    assert after(0.5, 0.001, *[0.1] * 100) == after(0.001)


def test_the_users_choices_come_first():
    assert after(0.03, concurrency=2, part_size=123) == (2, 123)


def test_lanes_follow_a_width_that_changes():
    width, together = [1], threading.Barrier(3, timeout=60)
    lanes = Lanes(lambda: width[0])
    first = lanes.submit(together.wait)
    queued = lanes.submit(together.wait)
    assert not queued.running()
    width[0] = 3
    wait([first, queued, lanes.submit(together.wait)])
    assert not together.broken


def test_a_pack_grows_only_behind_a_backlog_on_a_near_store():
    near, far = Tuning(None, None), Tuning(None, None)
    far.note_answer(0.03)
    assert [near.pack_size(1), near.pack_size(2), far.pack_size(2)] == [8 * MIB, 32 * MIB, 8 * MIB]


def test_an_upload_is_cut_finer_when_it_travels_alone():
    far = Tuning(None, None)
    far.note_answer(0.03)
    sizes = [far.upload_part_size(50 * MIB, alone=alone) for alone in (True, False)]
    assert sizes == [5 * MIB, 8 * MIB]
    assert far.upload_part_size(9 * MIB, alone=True) >= 9 * MIB
