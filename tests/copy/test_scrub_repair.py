"""`scrub --repair --mirror`."""

import itertools
import random

import pytest

from framewell_service.keys import ROOT_KEY, object_key, parts_of
from tests.api.remote import TICK, numbered, ok
from tests.api.wire import span
from tests.copy.conftest import contents, copy, flip, framewell, keys, spoil
from tests.damage.conftest import entry, is_refused, takes_more
from tests.maintenance.test_snapshots import take
from tests.store import raw

COPIED = ("object", "log", "root", "page", "pinned")


def repair(scene, target, status=0, options=""):
    return scene.run(f"scrub --repair --mirror {target.url} {options}", status)


def copied_keys(scene, target):
    """Without the store's own record, which differs."""
    return sorted((keys(scene.location, *COPIED) & keys(target)) - {ROOT_KEY})


def test_any_key_that_one_copy_still_has_is_put_back_in_the_other(paged, target):
    scene = paged
    flow, second = scene.recorded(9), scene.recorded(2)
    scene.service.kill()
    copy(scene.location, target)
    sound = {key: raw.read(target, key) for key in copied_keys(scene, target)}
    assert {parts_of(key)[0] for key in sound} == {"object", "log", "root", "page"}

    chance = random.Random(1)
    for key in sound:
        spoil(chance.choice([scene.location, target]), key, chance.choice(["rot", "cut", "lose"]))
    scene.redis.flush()
    assert "No damage is left in either copy" in repair(scene, target)
    for location in (scene.location, target):
        assert [key for key, data in sound.items() if raw.read(location, key) != data] == []
    scene.service.start()
    takes_more(flow, range(9))
    takes_more(second, range(2))
    assert copy(scene.location, target)[1] == []


def test_rot_in_a_records_version_is_mended_but_a_newer_format_is_left_alone(paged, target):
    flow = paged.recorded(9)
    paged.service.kill()
    copy(paged.location, target)
    sound = {key: raw.read(target, key) for key in keys(target, "log", "root", "page") if flow.log in key}

    def with_version_3(key):
        return sound[key][:7] + b"\3" + sound[key][8:]

    for key, location in zip(sorted(sound), itertools.cycle([paged.location, target])):
        raw.write(location, key, with_version_3(key))
    repair(paged, target)
    for location in (paged.location, target):
        assert [key for key, data in sound.items() if raw.read(location, key) != data] == []

    key = entry(flow.log, 10)
    raw.write(paged.location, key, newer := with_version_3(key) + b"more")
    assert "Upgrade Framewell" in repair(paged, target, status=1)
    assert raw.read(paged.location, key) == newer


def test_the_newest_entries_come_back_though_nothing_in_their_store_misses_them(scene, target):
    short, broken, copied_short = scene.recorded(3), scene.recorded(3), scene.recorded(3)
    gone = scene.recorded(1)
    copy(scene.location, target)
    later = scene.recorded(1)
    scene.lose(entry(broken.log, 4))
    is_refused(broken)
    scene.lose(
        object_key(short.listing()[-1]["object_id"]), entry(short.log, 4), entry(short.log, 3), ROOT_KEY
    )
    scene.lose_log(gone.log)
    raw.remove(target, entry(copied_short.log, 4))
    scene.service.kill()
    scene.redis.flush()

    assert f"Put back {entry(short.log, 4)}, from the mirror" in repair(scene, target, options="--quick")
    assert entry(copied_short.log, 4) in keys(target)
    assert entry(later.log, 1) not in keys(target)
    scene.service.start()
    for flow, count in ((short, 3), (broken, 3), (gone, 1)):
        takes_more(flow, range(count))
    assert copy(scene.location, target)[1] == []


@pytest.mark.parametrize("loser", ["store", "mirror"])
def test_a_store_that_has_only_its_record_left_is_made_whole_with_its_snapshots(
    paged, target, start_service, loser
):
    flow = paged.recorded(12)
    _, kept = take(paged)
    ok(flow.delete(span(0, 6 * TICK)), 204)
    for frame in numbered(range(12, 18)):
        flow.write([frame])
    paged.gc()
    copy(paged.location, target)
    paged.service.kill()
    paged.redis.flush()
    location = paged.location if loser == "store" else target
    for key in keys(location, *COPIED, "floor", "hint") - {ROOT_KEY}:
        if parts_of(key)[1] != "copy":
            raw.remove(location, key)

    repair(paged, target)
    served = start_service(location)
    assert (flow.via(served).read(), kept.via(served).read()) == (numbered(range(6, 18)), numbered(range(12)))


def test_it_lists_what_neither_has_and_mends_the_rest(scene, target, start_service, new_store):
    packed, broken, forked = scene.flow().write(numbered(range(3))), scene.recorded(3), scene.recorded(2)
    key = object_key(packed.listing()[0]["object_id"])
    copy(scene.location, target)
    scene.lose(entry(forked.log, 3))
    scene.forget()
    forked.write(numbered([7]))
    for location, own in ((scene.location, b"frame 0"), (target, b"frame 2")):
        flip(location, key, own)
        flip(location, key, b"frame 1")
        raw.remove(location, entry(broken.log, 3))
    only_copy = raw.read(target, entry(forked.log, 3))

    said = repair(scene, target, 1)
    for prefix in ("\n", "In the mirror, "):
        assert f"{prefix}flow {packed.id}: The frame at 0:40000000" in said
        assert f"{prefix}flow {broken.id}: {entry(broken.log, 3)} is missing" in said
    assert said.count("The frame at") == 2
    assert f"flow {forked.id}: The store lost entries" in said
    assert raw.read(target, entry(forked.log, 3)) == only_copy
    assert raw.read(target, key) == raw.read(scene.location, key)
    assert [ok(packed.get(n * TICK)).content for n in (0, 2)] == [b"frame 0", b"frame 2"]

    assert "needs --repair" in scene.run(f"scrub --mirror {target.url}", 2)
    assert "holds no Framewell store" in repair(scene, new_store(), 1)
    start_service(target, args=["--promote"]).kill()
    scene.lose(key)
    raw.remove(target, entry(forked.log, 2))
    before = contents(scene.location), contents(target)
    assert "has been promoted" in repair(scene, target, 1)
    assert "another store" in framewell(
        "scrub", "--repair", "--store", target.url, "--mirror", scene.location.url, status=1
    )
    assert (contents(scene.location), contents(target)) == before
