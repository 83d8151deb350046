"""A flow's log loses entries that no root holds."""

import json

import pytest
from msgspec.structs import replace

from framewell_service.keys import object_key
from framewell_service.log import Entry
from framewell_service.maintenance.damage.rollback import roll_back
from framewell_service.maintenance.damage.survey import Survey
from tests.api.remote import TICK, numbered, ok
from tests.damage.conftest import entry, is_refused, takes_more
from tests.servers import wait_until
from tests.store import raw

LATER = -7200
"""As a grace period: after the deadline of every upload."""


@pytest.mark.parametrize(
    ("kind", "workers", "restarted"),
    [("folder", 1, False), ("folder", 2, True), ("s3", 2, False), ("rados", 1, True)],
)
def test_newest_entry_that_redis_still_has_is_named_and_put_back(make_scene, kind, workers, restarted):
    scene = make_scene(kind, workers=workers)
    flow, other = scene.recorded(5), scene.recorded(1)
    scene.lose(lost := entry(flow.log, 6))
    if restarted:
        scene.service.restart()
    is_refused(flow, lost)
    takes_more(other, [0])

    scene.forget()
    is_refused(flow, lost)
    scene.collect(LATER)
    assert f"Put back {lost}" in scene.run("scrub --repair")
    assert not scene.names("rescued", flow.log)
    takes_more(flow, range(5))


@pytest.mark.parametrize("tags", [{}, {"segment_retention_offset": "1:0"}])
def test_gc_asks_redis_about_a_flow_that_nobody_has_opened(scene, tags):
    flow = scene.recorded(3)
    ok(flow.delete("[0:0_0:40000000)"), 204)
    for name, value in tags.items():
        ok(flow.request("PUT", f"/tags/{name}", json=value), 204)
    flow.write(numbered([3]))
    scene.service.kill()
    objects = scene.keys("object")
    scene.lose(lost := scene.names("log", flow.log)[-1])
    assert lost in scene.run(f"gc --grace 0 --redis {scene.redis.url}", 1)
    assert (scene.keys("object"), lost in scene.keys("log")) == (objects, False)
    scene.forget()
    assert f"Put back {lost}" in scene.run("scrub --repair")
    assert flow.read() == numbered([1, 2, 3])


def test_scrub_asks_redis_about_a_flow_that_nobody_has_opened(scene):
    flow = scene.recorded(3)
    scene.service.kill()
    scene.lose(lost := entry(flow.log, 4))
    scene.garble(garbled := entry(flow.log, 2))
    said = scene.run(f"scrub --redis {scene.redis.url}", 1)
    assert (lost in said, garbled in said, "gives up no frame" in said) == (True, True, True)
    scene.forget()
    is_refused(flow)
    scene.run("scrub --repair")
    takes_more(flow, range(3))


@pytest.mark.parametrize(("kind", "workers"), [("folder", 1), ("s3", 1), ("rados", 2)])
def test_middle_entries_are_missed_until_they_are_put_back_and_repaired(make_scene, kind, workers):
    scene = make_scene(kind, workers=workers)
    flow = scene.recorded(20)
    put_back = scene.lose(lost := entry(flow.log, 10), entry(flow.log, 11))
    scene.forget()
    is_refused(flow, lost)
    said = scene.run("scrub --repair", 1)
    assert f"{lost} is missing, and so" in said
    assert f"framewell rollback {flow.id}" in said
    put_back()
    is_refused(flow, lost)
    scene.run("scrub --repair")
    takes_more(flow, range(20))


@pytest.mark.parametrize("restarted", [False, True])
def test_entry_lost_just_beyond_what_redis_knows_is_not_written_again(scene, restarted):
    flow = scene.recorded(8)
    scene.service.kill()
    behind = scene.redis.snapshot()
    scene.service.start()
    for frame in numbered(range(8, 20)):
        flow.write([frame])
    scene.lose(lost := entry(flow.log, 10))
    if restarted:
        scene.service.kill()
    scene.redis.restore(behind)
    if restarted:
        scene.service.start()
    wait_until(lambda: flow.get(0).status_code == 500)
    is_refused(flow, lost)
    assert lost not in raw.names(scene.location)


def test_hole_that_was_filled_all_the_same_is_found(scene):
    flow = scene.recorded(10)
    key = entry(flow.log, 5)
    filler = replace(Entry.decode(key, raw.read(scene.location, key)), commit="f" * 16)
    raw.write(scene.location, key, filler.encoded)
    assert f"{key} is not the entry that was first written" in scene.run("scrub", 1)
    scene.forget()
    is_refused(flow, key)
    scene.run("scrub --repair", 1)
    assert "gives up 6 frames and 6 of" in scene.run(f"rollback {flow.id}")
    takes_more(flow, range(4))


def test_scrub_records_a_gap_too_long_for_the_service_to_see(scene):
    flow = scene.recorded(60)
    wait_until(lambda: scene.names("hint", flow.log))
    scene.service.kill()
    scene.lose(*scene.names("root", flow.log), *scene.names("hint", flow.log))
    scene.lose(*(entry(flow.log, position) for position in range(4, 60)))
    assert f"{entry(flow.log, 4)} is missing, and so are the next 55" in scene.run("scrub", 1)
    scene.forget()
    is_refused(flow, entry(flow.log, 4))


@pytest.mark.parametrize(("kind", "workers"), [("folder", 2), ("s3", 1), ("rados", 1)])
def test_rollback_needs_no_restart_and_keeps_the_media_that_it_gives_up(make_scene, kind, workers):
    scene = make_scene(kind, workers=workers)
    flow = scene.recorded(10, label="camera")
    abandoned = {object_key(frame["object_id"]) for frame in flow.listing()[4:]}
    ok(flow.request("PUT", "/tags/take", content=json.dumps("2")), 204)
    scene.lose(entry(flow.log, 6))
    scene.redis.flush()
    is_refused(flow)

    before = raw.names(scene.location)
    said = scene.run("rollback camera --dry-run")
    assert "Would keep 4 frames, and give up at least 6 frames and 7 of its log's entries" in said
    assert raw.names(scene.location) == before
    said = scene.run("rollback camera")
    assert {line.split()[-1] for line in said.splitlines() if "No longer uses" in line} == abandoned
    takes_more(flow, range(4))
    assert ok(flow.request("GET")).json()["tags"]["take"] == "2"
    ok(flow.request("PUT", "/tags/take", content=json.dumps("3")), 204)
    assert ok(scene.get("/flows?tag.take=3")).json()

    assert "--confirm-repair" in scene.run("gc --grace 0", 1)
    assert abandoned < raw.names(scene.location)
    ok(flow.stream(raw.read(scene.location, min(abandoned))))
    scene.run("gc --grace 0 --confirm-repair")
    scene.collect(LATER)
    assert not abandoned & raw.names(scene.location)
    assert not {entry(flow.log, position) for position in range(13)} & raw.names(scene.location)
    scene.run("scrub")
    scene.forget()
    assert len(flow.read()) == 6


def test_flow_whose_whole_log_is_lost_is_rolled_back_to_an_empty_one(scene):
    flow, sound = scene.recorded(3, label="camera"), scene.recorded(2)
    scene.lose_log(flow.log)
    scene.forget()
    is_refused(flow)
    assert "No flow needs a rollback" in scene.run(f"rollback {sound.id}")
    assert "Rolled back 1 flow" in scene.run("rollback --all")
    takes_more(flow, [])
    assert ok(flow.request("GET")).json()["label"] == "camera"
    assert sound.read() == numbered(range(2))


def test_follower_goes_on_from_its_cursor_after_a_rollback(scene):
    flow = scene.recorded(4)
    with flow.follow() as following:
        flow.write(numbered([4]))
        following.take(1)
    with scene.unwitnessed():
        scene.lose(entry(flow.log, 4))
    scene.run(f"rollback {flow.id}")
    with flow.follow(cursor=following.cursor) as resumed:
        ok(flow.put(4 * TICK, b"again"), 201)
        assert [frame.data for frame in resumed.take(1)] == [b"again"]


def test_rollback_gives_way_when_the_service_saves_the_lost_entry_meanwhile(scene):
    flow, said = scene.recorded(4), []
    scene.lose(entry(flow.log, 4))

    def say(line):
        said.append(line)
        if line.startswith("Waiting"):
            is_refused(flow)

    assert not scene.offline(
        lambda services: roll_back(Survey(services, None, say), [flow.id], dry_run=False)
    )
    assert "gives up nothing" in said[-1]
    scene.run("scrub --repair")
    takes_more(flow, range(4))


def test_deleted_flow_that_loses_entries_stays_deleted(scene):
    flow = scene.recorded(3)
    ok(flow.request("DELETE"), 204)
    scene.lose(entry(flow.log, 3))
    scene.run("scrub", 1)
    scene.run("scrub --repair")
    ok(flow.request("GET"), 404)
    scene.collect(LATER)
    assert not scene.keys("object")
