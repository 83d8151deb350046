"""Short runs of the fault suite: two that must pass, and five on a broken store or service that must not."""

import os
from functools import partial

import pytest

from tests.faults.checker import MIRRORED, ONE_WINNER, RIGHT_BYTES, VISIBLE, check
from tests.faults.history import History
from tests.faults.nemesis import WITH_A_MIRROR, lanes_for
from tests.faults.run import run
from tests.faults.sabotage import LOG_ENTRY
from tests.servers import RedisSentinel

SEED = int(os.environ.get("FRAMEWELL_TEST_SEED", "1"))


def test_promises_hold_through_every_kind_of_fault(new_store, tmp_path):
    lanes = lanes_for(store := new_store())
    every_kind = {fault for faults in lanes for fault in faults}

    def met(history):
        return {fault for _, fault in history.faults[:]}

    with RedisSentinel() as redis:
        history = run(store, redis, SEED, lanes, lambda so_far: met(so_far) == every_kind)
    history.save(saved := tmp_path / "history.json")
    assert check(History.load(saved))[:10] == [], f"seed {SEED}, history in {saved}"
    assert met(history) == every_kind
    assert history.acknowledged() > 500
    assert {"created", "conflict", "repeated", "unknown"} <= {write.outcome for write in history.writes}
    assert history.folds > 10
    assert history.pages_read > 50
    assert len(history.follows) == 3


def test_the_mirror_alone_holds_all_before_its_stated_lag(new_store, own_redis, tmp_path):
    faults = [fault for lane in WITH_A_MIRROR.values() for fault in lane]

    def has_met_all(history):
        return {fault for _, fault in history.faults[:]} == set(faults)

    history = run(new_store(), own_redis, SEED, [faults], has_met_all, mirror=new_store())
    history.save(saved := tmp_path / "history.json")
    assert check(History.load(saved))[:10] == [], f"seed {SEED}, history in {saved}"
    assert has_met_all(history)
    assert sum(len(read.frames) for read in history.reads if read.began > history.disaster.time) > 500


def test_checker_objects_when_the_mirror_understates_its_lag(new_store, own_redis):
    history = run(new_store(), own_redis, SEED, [], lambda _: True, without="honest_lag", mirror=new_store())
    assert MIRRORED in {objection.promise for objection in check(history)}


def objects(history, promise, words):
    """Safe in the middle of a run: it leaves out the flow whose deletes may not be recorded yet."""
    reads = [read for read in history.reads[:] if read.flow != "rushes"]
    objections = check(History(writes=history.writes[:], reads=reads, losses=history.losses[:]))
    return any(each.promise == promise and words in each.detail for each in objections)


def test_checker_objects_when_put_if_absent_overwrites(new_store, own_redis):
    second_winner = partial(objects, promise=ONE_WINNER, words="created twice")
    breakage = ("overwrite", ["create"], LOG_ENTRY)
    assert second_winner(run(new_store(), own_redis, SEED, [["stalled commits"]], second_winner, breakage))


@pytest.mark.long
def test_checker_objects_when_the_catch_up_probe_is_blind(new_store, own_redis):
    stale_read = partial(objects, promise=VISIBLE, words="lacks")
    breakage = ("deny_existence", ["stat"], LOG_ENTRY)
    assert stale_read(run(new_store(), own_redis, SEED, [["roll keys back"]], stale_read, breakage))


@pytest.mark.long
def test_checker_objects_when_checksums_are_ignored(new_store, own_redis):
    wrong_bytes = partial(objects, promise=RIGHT_BYTES, words="nobody wrote")
    lanes = [["flip to service"]]
    assert wrong_bytes(run(new_store(), own_redis, SEED, lanes, wrong_bytes, without="checksums"))


@pytest.mark.long
def test_checker_objects_when_the_log_is_no_chain(new_store, own_redis):
    hidden_loss = partial(objects, promise=VISIBLE, words="The read of fragile")
    lanes = [["lose middle entry"]]
    assert hidden_loss(run(new_store(), own_redis, SEED, lanes, hidden_loss, without="chain"))
